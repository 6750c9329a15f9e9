"""The GPU engine: the optimised Program in PyTorch, on any of its devices."""

import warnings
from collections.abc import Mapping

from mxinspect.engines.base import Availability, Engine
from mxinspect.engines.devices import list_cuda_names
from mxinspect.program.passes import optimise
from mxinspect.types import Array, Arrays


class TorchEngine(Engine):
    name = "torch"
    precisions = ("fp32", "tf32", "fp16", "bf16")

    def load(self) -> None:
        from mxinspect.engines.pytorch.executor import Executor

        if self.device.startswith("cuda"):  # only full batches are tuned and run as CUDA graphs
            self.lanes, self.prefers_full_batches = 2, True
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
        with warnings.catch_warnings(record=True) as caught:  # such as "the driver is too old"
            warnings.simplefilter("always")
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cause = str(caught[0].message).partition("\n")[0] if caught else "it finds no GPU"
        limit = None if count else cause.rstrip(".")
        return Availability((*others, *list_cuda_names(count)), limit)

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        return self.executor.run(inputs)

    def close(self) -> None:
        self.executor.close()
