"""Running a Program with PyTorch: the parts of the torch engine and of `Model.to_torch`."""
