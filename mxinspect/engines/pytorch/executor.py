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
from mxinspect.engines.pytorch.layout import choose_layout
from mxinspect.engines.pytorch.mixed_precision import to_mixed_precision
from mxinspect.engines.pytorch.operators import CONVOLUTIONS
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.program.program import Program, Step
from mxinspect.spelling import has_option, option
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

        self._gpu: CudaRunner | None = None
        self._constants: Tensors = {}
        self._is_tuned = False
        try:
            with self._translate_errors("loading the weights"):
                self._layout = choose_layout(self._device, precision)
                constants = self._convert_constants(program, half_constants)
                if self._device.type == "cuda":
                    self._gpu = CudaRunner(self._device, engine.lanes)
                    self._gpu.load(constants, self._resources.gpu_memory_fraction)
                else:
                    self._constants = {name: x.to(self._device) for name, x in constants.items()}
        except BaseException:  # even Ctrl-C must not leave the memory cap in place
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        fed = {name: inputs[name] for name in self._feeds}
        with self._translate_errors("running the network"):
            results = self._run_pass(fed)
            if self._precision in _HALF_DTYPES:
                self._check_overflow(fed, results)
        return results

    def close(self) -> None:
        self._constants = {}
        if self._gpu:
            self._gpu.close()

    def _convert_constants(self, program: Program, half_constants: set[str]) -> Tensors:
        """Return the constants that the device needs, in their precision and layout."""
        filters = {step.inputs[1] for step in program.steps if step.op in CONVOLUTIONS}
        constants = {}
        for name in self._interpreter.needed_constants:
            tensor = as_tensor(program.constants[name])
            if name in half_constants and tensor.is_floating_point():
                tensor = tensor.to(_HALF_DTYPES[self._precision])
            if name in filters and tensor.ndim == 4:
                tensor = tensor.contiguous(memory_format=self._layout)
            constants[name] = tensor
        return constants

    def _run_pass(self, inputs: Arrays, observe: Observer | None = None) -> Arrays:
        """Run a forward pass, and return new arrays."""
        forward = partial(self._run_on_device, observe=observe)
        if self._gpu:
            return self._gpu.run(forward, inputs)
        # The calling thread may be inside the host program's own autocast block.
        with limit_cpu_threads(self._resources.cpus), torch.autocast("cpu", enabled=False):
            tensors = {name: as_tensor(x).to(self._device) for name, x in inputs.items()}
            outputs = forward(self._constants | tensors)
            # A result can be a view of an input or a weight.
            return {name: x.to("cpu", copy=True).numpy() for name, x in outputs.items()}

    def _run_on_device(self, tensors: Tensors, observe: Observer | None) -> Tensors:
        # Only the first full batch is tuned. cuDNN goes on using the algorithms that it found, and
        # chooses by heuristics for other shapes. Later passes on all cards thus share their flags.
        autotune = bool(self._gpu) and not self._is_tuned and self._is_full_batch(tensors)
        with torch.inference_mode(), set_math_flags(self._precision == "tf32", autotune):
            outputs = self._interpreter.run(
                tensors, self._device, observe=observe, layout=self._layout
            )
            self._is_tuned |= autotune
            return {name: x.contiguous() for name, x in outputs.items()}

    def _is_full_batch(self, tensors: Tensors) -> bool:
        return all(tensors[n].shape == f.shape_at(self._full_rows) for n, f in self._feeds.items())

    def _check_overflow(self, inputs: Arrays, results: Arrays) -> None:
        """Raise an error that names the layer, if finite inputs gave NaN or infinity."""
        invalid = [name for name, array in results.items() if not np.isfinite(array).all()]
        if not invalid or not all(np.isfinite(array).all() for array in inputs.values()):
            return
        overflowed: list[str] = []

        def note_overflow(step: Step, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            if not overflowed and not _are_finite(outputs) and _are_finite(arguments):
                overflowed.append(step.layer)

        self._run_pass(inputs, note_overflow)
        choices = ("bf16", "fp32") if self._precision == "fp16" else ("fp32",)
        raise DeviceError(
            f"In {self._precision}, the layer {(overflowed or invalid)[0]} overflows to NaN or "
            f"infinity. Use {' or '.join(option('--precision', x) for x in choices)}."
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
                causes = f"Either memory ran out, or this GPU lacks {self._precision} for a layer."
                raise DeviceMemoryError(f"{failure}. {causes}") from None
            advice = "Free some memory"
            if self._gpu and self._resources.gpu_memory_fraction:
                advice = f"Increase {option('--gpu-memory-fraction')}"
            elif has_option("--precision"):
                advice += (
                    f", or use {option('--precision', 'fp16')} or a smaller {option('--shape')}"
                )
            message = f"{self._device} ran out of memory {activity}. {advice}."
            raise DeviceMemoryError(message) from None


def _are_finite(values: Sequence[Any]) -> bool:
    return all(x.isfinite().all() for x in values if isinstance(x, Tensor))
