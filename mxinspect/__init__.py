"""Inspect MXNet checkpoints and extract embeddings from any layer, with MXNet's numbers.

The public names are those in `__init__.pyi`. Every submodule is private.
"""

import lazy_loader

# Each is imported on first use, so that listing a model never pays for ONNX Runtime or OpenCV.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
