"""Inspect MXNet checkpoints and extract embeddings from any layer, with MXNet's numbers.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mxinspect.errors import MxinspectError
from mxinspect.version import __version__

if TYPE_CHECKING:
    from mxinspect.analysis.evaluate import evaluate
    from mxinspect.analysis.export import export
    from mxinspect.analysis.verify import verify
    from mxinspect.data.preprocessing import Preprocess
    from mxinspect.extraction.batch import Batch
    from mxinspect.extraction.extractor import Extractor
    from mxinspect.extraction.ray_session import Ray
    from mxinspect.extraction.run import extract
    from mxinspect.model import Model, load

__all__ = [
    "Batch",
    "Extractor",
    "Model",
    "MxinspectError",
    "Preprocess",
    "Ray",
    "__version__",
    "evaluate",
    "export",
    "extract",
    "load",
    "verify",
]

# Imported on first use, so that listing a model never pays for ONNX Runtime, OpenCV or HDF5.
_HOMES = {
    "Batch": "extraction.batch",
    "Extractor": "extraction.extractor",
    "Model": "model",
    "Preprocess": "data.preprocessing",
    "Ray": "extraction.ray_session",
    "evaluate": "analysis.evaluate",
    "export": "analysis.export",
    "extract": "extraction.run",
    "load": "model",
    "verify": "analysis.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mxinspect' has no attribute {name!r}")
    return getattr(import_module(f"mxinspect.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
