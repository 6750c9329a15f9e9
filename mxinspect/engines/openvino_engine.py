"""A second CPU engine: OpenVINO, whose convolutions take in the steps that follow them."""

import os
import platform
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

from mxinspect.engines.base import Availability, Engine, Goal, Pass
from mxinspect.engines.network import Network
from mxinspect.errors import DeviceError, DeviceMemoryError, UnsupportedError, abridge
from mxinspect.program.passes import optimise
from mxinspect.types import Array, Arrays, Shape

# Those of ordinary convolutional networks. OpenVINO has others, but not all with ONNX's meaning.
OPERATORS = frozenset(
    """Add AveragePool BatchNormalization Cast Clip Concat Conv Div Gemm GlobalAveragePool
    GlobalMaxPool Identity LeakyRelu Max MaxPool Min Mul PRelu Pad ReduceMean ReduceSum Relu Reshape
    Sigmoid Softmax Sqrt Sub Transpose""".split()
)
# Its Python binding can deadlock if two threads make their first calls at once.
_FIRST_CALL = threading.Lock()


class OpenvinoEngine(Engine):
    name = "openvino"
    precisions = ("fp32", "bf16")
    uses_gpus = False
    is_specialist = True
    survives_fork = True  # in that a child is offered no device, and so takes another engine

    def load(self) -> None:
        from mxinspect.program.to_onnx import to_onnx

        if lacking := _lacking(self.network):
            raise UnsupportedError(
                "The openvino engine is for plain convolutional networks, and has no "
                f"{abridge(lacking)}. Use --engine onnxruntime."
            )
        self._core, _ = _started()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if self.precision.name == "bf16" and "BF16" not in abilities:
            raise DeviceError("This processor has no bf16, which needs AMX or AVX-512 BF16.")
        self.lanes = self.resources.cpus if self.goal is Goal.THROUGHPUT else 1
        self._model = self._core.read_model(to_onnx(self.program(), {}).SerializeToString())
        self._compiled: dict[str, Any] = {}
        self._own = threading.local()

    @classmethod
    def find_devices(cls) -> Availability:
        if _started.cache_info().currsize and _started()[1] != os.getpid():
            return Availability((), "its threads did not survive the fork of this process")
        return Availability(("cpu",), "it is a CPU engine; torch is the one for GPUs")

    @classmethod
    def is_preferred(cls, network: Network, precision: str) -> bool:
        """It wins where depthwise convolutions leave Winograd's method little to do."""
        if precision != "fp32" or network.unsupported_reason or not cls.is_installed():
            return False
        steps = network.program.steps
        return (
            platform.machine().lower() in ("x86_64", "amd64")
            and any(step.attrs.get("group", 1) > 1 for step in steps)
            and not _lacking(network)
        )

    def passes(self) -> Sequence[Pass]:
        return [] if self.goal is Goal.REFERENCE else [optimise]

    @property
    def batch_size(self) -> int:
        return self.cached_rows()

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        arrays = [inputs[name] for name in self.network.program.inputs]
        try:
            results = self._infer(arrays)
        except RuntimeError as error:
            if "Failed to allocate" in str(error) or "bad_alloc" in str(error):
                raise DeviceMemoryError("The CPU ran out of memory.") from None
            cause = str(error).strip().rpartition("\n")[2][:400]
            raise DeviceError(f"OpenVINO failed: {cause} Try another --engine.") from error
        return dict(zip(self.network.names, results.to_tuple(), strict=True))

    def close(self) -> None:
        self._compiled, self._own = {}, threading.local()

    def _infer(self, arrays: list[Array]) -> Any:
        """Each thread has its own requests. A full batch gets faster code, for its shape alone."""
        feeds, rows = self.network.feeds, self.network.fixed_rows or self.batch_size
        shapes = [array.shape for array in arrays]
        is_full = shapes == [feeds[name].shape_at(rows) for name in self.network.program.inputs]
        kind, requests = "full" if is_full else "any", vars(self._own)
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
            "ENABLE_CPU_PINNING": False,  # the same threads decode
        }
        return self._core.compile_model(model, "CPU", settings)


def _lacking(network: Network) -> list[str]:
    return sorted({step.op for step in network.program.steps} - OPERATORS)


@cache
def _started() -> tuple[Any, int]:
    """OpenVINO's Core, and the process that made it."""
    # Importing it reports usage, unless its telemetry package seems to be absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core(), os.getpid()
