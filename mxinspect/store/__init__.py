"""Writing, continuing and reading the outputs of `extract`."""
