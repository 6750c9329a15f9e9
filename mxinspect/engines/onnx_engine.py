"""The CPU engine: the Program in ONNX Runtime, optimised more for larger jobs."""

import math
import sys
import threading
from collections.abc import Mapping
from enum import IntEnum
from functools import partial
from itertools import accumulate
from typing import Any

from mxinspect.engines.base import Availability, Engine, Goal
from mxinspect.engines.network import Network
from mxinspect.graph.node import Entry
from mxinspect.program.passes import optimise
from mxinspect.program.passes.constants import fold_constants
from mxinspect.program.passes.denormals import flush_denormals
from mxinspect.program.passes.equalise import equalise
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.quantise import quantise
from mxinspect.program.passes.strides import advance_strides
from mxinspect.program.passes.winograd import (
    MIN_PIXELS,
    MIN_PIXELS_FOR_ONE_ROW,
    count_converted_bytes,
    use_winograd,
)
from mxinspect.program.program import Program
from mxinspect.program.stages import count_front_steps, split
from mxinspect.types import Array, Arrays

# Each pass reads large weights from main memory, so several rows should share that cost.
# There can be more of them if the large maps are computed row by row.
_WEIGHT_BYTES_PER_ROW, _ROWS_FOR_LARGE_WEIGHTS, _ROWS_AFTER_FRONT = 40 << 20, 6, 12
_WINOGRAD_GROWTH = 4
# Small weights are optimised at once. For larger ones, that is worth the time only if each CPU
# will use each weight in _USES_TO_REPAY multiplications.
SMALL_WEIGHT_BYTES, _USES_TO_REPAY, _MOST_ROWS_TO_REPAY = 32 << 20, 4000, 50
# ONNX Runtime copies the kernels that it is given, so they are made and handed over in stages.
STAGE_WEIGHT_BYTES = 36 << 20


class _Form(IntEnum):
    """How the Program is run. Only `prepare_for` changes it, and only to a later form."""

    UNOPENED = 0
    AS_LOWERED = 1
    FOR_SINGLE_ROWS = 2
    """Optimised, but with Winograd's method only on large maps."""
    FOR_BATCHES = 3


class OnnxEngine(Engine):
    name = "onnxruntime"
    precisions = ("fp32", "int8")
    uses_gpus = False
    survives_fork = True

    def load(self) -> None:
        """Work out the batch size. The session is opened once the size of the job is known."""
        from mxinspect.engines.onnx_session import RunOptions

        program, resources = self.network.program, self.resources
        self.lanes = resources.cpus
        self._threads = 1 if self.goal is Goal.THROUGHPUT else resources.cpus
        size = sum(array.nbytes for array in program.constants.values())
        is_lazy = size > SMALL_WEIGHT_BYTES and self.precision.ranges is None
        self._rows_to_repay = resources.cpus * _count_rows_to_repay(self.network) if is_lazy else 0
        if self.precision.ranges is not None:
            size //= 4
        elif resources.winograd:
            converted = map(partial(count_converted_bytes, program), program.steps)
            size += (_WINOGRAD_GROWTH - 1) * sum(converted)
        has_front = is_lazy and count_front_steps(fold_constants(program))
        most = _ROWS_AFTER_FRONT if has_front else _ROWS_FOR_LARGE_WEIGHTS
        self._rows = self.choose_cpu_batch_size(min(most, 1 + size // _WEIGHT_BYTES_PER_ROW))
        self._session: Any = None
        self._form, self._rows_done = _Form.UNOPENED, 0
        self._opening, self._run_options = threading.Lock(), RunOptions()

    @classmethod
    def find_devices(cls) -> Availability:
        return Availability(("cpu",), "it runs only on the CPU; for GPUs, use the torch engine")

    @property
    def batch_size(self) -> int:
        return self._rows

    def prepare_for(self, rows: int) -> None:
        self._get_session(rows)

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        from mxinspect.engines.onnx_session import translate_errors

        names, rows = self.network.names, self.network.count_rows(inputs)
        session = self._session or self._get_session(rows)
        self._rows_done += rows
        with translate_errors():
            results = session.run(names, inputs, self._run_options)
        return dict(zip(names, results, strict=True))

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def close(self) -> None:
        self._session, self._form = None, _Form.FOR_BATCHES

    def _get_session(self, rows: int) -> Any:
        """Return a session for this many more rows, reopening it if more optimisation now pays."""
        if self._rows_done + rows < self._rows_to_repay:
            form = _Form.AS_LOWERED
        elif min(rows, self._rows) == 1 and self._rows_to_repay and self.resources.winograd:
            form = _Form.FOR_SINGLE_ROWS
        else:
            form = _Form.FOR_BATCHES
        with self._opening:
            if form > self._form and not (self._form and self.goal is Goal.REFERENCE):
                self._session, self._form = None, _Form.UNOPENED  # to free its memory first
                self._session, self._form = self._open(form), form
            return self._session

    def _open(self, form: _Form) -> Any:
        from mxinspect.engines.onnx_session import BorrowingSession, open_session

        program, threads = self.network.program, self._threads
        if self.goal is Goal.REFERENCE:
            return open_session(program, threads, optimised=False)
        if form is _Form.AS_LOWERED:
            return BorrowingSession(flush_denormals(program), threads)
        program = optimise(program)
        if (ranges := self.precision.ranges) is not None:
            program = advance_strides(equalise(program, gains=self.precision.gains))
            return open_session(quantise(expand_prelu(program, blocked=False), ranges), threads)
        min_pixels = MIN_PIXELS if form is _Form.FOR_BATCHES else MIN_PIXELS_FOR_ONE_ROW
        min_pixels = min_pixels if self.resources.winograd else sys.maxsize
        return _open_in_stages(advance_strides(program), threads, min_pixels)


def _open_in_stages(program: Program, threads: int, min_pixels: int) -> Any:
    """Open a Program with Winograd's method on maps of at least so many pixels.

    The steps on large maps are a stage of their own, which runs row by row.
    """
    from mxinspect.engines.onnx_session import RowByRowSession, StagedSession, open_session

    front = set(program.steps[: count_front_steps(program)])
    sizes = (count_converted_bytes(program, step, min_pixels) for step in program.steps)
    stage_at = [
        total // STAGE_WEIGHT_BYTES + (step not in front)
        for step, total in zip(program.steps, accumulate(sizes), strict=True)
    ]

    def open_stage(stage: Program) -> Any:
        rewritten = expand_prelu(use_winograd(stage, min_pixels), blocked=True)
        session = open_session(rewritten, threads)
        return RowByRowSession(session) if front and front.issuperset(stage.steps) else session

    if len(set(stage_at)) <= 1:
        return open_stage(program)
    return StagedSession(program, split(program, stage_at), open_stage)


def _count_rows_to_repay(network: Network) -> int:
    """Return how many rows a CPU must compute for optimising the weights to save time."""
    weights = products = 0
    for node in network.input_dependent_nodes:
        if node.op in ("Convolution", "FullyConnected"):
            weight, result = (network.shapes.get(x, ()) for x in (node.inputs[1], Entry(node)))
            weights += math.prod(weight)
            products += math.prod(weight[1:]) * abs(math.prod(result)) // network.rows
    return min(_MOST_ROWS_TO_REPAY, 1 + _USES_TO_REPAY * weights // max(1, products))
