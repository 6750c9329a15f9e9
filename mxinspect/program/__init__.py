"""A flat list of ONNX operators with NumPy weights: what the engines run."""
