"""`verify --against`: checking a port of a model to ONNX or PyTorch."""
