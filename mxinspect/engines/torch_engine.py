"""The GPU engine: the optimised Program in PyTorch, on any of its devices."""

import warnings
from collections.abc import Mapping

from mxinspect.engines.base import Availability, Engine
from mxinspect.engines.devices import list_cuda_names
from mxinspect.engines.pytorch.builds import has_kernels, recommend_build
from mxinspect.program.passes import optimise
from mxinspect.types import Array, Arrays


class TorchEngine(Engine):
    name = "torch"
    precisions = ("fp32", "tf32", "fp16", "bf16")

    def load(self) -> None:
        from mxinspect.engines.pytorch.executor import Executor

        if self.device.startswith("cuda"):
            self.lanes = 2
        self.executor = Executor(self, optimise(self.network.program))

    @classmethod
    def find_devices(cls) -> Availability:
        try:
            import torch
        except Exception as error:  # a broken installation fails in many ways
            return Availability((), f"it cannot be imported ({error}); reinstall it")
        others = ("cpu", "mps") if torch.backends.mps.is_available() else ("cpu",)
        if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
            fix = "for NVIDIA GPUs install a CUDA build from pytorch.org"
            return Availability(others, f"version {torch.__version__} is built without CUDA; {fix}")
        cards = _find_cuda_cards()
        return Availability((*others, *cards.devices), cards.limit)

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        return self.executor.run(inputs)

    def close(self) -> None:
        self.executor.close()


def _find_cuda_cards() -> Availability:
    """Return the cards that a CUDA build of torch can run, and why it cannot run the others."""
    import torch

    with warnings.catch_warnings(record=True) as caught:  # such as "the driver is too old"
        warnings.simplefilter("always")
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            cards = [torch.cuda.get_device_properties(index) for index in range(count)]
            cause = str(caught[0].message) if caught else "it finds no GPU"
        except Exception as error:  # CUDA fails to start in many ways, as in a forked process
            cards, cause = [], str(error)
    if not cards:
        return Availability((), cause.partition("\n")[0].rstrip("."))
    usable, refusals, version = [], [], torch.__version__
    for name, card in zip(list_cuda_names(count), cards, strict=True):
        capability = card.major, card.minor
        if has_kernels(torch.cuda.get_arch_list(), capability):
            usable.append(name)
        else:
            refusals.append(
                f"version {version} has no kernels for {name} ({card.name}, compute capability "
                f"{card.major}.{card.minor}); {recommend_build(capability, version)}"
            )
    return Availability(tuple(usable), "; ".join(refusals) or None)
