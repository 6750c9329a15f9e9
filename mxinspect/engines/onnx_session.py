"""Opening a Program in ONNX Runtime, and translating ONNX Runtime's errors into ours."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.base import make_cpu_memory_error, make_runtime_error
from mxinspect.program.passes.sigmoid import expand_sigmoid
from mxinspect.program.program import Program, TensorType
from mxinspect.program.stages import split
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.types import Array, Arrays

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # official builds report usage unless told before import

import onnxruntime

RunOptions = onnxruntime.RunOptions

# Longer Programs are split, since the time to open a model grows faster than its length.
LONGEST_STAGE = 4000


def open_session(program: Program, threads: int, optimised: bool = True) -> Any:
    """Return an InferenceSession for a Program, or an object with the same `run` method."""
    program = expand_sigmoid(program)
    open_stage = partial(_open_stage, threads=threads, optimised=optimised)
    if len(program.steps) > LONGEST_STAGE:
        return StagedSession(program, _split_by_length(program), open_stage)
    return open_stage(program)


class BorrowingSession:
    """Runs a Program as it is, on its own arrays. It opens at once, but its passes are slower.

    The weights are fed like inputs, so ONNX Runtime neither copies nor rearranges them.
    """

    def __init__(self, program: Program, threads: int) -> None:
        self._weights = _select_large_constants(program)
        types = {name: TensorType(x.dtype, x.shape) for name, x in self._weights.items()}
        without_weights = replace(
            program,
            inputs=(*program.inputs, *self._weights),
            constants={k: x for k, x in program.constants.items() if k not in self._weights},
            types={**program.types, **types},
        )
        self._session = open_session(without_weights, threads, optimised=False)

    def run(self, names: Sequence[str], inputs: Mapping[str, Array], options: Any) -> Any:
        return self._session.run(names, {**inputs, **self._weights}, options)


def open_profiled_session(program: Program, folder: Path) -> Any:
    """Return an unoptimised session that, once it is deleted, leaves JSON profiles in a folder."""

    def open_stage(stage: Program) -> onnxruntime.InferenceSession:
        settings = onnxruntime.SessionOptions()
        settings.enable_profiling = True
        settings.profile_file_prefix = str(folder / str(id(stage)))
        return _open_stage(stage, threads=1, optimised=False, settings=settings)

    return StagedSession(program, _split_by_length(program), open_stage)


def open_onnx_file(model: Path | bytes) -> Callable[[Arrays], list[Array]]:
    """Return a function that runs an ONNX model exactly as it is written."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = count_usable_cpus()
    session = _create_session(model, settings, optimised=False)
    return translate_errors()(partial(session.run, None))


class RowByRowSession:
    """Runs a session on one row at a time, so that large maps stay in the cache."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, names: Sequence[str], inputs: Mapping[str, Array], options: Any) -> list[Array]:
        rows = range(len(next(iter(inputs.values()))))
        fed = ({name: x[row : row + 1] for name, x in inputs.items()} for row in rows)
        results = [self._session.run(names, each, options) for each in fed]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


class StagedSession:
    """Runs a Program as a chain of sessions, one for each of its stages."""

    def __init__(
        self, program: Program, stages: Sequence[Program], open_stage: Callable[[Program], Any]
    ) -> None:
        self._outputs = program.outputs
        self._stages = [(stage.inputs, stage.outputs, open_stage(stage)) for stage in stages]

    def run(
        self, names: Sequence[str] | None, inputs: Mapping[str, Array], options: Any = None
    ) -> list[Array]:
        values = dict(inputs)
        for needed, results, session in self._stages:
            computed = session.run([*results], {name: values[name] for name in needed}, options)
            values.update(zip(results.values(), computed, strict=True))
        return [values[self._outputs[name]] for name in names or self._outputs]


def _split_by_length(program: Program) -> list[Program]:
    return split(program, [at // LONGEST_STAGE for at in range(len(program.steps) + 1)])


def _open_stage(
    program: Program, threads: int, optimised: bool, settings: Any = None
) -> onnxruntime.InferenceSession:
    arrays = _select_large_constants(program)
    large = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
    settings = settings or onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Memory patterns are no faster, and allocate a second block for each lane and each shape.
    settings.enable_mem_pattern = False
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_external_initializers(list(large), list(large.values()))
    model = to_onnx(program, {name: {"location": "memory"} for name in large})
    # ONNX Runtime fuses an Add into a convolution only if named axes prove that the shapes match.
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if not size.HasField("dim_value"):
                size.dim_param = f"{value.name}/{axis}"
    return _create_session(model.SerializeToString(), settings, optimised)


def _select_large_constants(program: Program) -> Arrays:
    """Return the constants that stay outside the model, laid out as ONNX Runtime needs them."""
    large = ((name, x) for name, x in program.constants.items() if x.nbytes > INLINE_BYTES)
    return {name: np.require(array, None, ["C", "A"]) for name, array in large}


def _create_session(model: Path | bytes, settings: Any, optimised: bool) -> Any:
    settings.log_severity_level = 4
    if not optimised:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with translate_errors():
        return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base of their own
        if isinstance(error, MemoryError) or re.search("Failed to allocate|bad_alloc", str(error)):
            raise make_cpu_memory_error() from None
        raise make_runtime_error("ONNX Runtime", str(error).strip().partition("\n")[0]) from error
