"""The torch engine's work: a Program's weights on a device, and passes through it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxinspect.engines.base import Engine
from mxinspect.engines.pytorch.cuda import NO_ALGORITHM, CudaRunner, Tensors, may_be_out_of_memory
from mxinspect.engines.pytorch.flags import arithmetic, cpu_threads
from mxinspect.engines.pytorch.interpreter import Interpreter, Observer, as_tensor, folded
from mxinspect.engines.pytorch.narrowing import narrowed
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.program.program import Step
from mxinspect.types import Array, Arrays

_NARROW = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Executor:
    """Runs an engine's Program, and tells the engine the precision of each layer."""

    def __init__(self, engine: Engine) -> None:
        network, precision = engine.network, engine.precision.name
        self._feeds, self._precision, self._resources = network.feeds, precision, engine.resources
        self._full_rows = network.fixed_rows or engine.batch_size
        self._device = torch.device(engine.device)
        with arithmetic(tf32=False, autotune=False), torch.autocast("cpu", enabled=False):
            program = folded(engine.program())
        narrow: set[str] = set()
        if precision in _NARROW:
            program, narrow, layers = narrowed(program, _NARROW[precision])
            engine.layer_precisions = dict.fromkeys(network.feeds, "fp32") | {
                step.layer: precision if step.layer in layers else "fp32" for step in program.steps
            }
        self._interpreter = Interpreter(program)

        # With its filters in this layout, a convolution keeps the channels last in its output too.
        filters = {step.inputs[1] for step in program.steps if step.op in ("Conv", "ConvTranspose")}
        constants = {}
        for name in self._interpreter.needs:
            tensor = as_tensor(program.constants[name])
            if name in narrow and tensor.is_floating_point():
                tensor = tensor.to(_NARROW[precision])
            if name in filters and tensor.ndim == 4:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            constants[name] = tensor

        self._gpu: CudaRunner | None = None
        self._constants: Tensors = {}
        try:
            with self._reporting("loading the weights"):
                if self._device.type == "cuda":
                    self._gpu = CudaRunner(
                        self._device, engine.lanes, self._resources.gpu_memory_fraction
                    )
                    self._constants = self._gpu.upload(constants)
                else:
                    self._constants = {name: x.to(self._device) for name, x in constants.items()}
        except DeviceError:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        tensors = {name: as_tensor(inputs[name]) for name in self._feeds}
        with self._reporting("running the network"):
            results = {name: x.numpy() for name, x in self._pass(tensors).items()}
            if self._precision in _NARROW:
                self._refuse_overflow(tensors, results)
        return results

    def close(self) -> None:
        self._constants = {}
        if self._gpu:
            self._gpu.close()

    def _pass(self, inputs: Tensors, observe: Observer | None = None) -> Tensors:
        """From host tensors to new host tensors."""
        is_full = all(
            inputs[n].shape == f.shape_at(self._full_rows) for n, f in self._feeds.items()
        )
        forward = partial(self._forward, autotune=is_full, observe=observe)
        if self._gpu:
            repeats = is_full and self._interpreter.stays_on_device and not observe
            return self._gpu.run(forward, inputs, repeats)
        # The calling thread may be the host program's, in the middle of its own autocast.
        with cpu_threads(self._resources.cpus), torch.autocast("cpu", enabled=False):
            outputs = forward({name: x.to(self._device) for name, x in inputs.items()})
            # A result can be a view of an input or a weight.
            return {name: x.to("cpu", copy=True) for name, x in outputs.items()}

    def _forward(self, inputs: Tensors, autotune: bool, observe: Observer | None) -> Tensors:
        tf32 = self._precision == "tf32"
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
        precision = self._precision
        raise DeviceError(
            f"In {precision}, the layer {(culprits or spoiled)[0]} overflows to NaN or infinity. "
            f"Use --precision {'bf16 or fp32' if precision == 'fp16' else 'fp32'}."
        )

    @contextmanager
    def _reporting(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError) as error:
            cause = str(error).strip().partition("\n")[0][:400]
            failure = f"torch failed on {self._device} {activity}: {cause}"
            if not may_be_out_of_memory(error):
                raise DeviceError(failure) from error
            if NO_ALGORITHM.search(str(error)):
                doubt = f"Either memory ran out, or this card lacks {self._precision} for a layer."
                raise DeviceMemoryError(f"{failure}. {doubt}") from None
            advice = "Free some, or use --precision fp16 or a smaller --shape"
            if self._gpu and self._resources.gpu_memory_fraction:
                advice = "Raise --gpu-memory-fraction"
            message = f"{self._device} ran out of memory {activity}. {advice}."
            raise DeviceMemoryError(message) from None


def _all_finite(values: Sequence[Any]) -> bool:
    return all(x.isfinite().all() for x in values if isinstance(x, Tensor))
