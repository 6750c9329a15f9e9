"""Quantising a network's weights at export, instead of in every runtime that loads the file."""

from dataclasses import replace

import numpy as np
import onnx

from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.graph.graph import Graph
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.types import Array, Arrays


def fold_quantised_weights(program: Program, graph: Graph) -> Program:
    """Replace the steps of quantised layers that depend on no input with their results.

    OpenCV cannot run those steps. Filters are stored as int8, and cast when the file is loaded.
    """
    layers = {node.name for node in graph.computed if node.operator and node.operator.is_quantised}
    known, results = set(program.constants) | {""}, set(program.outputs.values())
    folded, kept = list[Step](), list[Step]()
    for step in program.steps:
        if step.layer in layers and known >= set(step.inputs) and results.isdisjoint(step.outputs):
            folded.append(step)
            known.update(step.outputs)
        else:
            kept.append(step)
    read = {name for step in kept for name in step.inputs}
    if not (needed := [name for step in folded for name in step.outputs if name in read]):
        return program
    rewrite = Rewrite(program)
    for name, array in _compute(replace(program, steps=tuple(folded)), needed).items():
        if array.nbytes > INLINE_BYTES and _fits_int8(array):
            rewrite.emit("Cast", name, array.astype(np.int8), to=array.dtype)
        else:
            rewrite.constants[name] = array
    rewrite.steps += kept
    return rewrite.finish()


def _compute(program: Program, names: list[str]) -> Arrays:
    """Return some values of a Program whose steps read only constants."""
    needed = replace(program, inputs=(), outputs={name: name for name in names}).pruned()
    model = to_onnx(replace(needed, outputs={}), {})
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return dict(zip(names, open_onnx_file(model.SerializeToString())({}), strict=True))


def _fits_int8(array: Array) -> bool:
    return array.dtype == np.float32 and np.array_equal(array, array.round().clip(-128, 127))
