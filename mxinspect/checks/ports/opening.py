"""Opening the port that `--against` names."""

import os
from importlib.util import find_spec
from pathlib import Path

from mxinspect.checks.ports.base import Port
from mxinspect.engines.placement import ENGINES
from mxinspect.errors import DeviceError, UsageError, install_hint, refuse_url
from mxinspect.files import expand_home
from mxinspect.spelling import option


def is_port(against: object) -> bool:
    """Return whether `against` is meant as a port, rather than as the name of an engine."""
    return not isinstance(against, str) or bool(Path(against).suffix)


def open_port(against: object) -> Port:
    """Open an ONNX file or a torch module, or run the Python file that makes one."""
    path = expand_home(against) if isinstance(against, str | os.PathLike) else None
    if path:
        refuse_url(against)
        if path.suffix.lower() not in (".onnx", ".py"):
            raise UsageError(
                f"{option('--against')} must be an .onnx file, a .py file or an engine "
                f"({', '.join(ENGINES)}), not {path}. To check a file of PyTorch weights, pass "
                "the .py file that loads them."
            )
        if not path.is_file():
            raise UsageError(f"{path} does not exist.")
        if path.suffix.lower() == ".onnx":
            from mxinspect.checks.ports.onnx_port import OnnxPort

            return OnnxPort(path)
    if not find_spec("torch"):
        raise DeviceError(f"Checking a PyTorch port needs PyTorch; {install_hint('torch')}.")
    from mxinspect.checks.ports.torch_port import TorchPort

    return TorchPort.from_file(path) if path else TorchPort(against, type(against).__name__)
