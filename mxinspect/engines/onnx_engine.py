"""The CPU engine: the optimised Program in ONNX Runtime."""

import os
from collections.abc import Mapping

import numpy as np

from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.network import Network
from mxinspect.program.passes import optimise
from mxinspect.program.to_onnx import to_onnx
from mxinspect.types import Array, Arrays

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # official builds report usage unless told before import

import onnxruntime

# Shape inference in ONNX Runtime reads small constants, so those stay inside the model.
_LARGEST_INLINE_BYTES = 1024


class OnnxEngine(Engine):
    def __init__(self, network: Network, device: str, options: EngineOptions) -> None:
        super().__init__(network, device, options)
        program = optimise(network.program)
        large = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.require(array, None, ["C", "A"]))
            for name, array in program.constants.items()
            if array.nbytes > _LARGEST_INLINE_BYTES
        }
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.cpus
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_external_initializers(list(large), list(large.values()))
        model = to_onnx(program, {name: {"location": "memory"} for name in large})
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
        )
        self._run_options = onnxruntime.RunOptions()

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        names = self.network.names
        return dict(zip(names, self._session.run(names, inputs, self._run_options), strict=True))

    def interrupt(self) -> None:
        self._run_options.terminate = True
