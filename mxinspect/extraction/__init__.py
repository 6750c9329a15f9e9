"""Running a model over many inputs, and storing the results."""
