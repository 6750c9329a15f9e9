"""A port in an ONNX file, run by ONNX Runtime with every value exposed."""

import json
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Error as ProtobufError

from mxinspect.checks.ports.base import Port, PortValues
from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.errors import CheckpointError, DeviceError, ShapeError, abridge
from mxinspect.ops.shapes import UNKNOWN, format_shape
from mxinspect.program.to_onnx import get_resized_name
from mxinspect.spelling import option
from mxinspect.types import Array, Arrays


class OnnxPort(Port):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            model = onnx.load(path, format="protobuf")
            graph = model.graph
            _keep_only_network(model)
            self.output_names = [value.name for value in graph.output]
            stored = {tensor.name for tensor in graph.initializer}
            self._inputs = [value for value in graph.input if value.name not in stored]
            self._labels = {
                name: f"{name} ({node.op_type})"
                for node in graph.node
                for name in node.output
                if name and node.op_type != "Constant"
            }
            graph.output.extend(
                onnx.ValueInfoProto(name=x) for x in self._labels if x not in self.output_names
            )
            self._results = [value.name for value in graph.output]
            self._run = open_onnx_file(model.SerializeToString())
        except (ProtobufError, ValueError, onnx.checker.ValidationError, DeviceError) as error:
            cause = error.__cause__ or error
            raise CheckpointError(f"Cannot open {path} as an ONNX model: {cause}") from None

    def get_batch_size(self, axis: int) -> int | None:
        sizes = [
            x.dim_value for value in self._inputs[:1] for x in value.type.tensor_type.shape.dim
        ]
        return sizes[axis] if axis < len(sizes) and sizes[axis] > 0 else None

    def run(self, tensors: Arrays, pixels: Array | None) -> PortValues:
        wanted = [value.name for value in self._inputs]
        if len(wanted) != len(tensors):
            raise ShapeError(
                f"{self.name} takes {abridge(wanted)}, but the model takes {abridge(tensors)}."
            )
        names = wanted if set(wanted) == set(tensors) else list(tensors)
        fed = {
            value.name: self._fit_input(value, tensors[name], pixels)
            for value, name in zip(self._inputs, names, strict=True)
        }
        try:
            results = dict(zip(self._results, self._run(fed), strict=True))
        except DeviceError as error:
            raise CheckpointError(f"Running {self.name} failed: {error.__cause__}") from None
        arrays = {name: x for name, x in results.items() if isinstance(x, np.ndarray)}
        return PortValues(
            {name: arrays[name] for name in self.output_names if name in arrays},
            {label: arrays[name] for name, label in self._labels.items() if name in arrays},
        )

    def _fit_input(self, value: onnx.ValueInfoProto, tensor: Array, pixels: Array | None) -> Array:
        """Return the input in the port's type and order of axes. A uint8 input gets raw pixels."""
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        sizes = [axis.dim_value for axis in kind.shape.dim]  # 0 where it is free
        options = [tensor]
        if pixels is not None and dtype == np.uint8:
            options = [pixels, np.moveaxis(pixels, -1, 1)]
        elif pixels is not None:
            options += [np.moveaxis(tensor, 1, -1), np.moveaxis(tensor, -1, 1)]
        for array in options:
            pairs = zip(sizes, array.shape, strict=False)
            fits = len(sizes) == array.ndim and all(size <= 0 or size == x for size, x in pairs)
            if fits or not kind.HasField("shape"):
                return np.ascontiguousarray(array, dtype)
        taken = format_shape(tuple(size if size > 0 else UNKNOWN for size in sizes))
        raise ShapeError(
            f"{self.name} takes {value.name} as {taken}, but the model is fed "
            f"{format_shape(tensor.shape)}. Change the model's input shape with "
            f"{option('--shape')}."
        )


def _keep_only_network(model: onnx.ModelProto) -> None:
    """Remove the resizing and face decoding from a file that `export --preprocess` wrote.

    The resizing may differ from OpenCV's by a level, which would hide any real difference.
    Face decoding needs the image before resizing, and the model has no layer to compare it with.
    """
    graph = model.graph
    resized = get_resized_name(graph.input[0].name) if graph.input else ""
    if not resized or all(resized not in node.output for node in graph.node):
        return
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    faces = json.loads(metadata.get("face_outputs", "{}"))
    del graph.output[len(graph.output) - len(faces) :]
    needed = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if resized in node.output or needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(node.input)
    graph.input[0].name = resized
    graph.input[0].type.tensor_type.shape.dim[-1].dim_param = "channels"
