"""The torch engine's implementation, which imports torch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxinspect.engines.base import Engine
from mxinspect.engines.pytorch.cuda import NO_ALGORITHM, CudaRunner, Tensors, may_be_out_of_memory
from mxinspect.engines.pytorch.flags import limit_cpu_threads, set_math_flags
from mxinspect.engines.pytorch.interpreter import Interpreter, Observer, as_tensor, fold_constants
from mxinspect.engines.pytorch.mixed_precision import to_mixed_precision
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.program.program import Program, Step
from mxinspect.types import Array, Arrays

_HALF_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Executor:
    """Holds a Program's weights on a device and runs passes. It sets `engine.layer_precisions`."""

    def __init__(self, engine: Engine, program: Program) -> None:
        network, precision = engine.network, engine.precision.name
        self._feeds, self._precision, self._resources = network.feeds, precision, engine.resources
        self._full_rows = network.fixed_rows or engine.batch_size
        self._device = torch.device(engine.device)
        with set_math_flags(tf32=False, autotune=False), torch.autocast("cpu", enabled=False):
            program = fold_constants(program)
        half_constants: set[str] = set()
        if precision in _HALF_DTYPES:
            program, half_constants, layers = to_mixed_precision(program, _HALF_DTYPES[precision])
            engine.layer_precisions = dict.fromkeys(network.feeds, "fp32") | {
                step.layer: precision if step.layer in layers else "fp32" for step in program.steps
            }
        self._interpreter = Interpreter(program)

        # With its filters in this layout, a convolution keeps the channels last in its output too.
        filters = {step.inputs[1] for step in program.steps if step.op in ("Conv", "ConvTranspose")}
        constants = {}
        for name in self._interpreter.needed_constants:
            tensor = as_tensor(program.constants[name])
            if name in half_constants and tensor.is_floating_point():
                tensor = tensor.to(_HALF_DTYPES[precision])
            if name in filters and tensor.ndim == 4:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            constants[name] = tensor

        self._gpu: CudaRunner | None = None
        self._constants: Tensors = {}
        try:
            with self._translate_errors("loading the weights"):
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
        with self._translate_errors("running the network"):
            results = {name: x.numpy() for name, x in self._run_pass(tensors).items()}
            if self._precision in _HALF_DTYPES:
                self._check_overflow(tensors, results)
        return results

    def close(self) -> None:
        self._constants = {}
        if self._gpu:
            self._gpu.close()

    def _run_pass(self, inputs: Tensors, observe: Observer | None = None) -> Tensors:
        """Run a forward pass on host tensors, and return new host tensors."""
        is_full = all(
            inputs[n].shape == f.shape_at(self._full_rows) for n, f in self._feeds.items()
        )
        forward = partial(self._run_on_device, autotune=is_full, observe=observe)
        if self._gpu:
            repeatable = is_full and self._interpreter.stays_on_device and not observe
            return self._gpu.run(forward, inputs, repeatable)
        # The calling thread may be inside the host program's own autocast block.
        with limit_cpu_threads(self._resources.cpus), torch.autocast("cpu", enabled=False):
            outputs = forward({name: x.to(self._device) for name, x in inputs.items()})
            # A result can be a view of an input or a weight.
            return {name: x.to("cpu", copy=True) for name, x in outputs.items()}

    def _run_on_device(self, inputs: Tensors, autotune: bool, observe: Observer | None) -> Tensors:
        tf32 = self._precision == "tf32"
        with torch.inference_mode(), set_math_flags(tf32, autotune and self._gpu is not None):
            outputs = self._interpreter.run(self._constants | inputs, self._device, observe=observe)
            return {name: x.contiguous() for name, x in outputs.items()}

    def _check_overflow(self, inputs: Tensors, results: Arrays) -> None:
        """Raise an error that names the layer, if finite inputs gave NaN or infinity."""
        invalid = [name for name, array in results.items() if not np.isfinite(array).all()]
        if not invalid or not _are_finite(list(inputs.values())):
            return
        culprits: list[str] = []

        def note_overflow(step: Step, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            if not culprits and not _are_finite(outputs) and _are_finite(arguments):
                culprits.append(step.layer)

        self._run_pass(inputs, note_overflow)
        precision = self._precision
        raise DeviceError(
            f"In {precision}, the layer {(culprits or invalid)[0]} overflows to NaN or infinity. "
            f"Use --precision {'bf16 or fp32' if precision == 'fp16' else 'fp32'}."
        )

    @contextmanager
    def _translate_errors(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError) as error:
            cause = str(error).strip().partition("\n")[0][:400]
            failure = f"torch failed on {self._device} {activity}: {cause}"
            if not may_be_out_of_memory(error):
                raise DeviceError(failure) from error
            if NO_ALGORITHM.search(str(error)):
                causes = f"Either memory ran out, or this card lacks {self._precision} for a layer."
                raise DeviceMemoryError(f"{failure}. {causes}") from None
            advice = "Free some, or use --precision fp16 or a smaller --shape"
            if self._gpu and self._resources.gpu_memory_fraction:
                advice = "Raise --gpu-memory-fraction"
            message = f"{self._device} ran out of memory {activity}. {advice}."
            raise DeviceMemoryError(message) from None


def _are_finite(values: Sequence[Any]) -> bool:
    return all(x.isfinite().all() for x in values if isinstance(x, Tensor))
