"""Which devices each engine can use here, and what stands in the way of the rest."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from mxinspect.engines.devices import Gpu, NoDriver, cuda_gpus, installed_gpus
from mxinspect.engines.mxnet_import import import_mxnet
from mxinspect.errors import DeviceError, install_hint


@dataclass(frozen=True)
class Support:
    devices: tuple[str, ...]
    limit: str | None = None
    """Why the engine can use no GPU, or nothing at all, and what to install."""


def _onnxruntime() -> Support:
    return Support(("cpu",), "it is the CPU engine; torch is the one for GPUs")


def _torch() -> Support:
    if not find_spec("torch"):
        return Support((), f"it is not installed; {install_hint('torch')}")
    try:
        import torch
    except Exception as error:  # a broken installation fails in many ways
        return Support((), f"it cannot be imported ({error}); reinstall it")
    others = ("cpu", "mps") if torch.backends.mps.is_available() else ("cpu",)
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        fix = "for NVIDIA GPUs install a CUDA build from pytorch.org"
        return Support(others, f"version {torch.__version__} is built without CUDA; {fix}")
    with warnings.catch_warnings(record=True) as caught:  # such as "the driver is too old"
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cause = str(caught[0].message).partition("\n")[0] if caught else "it finds no GPU"
    return Support((*others, *_cuda_names(count)), None if count else cause.rstrip("."))


def _mxnet() -> Support:
    if not find_spec("mxnet"):
        return Support((), f"it is not installed; {install_hint('mxnet')}")
    try:
        mx = import_mxnet()
    except DeviceError as error:
        return Support((), str(error).rstrip("."))
    if not mx.runtime.Features().is_enabled("CUDA"):
        fix = "its CUDA builds, such as mxnet-cu117, end at CUDA 11.7"
        return Support(("cpu",), f"version {mx.__version__} is built without CUDA; {fix}")
    try:
        count = mx.context.num_gpus()
    except mx.MXNetError:
        count = 0
    return Support(("cpu", *_cuda_names(count)), None if count else "it finds no GPU")


SUPPORT: dict[str, Callable[[], Support]] = {
    "onnxruntime": _onnxruntime,
    "torch": _torch,
    "mxnet": _mxnet,
}


def _cuda_names(count: int) -> list[str]:
    return [f"cuda:{index}" for index in range(count)]


def visible_gpus() -> tuple[list[Gpu], str | None]:
    """The GPUs that `--gpus` counts, and the trouble with NVIDIA's driver if that leaves none."""
    try:
        return cuda_gpus(), None
    except NoDriver as error:
        trouble = str(error)
    # A ROCm build of torch offers AMD's cards under CUDA's names.
    count = sum(name.startswith("cuda") for name in SUPPORT["torch"]().devices)
    if not count:
        return [], trouble
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return [Gpu(index, card.name, "", card.total_memory) for index, card in enumerate(cards)], None


def survey_gpus() -> tuple[list[Gpu], str | None]:
    """As `visible_gpus`, with their free memory, and followed by the cards that CUDA hides."""
    visible, trouble = visible_gpus()
    cards = {card.uuid: card for card in installed_gpus()}
    # A MIG slice has the UUID of its card, but only a part of that card's memory.
    measured = [
        replace(gpu, free_bytes=card.free_bytes)
        if (card := cards.get(gpu.uuid)) and "MIG" not in gpu.name
        else gpu
        for gpu in visible
    ]
    offered = {gpu.uuid for gpu in visible}
    return measured + [card for card in cards.values() if card.uuid not in offered], trouble
