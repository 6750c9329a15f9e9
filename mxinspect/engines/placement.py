"""Choosing the engine and the devices for a run. A GPU run uses the CPU only if it may."""

import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mxinspect.cpus import limit_cpus
from mxinspect.engines.base import Availability, Engine
from mxinspect.engines.devices import Gpu, NoDriverError, list_cuda_gpus
from mxinspect.engines.mxnet_engine import DYNAMIC_SHAPE_OPERATORS, MxnetEngine
from mxinspect.engines.network import Network
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.engines.openvino_engine import OpenvinoEngine
from mxinspect.engines.resources import Resources
from mxinspect.engines.torch_engine import TorchEngine
from mxinspect.errors import DeviceError, UnsupportedError, UsageError, check_choice, install_hint
from mxinspect.notices import log
from mxinspect.spelling import has_option, option

# `auto` takes the first engine that can do the run.
ENGINES: dict[str, type[Engine]] = {
    e.name: e for e in (OpenvinoEngine, OnnxEngine, TorchEngine, MxnetEngine)
}
PRECISIONS = list(dict.fromkeys(name for engine in ENGINES.values() for name in engine.precisions))


def build_resources(
    gpus: Sequence[int] | str | None = None,
    devices: Sequence[str] | None = None,
    allow_soft_placement: bool = False,
    engine: str = "auto",
    threads: int | None = None,
    **others: Any,
) -> Resources:
    """Check a caller's options, find the devices that they name, and return the Resources."""
    check_choice("engine", engine, ["auto", *ENGINES])
    wanted = _parse_devices(gpus, devices)
    found = _choose_devices(wanted, allow_soft_placement)
    if allow_soft_placement or wanted == ["all"]:
        found = _drop_unusable_gpus(found, engine, allow_soft_placement)
    with limit_cpus(threads):
        return Resources(devices=tuple(found), engine=engine, **others)


def choose_engine(network: Network, precision: str, resources: Resources) -> type[Engine]:
    """Return the first engine that supports the network, the precision and the devices."""
    is_auto, devices = resources.engine == "auto", list(dict.fromkeys(resources.devices))
    if is_auto:
        engines = [engine for engine in ENGINES.values() if engine.is_preferred(network, precision)]
    else:
        engines = [ENGINES[resources.engine]]
    preface = ""
    if reason := network.unsupported_reason:
        engines, preface = [e for e in engines if not e.runs_programs], f"{reason} "
        if not engines:
            raise reason
        for node in network.graph.computed:
            if node.op in DYNAMIC_SHAPE_OPERATORS:
                raise UnsupportedError(
                    f"{reason} The mxnet engine cannot run {node} either, because the shape of "
                    "its output is not known in advance."
                )
        if is_auto and not engines[0].is_installed():
            raise UnsupportedError(f"{reason} {_advise_on_installing(network, engines[0])}")

    if not (able := [engine for engine in engines if precision in engine.precisions]):
        refusal = f"The {engines[0].name} engine does not support {precision}."
        if reason:  # no other engine can run this graph
            raise UsageError(f"{preface}{refusal} Use {option('--precision', 'fp32')}.")
        others = _list_engines_for(precision, devices) or _list_engines_for(precision, ["cpu"])
        raise UsageError(f"{refusal} For {precision}, use {_format_engine_choices(others)}.")
    if is_auto and devices != ["cpu"] and not (able := [e for e in able if e.uses_gpus]):
        raise UsageError(
            f"{precision} runs only on the CPU. On a GPU, use {option('--precision', 'fp16')}."
        )

    refusals = []
    for engine in able:
        available = engine.availability()
        if not (missing := [device for device in devices if device not in available.devices]):
            return engine
        refusals.append(_explain_refusal(engine, available, missing))
    if is_auto and not reason and len(able) == 1:
        if others := [x for x in _list_engines_for(precision, devices) if x not in able]:
            refusals.append(f"For {precision}, you can also use {_format_engine_choices(others)}.")
        else:
            preface = f"{precision} needs {able[0].name}. "
    raise DeviceError(preface + "\n".join(refusals))


def _list_engines_for(precision: str, devices: list[str]) -> list[type[Engine]]:
    """Return the engines that support a precision on this kind of device, installed or not."""
    able = (engine for engine in ENGINES.values() if precision in engine.precisions)
    return [engine for engine in able if engine.uses_gpus or devices == ["cpu"]]


def _format_engine_choices(engines: list[type[Engine]]) -> str:
    """Return the option that selects each engine, with how to install those that are missing."""
    return " or ".join(
        option("--engine", x.name) + ("" if x.is_installed() else f" ({install_hint(x.name)})")
        for x in engines
    )


def _advise_on_installing(network: Network, engine: type[Engine]) -> str:
    """Return advice to install an engine, or explain that it would refuse the graph too."""
    for node in network.graph.nodes:
        if node.operator and (
            node.operator.unrecognised_attrs or not engine.supports_operator(node)
        ):
            return f"MXNet 1.9.1 cannot load {node} either: it needs the code that trained it."
    return f"To run it with MXNet, {install_hint(engine.name)}."


def list_visible_gpus() -> tuple[list[Gpu], str | None]:
    """Return the GPUs that `--gpus` can select, and the driver's problem if there are none."""
    try:
        return list_cuda_gpus(), None
    except NoDriverError as error:
        driver_problem = str(error)
    # A ROCm build of torch offers AMD's cards under CUDA's names.
    count = sum(name.startswith("cuda") for name in TorchEngine.availability().devices)
    if not count:
        return [], driver_problem
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return [Gpu(index, card.name, "", card.total_memory) for index, card in enumerate(cards)], None


def _choose_devices(wanted: list[str], soft: bool) -> list[str]:
    """Return a device name for each worker, such as `cpu` or `cuda:1`, after checking it exists."""
    if set(wanted) == {"cpu"}:
        return wanted
    visible, driver_problem = list_visible_gpus()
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
    message += f": {driver_problem}." if driver_problem else "."
    if (mask := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        message += f" CUDA_VISIBLE_DEVICES is {mask!r}, and the visible GPUs are numbered from 0."
    if "mps" in missing:
        message += " mps needs torch on a Mac."
    if not soft:
        message += " `mxinspect devices` lists the devices."
        if has_option("--allow-soft-placement"):
            message += f" To use those that exist, pass {option('--allow-soft-placement', True)}."
        raise DeviceError(message)
    remaining = [name for name in wanted if name in known] or ["cpu"]
    log.warning("%s Continuing with %s.", message, ", ".join(remaining))
    return remaining


def _drop_unusable_gpus(found: list[str], engine: str, soft: bool) -> list[str]:
    """Return the devices without the GPUs that the engine cannot use, and warn about those.

    With `auto`, that is the first engine which can use any of the GPUs. If there is none, and
    placement is not soft, the GPUs are kept so that `choose_engine` raises an error.
    """
    if not (cards := {name for name in found if name.startswith("cuda")}):
        return found
    engines = (
        [e for e in ENGINES.values() if e.uses_gpus] if engine == "auto" else [ENGINES[engine]]
    )
    refusals = []
    for kind in engines:
        available = kind.availability()
        if not (unusable := cards - set(available.devices)):
            return found
        refusals.append(_explain_refusal(kind, available, sorted(unusable)))
        if unusable != cards:
            break
    if unusable == cards and not soft:
        return found
    remaining = [name for name in found if name not in unusable] or ["cpu"]
    log.warning("%s Continuing with %s.", " ".join(refusals), ", ".join(remaining))
    return remaining


def _explain_refusal(engine: type[Engine], available: Availability, missing: list[str]) -> str:
    cause = available.limit or f"it has only {', '.join(available.devices)}"
    return f"The {engine.name} engine cannot use {', '.join(missing)}: {cause}."


def _parse_devices(gpus: Sequence[int] | str | None, devices: Sequence[str] | None) -> list[str]:
    if gpus is not None and devices is not None:
        raise UsageError(f"Pass {option('--gpus')} or {option('--devices')}, not both.")
    if isinstance(gpus, str) and gpus == "all":
        return ["all"]
    if gpus is None:
        names = devices.split(",") if isinstance(devices, str) else devices or ["cpu"]
        return [_parse_device_name(str(name)) for name in names]
    if not isinstance(gpus, Sequence) or not all(isinstance(i, Integral) and i >= 0 for i in gpus):
        raise UsageError(
            f'{option("--gpus")} must be "all" or a list of indices from 0, such as '
            f"{option('--gpus', [0, 1])}. It cannot be {gpus!r}."
        )
    return [f"cuda:{index}" for index in gpus] or ["cpu"]


def _parse_device_name(text: str) -> str:
    match = re.fullmatch(r"(cpu|mps)(?::0)?|(?:cuda|gpu)(?::([0-9]{1,6}))?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a device. Use cpu, cuda:0, cuda:1, ... or mps.")
    return match[1] or f"cuda:{int(match[2] or 0)}"
