"""The CPU engine: the optimised Program in ONNX Runtime."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.network import Network
from mxinspect.errors import DeviceError, DeviceMemoryError, InputError, UnsupportedError
from mxinspect.graph.node import Entry
from mxinspect.program.passes import optimise
from mxinspect.program.passes.prelu import expand_prelu
from mxinspect.program.passes.quantise import quantise, with_range_outputs
from mxinspect.program.passes.winograd import use_winograd
from mxinspect.program.program import Program
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.types import Array, Arrays

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # official builds report usage unless told before import

import onnxruntime

_CACHED_VALUES, _MOST_ROWS = 1 << 20, 128
_WEIGHT_BYTES_PER_ROW, _ROWS_FOR_LARGE_WEIGHTS = 40 << 20, 6


class OnnxEngine(Engine):
    precisions = ("fp32", "int8")

    def __init__(self, network: Network, device: str, options: EngineOptions) -> None:
        super().__init__(network, device, options)
        program = _for_this_engine(network.program, options)
        # A pass for each CPU is much faster than one pass on them all: no thread waits for another.
        self.lanes = options.cpus if options.many_inputs else 1
        self._suitable_rows = _suitable_rows(network, program)
        self._session = open_session(program, options.cpus // self.lanes, options.optimised)
        self._run_options = onnxruntime.RunOptions()

    @property
    def batch_size(self) -> int:
        """The caller's choice is only a limit, since a larger batch is slower on a CPU."""
        return min(self._suitable_rows, self.options.batch_size or self._suitable_rows)

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        names = self.network.names
        with _reporting():
            results = self._session.run(names, inputs, self._run_options)
        return dict(zip(names, results, strict=True))

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def close(self) -> None:
        self._session = None


def _for_this_engine(program: Program, options: EngineOptions) -> Program:
    if not options.optimised:
        return program
    program = optimise(program)
    if options.precision == "int8":
        assert options.ranges is not None, "int8 is calibrated first"
        return quantise(expand_prelu(program, blocked=False), options.ranges)
    return expand_prelu(use_winograd(program) if options.winograd else program, blocked=True)


def _suitable_rows(network: Network, program: Program) -> int:
    """Few enough for each layer to stay in the cache, unless reading the weights costs more."""
    largest = max(
        (math.prod(network.shapes.get(Entry(node), ())) for node in network.fed), default=1
    )
    weight_bytes = sum(array.nbytes for array in program.constants.values())
    fewest = min(_ROWS_FOR_LARGE_WEIGHTS, 1 + weight_bytes // _WEIGHT_BYTES_PER_ROW)
    return min(_MOST_ROWS, max(fewest, _CACHED_VALUES * network.rows // max(1, largest)))


def measure_ranges(network: Network, feeds: Iterable[Arrays], cpus: int) -> dict[str, list[float]]:
    """The lowest and highest number in each value that int8 will round."""
    program = with_range_outputs(optimise(network.program))
    if not program.outputs:
        raise UnsupportedError(
            "These layers have no convolution or dense layer for int8 to speed up."
        )
    session = open_session(program, cpus)
    seen = np.array([session.run(None, feed) for feed in feeds])
    if not np.isfinite(seen).all():
        raise InputError("int8 cannot be calibrated: the network gives NaN or infinity.")
    ranges = np.stack([seen[..., 0].min(axis=0), seen[..., 1].max(axis=0)], axis=1).tolist()
    return {n.removesuffix("/range"): pair for n, pair in zip(program.outputs, ranges, strict=True)}


def open_session(
    program: Program, threads: int, optimised: bool = True
) -> onnxruntime.InferenceSession:
    large = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(np.require(array, None, ["C", "A"]))
        for name, array in program.constants.items()
        if array.nbytes > INLINE_BYTES
    }
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4
    if not optimised:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_external_initializers(list(large), list(large.values()))
    model = to_onnx(program, {name: {"location": "memory"} for name in large})
    with _reporting():
        return onnxruntime.InferenceSession(
            model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
        )


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base of their own
        if isinstance(error, MemoryError) or re.search("Failed to allocate|bad_alloc", str(error)):
            raise DeviceMemoryError("The CPU ran out of memory. Try a smaller --shape.") from None
        cause = str(error).strip().partition("\n")[0][:400]
        raise DeviceError(f"ONNX Runtime failed: {cause} Try another --engine.") from error
