"""Choosing the engine and the devices for a run."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

from mxinspect.engines.base import Engine
from mxinspect.engines.network import Network
from mxinspect.errors import DeviceError, UnsupportedError, UsageError, install_hint
from mxinspect.notices import log

ENGINES = {
    "onnxruntime": "onnx_engine.OnnxEngine",
    "torch": "torch_engine.TorchEngine",
    "mxnet": "mxnet_engine.MxnetEngine",
}


def choose_devices(
    gpus: Sequence[int] | Literal["all"] | None, devices: Sequence[str] | None, soft: bool
) -> list[str]:
    """One name per worker, such as `cpu` or `cuda:1`."""
    if gpus or set(devices or ()) - {"cpu"}:
        raise DeviceError("No engine here can use a GPU.")
    return list(devices or ["cpu"])


def choose_engine(wanted: str, network: Network, devices: Sequence[str], precision: str) -> str:
    if wanted != "auto" and wanted not in ENGINES:
        raise UsageError(f"There is no engine {wanted}. Choose from auto, {', '.join(ENGINES)}.")
    name = "onnxruntime" if wanted == "auto" else wanted
    if name != "mxnet" and network.obstacle:
        if wanted != "auto":
            raise network.obstacle
        if not find_spec("mxnet"):
            raise UnsupportedError(f"{network.obstacle} To go further, {install_hint('mxnet')}.")
        log.warning("%s Running on MXNet instead.", network.obstacle)
        name = "mxnet"
    if precision not in (offered := engine_class(name).precisions):
        raise UsageError(f"The {name} engine has no {precision}; it offers {', '.join(offered)}.")
    return name


def engine_class(name: str) -> type[Engine]:
    module, _, kind = ENGINES[name].partition(".")
    engine: type[Engine] = getattr(import_module(f"mxinspect.engines.{module}"), kind)
    return engine
