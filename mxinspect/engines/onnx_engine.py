"""The CPU engine: the optimised Program in ONNX Runtime."""

from collections.abc import Mapping

from mxinspect.engines.base import Availability, Engine, Goal
from mxinspect.program.passes import optimise
from mxinspect.program.passes.equalise import equalise
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.quantise import quantise
from mxinspect.program.passes.strides import advance_strides
from mxinspect.program.passes.winograd import use_winograd
from mxinspect.program.program import Program
from mxinspect.types import Array, Arrays

# Each pass reads large weights from main memory, so several rows should share that cost.
_WEIGHT_BYTES_PER_ROW, _ROWS_FOR_LARGE_WEIGHTS = 40 << 20, 6


class OnnxEngine(Engine):
    name = "onnxruntime"
    precisions = ("fp32", "int8")
    uses_gpus = False
    survives_fork = True

    def load(self) -> None:
        from mxinspect.engines.onnx_session import RunOptions, open_session, translate_errors

        program = self.network.program
        if self.goal is not Goal.REFERENCE:
            program = self._optimise(program)
        self.lanes = self.resources.cpus
        threads = 1 if self.goal is Goal.THROUGHPUT else self.resources.cpus
        weight_bytes = sum(array.nbytes for array in program.constants.values())
        min_rows = min(_ROWS_FOR_LARGE_WEIGHTS, 1 + weight_bytes // _WEIGHT_BYTES_PER_ROW)
        self._rows = self.choose_cpu_batch_size(min_rows)
        self._session = open_session(program, threads, self.goal is not Goal.REFERENCE)
        self._run_options, self._translate_errors = RunOptions(), translate_errors

    @classmethod
    def find_devices(cls) -> Availability:
        return Availability(("cpu",), "it is the CPU engine; torch is the one for GPUs")

    @property
    def batch_size(self) -> int:
        return self._rows

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        names = self.network.names
        with self._translate_errors():
            results = self._session.run(names, inputs, self._run_options)
        return dict(zip(names, results, strict=True))

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def close(self) -> None:
        self._session = None

    def _optimise(self, program: Program) -> Program:
        """Apply the rewrites that make a Program fast in ONNX Runtime, and quantise it for int8."""
        program = optimise(program)
        if (ranges := self.precision.ranges) is not None:
            program = advance_strides(equalise(program, gains=self.precision.gains))
            return quantise(expand_prelu(program, blocked=False), ranges=ranges)
        program = advance_strides(program)
        if self.resources.winograd:
            program = use_winograd(program)
        return expand_prelu(program, blocked=True)
