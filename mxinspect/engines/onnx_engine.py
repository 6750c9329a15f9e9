"""The CPU engine: the optimised Program in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from functools import partial

from mxinspect.engines.base import Availability, Engine, Goal, Pass
from mxinspect.program.passes import optimise
from mxinspect.program.passes.equalise import equalise
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.quantise import quantise
from mxinspect.program.passes.strides import advance_strides
from mxinspect.program.passes.winograd import use_winograd
from mxinspect.types import Array, Arrays

# Large weights come from memory at each pass, which several rows should share.
_WEIGHT_BYTES_PER_ROW, _ROWS_FOR_LARGE_WEIGHTS = 40 << 20, 6


class OnnxEngine(Engine):
    name = "onnxruntime"
    precisions = ("fp32", "int8")
    uses_gpus = False
    survives_fork = True

    def load(self) -> None:
        from mxinspect.engines.onnx_session import RunOptions, open_session, reporting

        program = self.program()
        self.lanes = self.resources.cpus
        threads = 1 if self.goal is Goal.THROUGHPUT else self.resources.cpus
        weight_bytes = sum(array.nbytes for array in program.constants.values())
        sharing = min(_ROWS_FOR_LARGE_WEIGHTS, 1 + weight_bytes // _WEIGHT_BYTES_PER_ROW)
        self._rows = self.cached_rows(sharing)
        self._session = open_session(program, threads, self.goal is not Goal.REFERENCE)
        self._run_options, self._reporting = RunOptions(), reporting

    @classmethod
    def find_devices(cls) -> Availability:
        return Availability(("cpu",), "it is the CPU engine; torch is the one for GPUs")

    def passes(self) -> Sequence[Pass]:
        if self.goal is Goal.REFERENCE:
            return []
        if (ranges := self.precision.ranges) is not None:
            return [
                optimise,
                partial(equalise, gains=self.precision.gains),
                advance_strides,
                partial(expand_prelu, blocked=False),
                partial(quantise, ranges=ranges),
            ]
        winograd = [use_winograd] if self.resources.winograd else []
        return [optimise, advance_strides, *winograd, partial(expand_prelu, blocked=True)]

    @property
    def batch_size(self) -> int:
        return self._rows

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        names = self.network.names
        with self._reporting():
            results = self._session.run(names, inputs, self._run_options)
        return dict(zip(names, results, strict=True))

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def close(self) -> None:
        self._session = None
