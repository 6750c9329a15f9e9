"""Choosing the engine and the devices for a run. Nothing moves to the CPU unasked."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from numbers import Integral
from typing import Literal

from mxinspect.engines.base import Engine
from mxinspect.engines.network import Network
from mxinspect.engines.support import SUPPORT, visible_gpus
from mxinspect.errors import DeviceError, UnsupportedError, UsageError, install_hint
from mxinspect.notices import log

ENGINES = {
    "onnxruntime": "onnx_engine.OnnxEngine",
    "torch": "torch_engine.TorchEngine",
    "mxnet": "mxnet_engine.MxnetEngine",
}
# The engine that `auto` takes on the CPU for each precision.
_CPU_ENGINES = {
    "fp32": "onnxruntime",
    "tf32": "torch",
    "fp16": "torch",
    "bf16": "torch",
    "int8": "onnxruntime",
}


def choose_devices(
    gpus: Sequence[int] | Literal["all"] | None, devices: Sequence[str] | None, soft: bool
) -> list[str]:
    """One name per worker, such as `cpu` or `cuda:1`."""
    wanted = _requested(gpus, devices)
    if set(wanted) == {"cpu"}:
        return wanted
    visible, trouble = visible_gpus()
    present = {f"cuda:{gpu.index}": gpu.name for gpu in visible}
    if wanted == ["all"]:
        wanted = list(present) or ["cuda:0"]
    known = {"cpu", *present}
    if "mps" in wanted and "mps" in SUPPORT["torch"]().devices:
        known.add("mps")
    missing = [name for name in dict.fromkeys(wanted) if name not in known]
    if not missing:
        return wanted

    listed = ", ".join(f"{name} ({card})" for name, card in present.items())
    message = f"Cannot find {', '.join(missing)}. "
    message += f"The GPUs here are {listed}" if listed else "There is no GPU here"
    message += f": {trouble}." if trouble else "."
    if (mask := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        message += f" CUDA_VISIBLE_DEVICES is {mask!r}; the GPUs that it leaves count from 0."
    if "mps" in missing:
        message += " mps needs torch on a Mac."
    if not soft:
        raise DeviceError(
            f"{message} See `mxinspect devices`, or pass --allow-soft-placement to use what exists."
        )
    remaining = [name for name in wanted if name in known] or ["cpu"]
    log.warning("%s Going on with %s.", message, ", ".join(remaining))
    return remaining


def choose_engine(wanted: str, network: Network, devices: Sequence[str], precision: str) -> str:
    if wanted != "auto" and wanted not in ENGINES:
        raise UsageError(f"There is no engine {wanted}. Choose from auto, {', '.join(ENGINES)}.")
    if precision not in _CPU_ENGINES:
        raise UsageError(f"There is no precision {precision}. Choose {', '.join(_CPU_ENGINES)}.")
    on_cpu = set(devices) == {"cpu"}
    if precision == "int8" and not on_cpu:
        raise UsageError("int8 runs on the CPU alone. On a GPU, use --precision fp16.")

    if wanted != "auto":
        if wanted != "mxnet" and network.obstacle:
            raise network.obstacle
        name = _first_able([wanted], devices)
    elif network.obstacle:
        if not find_spec("mxnet"):
            raise UnsupportedError(f"{network.obstacle} To go further, {install_hint('mxnet')}.")
        name = _first_able(["mxnet"], devices, f"{network.obstacle} ")
        log.warning("%s Running on MXNet instead.", network.obstacle)
    elif on_cpu:
        name = _CPU_ENGINES[precision]
        _first_able([name], devices, f"{precision} needs {name}. ")
    else:
        name = _first_able(["torch", "mxnet"], devices)

    if precision not in (offered := engine_class(name).precisions):
        raise UsageError(
            f"The {name} engine has no {precision}; it offers {', '.join(offered)}. "
            f"{precision} needs --engine {_CPU_ENGINES[precision]}."
        )
    if precision == "tf32" and not any(device.startswith("cuda") for device in devices):
        log.warning("tf32 exists only on NVIDIA GPUs, so this run computes in fp32.")
    return name


def engine_class(name: str) -> type[Engine]:
    module, _, kind = ENGINES[name].partition(".")
    engine: type[Engine] = getattr(import_module(f"mxinspect.engines.{module}"), kind)
    return engine


def _requested(gpus: Sequence[int] | str | None, devices: Sequence[str] | None) -> list[str]:
    if gpus is not None and devices is not None:
        raise UsageError("Pass --gpus or --devices, not both.")
    if isinstance(gpus, str) and gpus == "all":
        return ["all"]
    if gpus is None:
        names = devices.split(",") if isinstance(devices, str) else devices or ["cpu"]
        return [_device_name(str(name)) for name in names]
    if not isinstance(gpus, Sequence) or not all(isinstance(i, Integral) and i >= 0 for i in gpus):
        raise UsageError(f'gpus must be "all" or a list of indices such as [0, 1], not {gpus!r}.')
    return [f"cuda:{index}" for index in gpus] or ["cpu"]


def _device_name(text: str) -> str:
    match = re.fullmatch(r"(cpu|mps)(?::0)?|(?:cuda|gpu)(?::([0-9]{1,6}))?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a device. Use cpu, cuda:0, cuda:1, ... or mps.")
    return match[1] or f"cuda:{int(match[2] or 0)}"


def _first_able(engines: Sequence[str], devices: Sequence[str], preface: str = "") -> str:
    """The first engine that can use all the devices."""
    refusals = []
    for name in engines:
        support = SUPPORT[name]()
        beyond = [device for device in dict.fromkeys(devices) if device not in support.devices]
        if not beyond:
            return name
        cause = support.limit or f"it has only {', '.join(support.devices)}"
        refusals.append(f"The {name} engine cannot use {', '.join(beyond)}: {cause}.")
    raise DeviceError(preface + "\n".join(refusals))
