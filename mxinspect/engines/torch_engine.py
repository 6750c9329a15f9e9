"""The GPU engine: the optimised Program in PyTorch, on any of its devices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.cuda import CudaRunner, Tensors
from mxinspect.engines.pytorch.flags import arithmetic, cpu_threads
from mxinspect.engines.pytorch.interpreter import Interpreter, Observer, as_tensor, folded
from mxinspect.engines.pytorch.narrowing import narrowed
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.program.passes import optimise
from mxinspect.program.program import Step
from mxinspect.types import Array, Arrays

_NARROW = {"fp16": torch.float16, "bf16": torch.bfloat16}
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|STATUS_ALLOC_FAILED")


class TorchEngine(Engine):
    precisions = ("fp32", "tf32", "fp16", "bf16")

    def __init__(self, network: Network, device: str, options: EngineOptions) -> None:
        super().__init__(network, device, options)
        self._device = torch.device(device)
        with arithmetic(tf32=False, autotune=False), torch.autocast("cpu", enabled=False):
            program = folded(optimise(network.program))
        narrow: set[str] = set()
        if options.precision in _NARROW:
            program, narrow, layers = narrowed(program, _NARROW[options.precision])
            self.layer_precisions = dict.fromkeys(network.feeds, "fp32") | {
                step.layer: options.precision if step.layer in layers else "fp32"
                for step in program.steps
            }
        self._interpreter = Interpreter(program)

        # With its filters in this layout, a convolution keeps the channels last in its output too.
        filters = {step.inputs[1] for step in program.steps if step.op in ("Conv", "ConvTranspose")}
        constants = {}
        for name in self._interpreter.needs:
            tensor = as_tensor(program.constants[name])
            if name in narrow and tensor.is_floating_point():
                tensor = tensor.to(_NARROW[options.precision])
            if name in filters and tensor.ndim == 4:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            constants[name] = tensor

        self._gpu: CudaRunner | None = None
        self._constants: Tensors = {}
        try:
            with self._reporting("loading the weights"):
                if self._device.type == "cuda":
                    self.lanes = 2
                    self._gpu = CudaRunner(self._device, self.lanes, options.memory_fraction)
                    self._constants = self._gpu.upload(constants)
                else:
                    self._constants = {name: x.to(self._device) for name, x in constants.items()}
        except DeviceError:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        tensors = {name: as_tensor(inputs[name]) for name in self.network.feeds}
        with self._reporting("running the network"):
            results = {name: x.numpy() for name, x in self._pass(tensors).items()}
            if self.options.precision in _NARROW:
                self._refuse_overflow(tensors, results)
        return results

    def close(self) -> None:
        self._constants = {}
        if self._gpu:
            self._gpu.close()

    def _pass(self, inputs: Tensors, observe: Observer | None = None) -> Tensors:
        """From host tensors to new host tensors."""
        rows = self.network.fixed_rows or self.batch_size
        is_full = all(inputs[n].shape == f.shape_at(rows) for n, f in self.network.feeds.items())
        forward = partial(self._forward, autotune=is_full, observe=observe)
        if self._gpu:
            repeats = is_full and self._interpreter.stays_on_device and not observe
            return self._gpu.run(forward, inputs, repeats)
        # The calling thread may be the host program's, in the middle of its own autocast.
        with cpu_threads(self.options.cpus), torch.autocast("cpu", enabled=False):
            outputs = forward({name: x.to(self._device) for name, x in inputs.items()})
            # A result can be a view of an input or a weight.
            return {name: x.to("cpu", copy=True) for name, x in outputs.items()}

    def _forward(self, inputs: Tensors, autotune: bool, observe: Observer | None) -> Tensors:
        tf32 = self.options.precision == "tf32"
        with torch.inference_mode(), arithmetic(tf32, autotune and self._gpu is not None):
            outputs = self._interpreter.run(self._constants | inputs, self._device, observe=observe)
            return {name: x.contiguous() for name, x in outputs.items()}

    def _refuse_overflow(self, inputs: Tensors, results: Arrays) -> None:
        spoiled = [name for name, array in results.items() if not np.isfinite(array).all()]
        if not spoiled or not _all_finite(list(inputs.values())):
            return
        culprits: list[str] = []

        def watch(step: Step, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            if not culprits and not _all_finite(outputs) and _all_finite(arguments):
                culprits.append(step.layer)

        self._pass(inputs, watch)
        precision = self.options.precision
        raise DeviceError(
            f"In {precision}, the layer {(culprits or spoiled)[0]} overflows to NaN or infinity. "
            f"Use --precision {'bf16 or fp32' if precision == 'fp16' else 'fp32'}."
        )

    @contextmanager
    def _reporting(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError) as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                cause = str(error).strip().partition("\n")[0][:400]
                raise DeviceError(f"torch failed on {self.device} {activity}: {cause}") from error
            if self._gpu:
                self._gpu.release_memory()
            advice = "Free some, or use --precision fp16 or a smaller --shape"
            if self._gpu and self.options.memory_fraction:
                advice = "Raise --gpu-memory-fraction"
            message = f"{self.device} ran out of memory {activity}. {advice}."
            raise DeviceMemoryError(message) from None


def _all_finite(values: Sequence[Any]) -> bool:
    return all(x.isfinite().all() for x in values if isinstance(x, Tensor))
