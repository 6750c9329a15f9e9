"""Exporting a model as PyTorch source, ONNX or an MXNet checkpoint."""
