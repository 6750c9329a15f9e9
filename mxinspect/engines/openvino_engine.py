"""A second CPU engine: OpenVINO, which fuses convolutions with the steps that follow them."""

import os
import platform
import sys
import threading
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from mxinspect.engines.base import (
    Availability,
    Engine,
    Goal,
    make_cpu_memory_error,
    make_runtime_error,
)
from mxinspect.engines.network import Network
from mxinspect.errors import DeviceError, UnsupportedError, abridge
from mxinspect.program.passes import optimise
from mxinspect.spelling import option
from mxinspect.types import Array, Arrays, Shape

# The operators of ordinary convolutional networks. Some others differ from ONNX in OpenVINO.
OPERATORS = frozenset(
    """Add AveragePool BatchNormalization Cast Clip Concat Conv Div Gemm GlobalAveragePool
    GlobalMaxPool Identity LeakyRelu Max MaxPool Min Mul PRelu Pad ReduceMean ReduceSum Relu Reshape
    Sigmoid Softmax Sqrt Sub Transpose""".split()
)
_CPU_INFO = Path("/proc/cpuinfo")
_HUGE = 1e19  # the product of two such numbers is at the limit of float32
# OpenVINO's Python binding can deadlock if two threads make their first calls at once.
_FIRST_CALL = threading.Lock()


class OpenvinoEngine(Engine):
    name = "openvino"
    precisions = ("fp32", "bf16")
    uses_gpus = False
    is_specialist = True
    survives_fork = True  # a forked child is offered no device, so it takes another engine

    def load(self) -> None:
        from mxinspect.program.to_onnx import to_onnx

        if unsupported := _find_unsupported_ops(self.network):
            raise UnsupportedError(
                "The openvino engine is for plain convolutional networks, and does not support "
                f"{abridge(unsupported)}. Use the onnxruntime engine instead."
            )
        if huge := _find_huge_weights(self.network):
            raise UnsupportedError(
                f"The values of {abridge(huge)} are so large that layers may overflow, which the "
                "openvino engine would hide. Use the onnxruntime engine instead."
            )
        self._core, _ = _start_openvino()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if self.precision.name == "bf16" and "BF16" not in abilities:
            raise DeviceError(
                "This processor has no bf16 instructions (AMX or AVX-512 BF16), which the openvino "
                f"engine needs for bf16. Use {option('--precision', 'fp32')}."
            )
        self.lanes = self.resources.cpus if self.goal is Goal.THROUGHPUT else 1
        program = self.network.program
        program = program if self.goal is Goal.REFERENCE else optimise(program)
        self._model = self._core.read_model(to_onnx(program, {}).SerializeToString())
        self._compiled: dict[str, Any] = {}
        self._thread_requests = threading.local()

    @classmethod
    def find_devices(cls) -> Availability:
        if _start_openvino.cache_info().currsize and _start_openvino()[1] != os.getpid():
            return Availability((), "it cannot run in a process that was forked after using it")
        return Availability(("cpu",), "it runs only on the CPU; for GPUs, use the torch engine")

    @classmethod
    def is_preferred(cls, network: Network, precision: str) -> bool:
        """Prefer OpenVINO for depthwise convolutions, where Winograd's method gains little."""
        if precision != "fp32" or network.unsupported_reason or not cls.is_installed():
            return False
        steps = network.program.steps
        return (
            _suits_processor()
            and any(step.attrs.get("group", 1) > 1 for step in steps)
            and not _find_unsupported_ops(network)
            and not _find_huge_weights(network)
        )

    @property
    def batch_size(self) -> int:
        return self.choose_cpu_batch_size()

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        arrays = [inputs[name] for name in self.network.program.inputs]
        try:
            results = self._infer(arrays)
        except RuntimeError as error:
            if "Failed to allocate" in str(error) or "bad_alloc" in str(error):
                raise make_cpu_memory_error() from None
            raise make_runtime_error("OpenVINO", str(error).strip().rpartition("\n")[2]) from error
        return dict(zip(self.network.names, results.to_tuple(), strict=True))

    def close(self) -> None:
        self._compiled, self._thread_requests = {}, threading.local()

    def _infer(self, arrays: list[Array]) -> Any:
        """Run a batch on this thread's own request. Full batches use a model of fixed shape."""
        feeds, rows = self.network.feeds, self.network.fixed_rows or self.batch_size
        shapes = [array.shape for array in arrays]
        is_full = shapes == [feeds[name].shape_at(rows) for name in self.network.program.inputs]
        kind, requests = "full" if is_full else "any", vars(self._thread_requests)
        with nullcontext() if kind in requests else _FIRST_CALL:
            if kind not in self._compiled:
                self._compiled[kind] = self._compile(shapes if is_full else [])
            if kind not in requests:
                requests[kind] = self._compiled[kind].create_infer_request()
            return requests[kind].infer(arrays, share_inputs=True)

    def _compile(self, shapes: list[Shape]) -> Any:
        model = self._model.clone()
        model.reshape(dict(enumerate(shapes)))
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.precision.name == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": self.resources.cpus,
            "NUM_STREAMS": self.lanes,
            "ENABLE_CPU_PINNING": False,  # the same threads also decode images
        }
        return self._core.compile_model(model, "CPU", settings)


@cache
def _suits_processor() -> bool:
    """Tell whether this is x86-64, apart from AMD's with AVX-512, where ONNX Runtime is faster."""
    with suppress(OSError), _CPU_INFO.open() as lines:
        words = {word for line in takewhile(str.strip, lines) for word in line.split()}
        if words >= {"AuthenticAMD", "avx512f"}:
            return False
    return platform.machine().lower() in ("x86_64", "amd64")


def _find_unsupported_ops(network: Network) -> list[str]:
    return sorted({step.op for step in network.program.steps} - OPERATORS)


def _find_huge_weights(network: Network) -> list[str]:
    """Return the weights that may cause overflow. OpenVINO's ReLU turns the NaN from it into 0."""
    nodes = network.graph.computed
    variances = {x.name for node in nodes for x in node.inputs_named(["moving_var"]).values()}
    return [
        name
        for name, array in network.weights.items()
        if name not in variances and max(-float(array.min(initial=0)), array.max(initial=0)) > _HUGE
    ]


@cache
def _start_openvino() -> tuple[Any, int]:
    """Return OpenVINO's Core, and the id of the process that created it."""
    # Importing it reports usage, unless its telemetry package seems to be absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core(), os.getpid()
