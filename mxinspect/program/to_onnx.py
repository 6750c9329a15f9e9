"""Writing a Program as an ONNX model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mxinspect.program.program import OPSET, Program, Step, TensorType
from mxinspect.types import Array
from mxinspect.version import __version__

# Shape inference reads small constants, so those must stay inside the model.
INLINE_BYTES = 1024


def to_onnx(
    program: Program, external: Mapping[str, Mapping[str, str]], opset: int = OPSET
) -> onnx.ModelProto:
    """Convert a Program to an ONNX model. The constants in `external` are stored outside it."""
    # `external` has ONNX's external-data entries for each of those constants. For an older
    # `opset`, the Program must come from `convert_to_opset`.
    copied = {name: value for name, value in program.outputs.items() if name != value}

    def rename(value: str) -> str:
        """Rename a value whose name a result also has, as when a layer's map is pooled."""
        return f"{value}/inner" if value in copied else value

    nodes = [_make_node(step, rename) for step in program.steps]
    nodes += [helper.make_node("Identity", [rename(v)], [name]) for name, v in copied.items()]
    graph = helper.make_graph(
        nodes=nodes,
        name="mxinspect",
        inputs=[_make_value_info(name, program.types[name]) for name in program.inputs],
        outputs=[_make_value_info(name, program.types[v]) for name, v in program.outputs.items()],
        initializer=[_make_tensor(n, x, external.get(n)) for n, x in program.constants.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(
        graph,
        ir_version=helper.find_min_ir_version_for(opsets),  # runtimes refuse any newer than theirs
        opset_imports=opsets,
        producer_name="mxinspect",
        producer_version=__version__,
    )


def infer_types(program: Program) -> dict[str, TensorType]:
    """Return the type of every value whose rank ONNX can infer, also of those inside layers."""
    large = {n: {"location": ""} for n, x in program.constants.items() if x.nbytes > INLINE_BYTES}
    model = to_onnx(replace(program, outputs={}), large)
    known = program.types.keys() & program.producers.keys()
    model.graph.value_info.extend(_make_value_info(name, program.types[name]) for name in known)
    types = {}
    for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info:
        if (found := value.type.tensor_type).HasField("shape"):
            shape = (x.dim_value if x.HasField("dim_value") else None for x in found.shape.dim)
            dtype = helper.tensor_dtype_to_np_dtype(found.elem_type)
            types[value.name] = TensorType(dtype, tuple(shape))
    return types | dict(program.types)


def get_resized_name(image: str) -> str:
    """Return the name of an export's resized and cropped pixels, given that of its input."""
    return f"{image}/fitted"


def _make_node(step: Step, rename: Callable[[str], str]) -> onnx.NodeProto:
    attrs: dict[str, Any] = {
        key: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
        for key, value in step.attrs.items()
    }
    inputs, outputs = ([rename(value) for value in side] for side in (step.inputs, step.outputs))
    return helper.make_node(step.op, inputs, outputs, name=outputs[0], **attrs)


def _make_value_info(name: str, kind: TensorType) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(kind.dtype)
    return helper.make_tensor_value_info(name, dtype, kind.shape)


def _make_tensor(name: str, array: Array, location: Mapping[str, str] | None) -> onnx.TensorProto:
    if location is None:
        return numpy_helper.from_array(array, name)
    return onnx.TensorProto(
        name=name,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        dims=array.shape,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key=k, value=v) for k, v in location.items()],
    )
