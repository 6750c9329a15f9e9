"""The public functions. Each turns a Model and keywords into the records that do the work."""
