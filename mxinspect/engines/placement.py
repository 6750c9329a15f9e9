"""Choosing the engine and the devices for a run. Nothing moves to the CPU unasked."""

import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mxinspect.engines.base import Engine
from mxinspect.engines.devices import Gpu, NoDriver, cuda_gpus
from mxinspect.engines.mxnet_engine import MxnetEngine
from mxinspect.engines.network import Network
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.engines.openvino_engine import OpenvinoEngine
from mxinspect.engines.resources import Resources
from mxinspect.engines.torch_engine import TorchEngine
from mxinspect.errors import DeviceError, UnsupportedError, UsageError, check_choice, install_hint
from mxinspect.notices import log

# `auto` takes the first that can do the run.
ENGINES: dict[str, type[Engine]] = {
    e.name: e for e in (OpenvinoEngine, OnnxEngine, TorchEngine, MxnetEngine)
}
PRECISIONS = list(dict.fromkeys(name for engine in ENGINES.values() for name in engine.precisions))


def place(
    gpus: Sequence[int] | str | None = None,
    devices: Sequence[str] | None = None,
    allow_soft_placement: bool = False,
    engine: str = "auto",
    **others: Any,
) -> Resources:
    """The Resources for a caller's options."""
    check_choice("engine", engine, ["auto", *ENGINES])
    found = _choose_devices(_requested(gpus, devices), allow_soft_placement)
    return Resources(devices=tuple(found), engine=engine, **others)


def choose_engine(network: Network, precision: str, resources: Resources) -> type[Engine]:
    is_named, devices = resources.engine != "auto", dict.fromkeys(resources.devices)
    willing = (engine for engine in ENGINES.values() if engine.is_preferred(network, precision))
    engines = [ENGINES[resources.engine]] if is_named else list(willing)
    preface = ""
    if obstacle := network.unsupported_reason:
        engines, preface = [e for e in engines if not e.runs_programs], f"{obstacle} "
        if not engines:
            raise obstacle
        if not is_named and not engines[0].is_installed():
            raise UnsupportedError(f"{obstacle} {_way_past(network, engines[0])}")

    if not (able := [engine for engine in engines if precision in engine.precisions]):
        other = " or ".join(name for name, e in ENGINES.items() if precision in e.precisions)
        raise UsageError(
            f"The {engines[0].name} engine has no {precision}; it offers "
            f"{', '.join(engines[0].precisions)}. {precision} needs --engine {other}."
        )
    if not is_named and [*devices] != ["cpu"] and not (able := [e for e in able if e.uses_gpus]):
        raise UsageError(f"{precision} runs on the CPU alone. On a GPU, use --precision fp16.")
    if not is_named and not obstacle and len(able) == 1:
        preface = f"{precision} needs {able[0].name}. "

    refusals = []
    for engine in able:
        reach = engine.availability()
        if not (beyond := [device for device in devices if device not in reach.devices]):
            return engine
        cause = reach.limit or f"it has only {', '.join(reach.devices)}"
        refusals.append(f"The {engine.name} engine cannot use {', '.join(beyond)}: {cause}.")
    raise DeviceError(preface + "\n".join(refusals))


def _way_past(network: Network, engine: type[Engine]) -> str:
    """Installing an engine is no help if it would refuse the graph too."""
    for node in network.graph.nodes:
        if node.operator and (node.operator.unrecognised or not engine.computes(node)):
            return f"MXNet 1.9.1 cannot load {node} either: it needs the code that trained it."
    return f"To go further, {install_hint(engine.name)}."


def visible_gpus() -> tuple[list[Gpu], str | None]:
    """The GPUs that `--gpus` counts, and the trouble with NVIDIA's driver if that leaves none."""
    try:
        return cuda_gpus(), None
    except NoDriver as error:
        trouble = str(error)
    # A ROCm build of torch offers AMD's cards under CUDA's names.
    count = sum(name.startswith("cuda") for name in TorchEngine.availability().devices)
    if not count:
        return [], trouble
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return [Gpu(index, card.name, "", card.total_memory) for index, card in enumerate(cards)], None


def _choose_devices(wanted: list[str], soft: bool) -> list[str]:
    """One name per worker, such as `cpu` or `cuda:1`."""
    if set(wanted) == {"cpu"}:
        return wanted
    visible, trouble = visible_gpus()
    present = {f"cuda:{gpu.index}": gpu.name for gpu in visible}
    if wanted == ["all"]:
        wanted = list(present) or ["cuda:0"]
    known = {"cpu", *present}
    if "mps" in wanted and "mps" in TorchEngine.availability().devices:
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
