"""Writing a cut of a model as ONNX, or as a smaller MXNet checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto

from mxinspect.checkpoint.write import checkpoint_paths, write_checkpoint
from mxinspect.engines.network import TRIAL_ROWS, Network
from mxinspect.errors import OutputError, UnsupportedError, UsageError
from mxinspect.extraction.binding import Cut, Layers
from mxinspect.files import written_aside
from mxinspect.findings.embedding import CUT_ATTRIBUTE
from mxinspect.findings.family import FAMILY_ATTRIBUTE, find_family
from mxinspect.findings.inputs import announce_guesses
from mxinspect.graph.node import Entry, Node
from mxinspect.model import Model, require_model
from mxinspect.notices import log
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.types import Array, PathLike, Shape, ShapeOption

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_OTHER_FORMATS = (".h5", ".pb", ".pt", ".pth", ".safetensors", ".tflite")
_ALIGNMENT = 1 << 16  # lets a runtime map each array into memory


def export(
    model: Model,
    output: PathLike,
    layers: Layers = None,
    *,
    shape: ShapeOption = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write the model cut at `layers`, or whole, and return the files written.

    An `output` that ends in `.onnx` gets ONNX with a dynamic batch and no added preprocessing.
    Any other is the prefix of an MXNet checkpoint that holds only the weights it needs.
    """
    require_model(model)
    path, cut = Path(output).expanduser(), Cut(model, layers, shape)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"export writes .onnx or an MXNet checkpoint, not {path.suffix}.")
    announce_guesses(cut.inputs)
    if path.suffix.lower() == ".onnx":
        return _export_onnx(cut, path, overwrite)
    name = path.name.removesuffix("-symbol.json").removesuffix(".params").removesuffix("-0000")
    return _export_checkpoint(cut, path.parent / name, bool(layers), overwrite)


def _export_checkpoint(cut: Cut, prefix: Path, is_chosen: bool, overwrite: bool) -> list[Path]:
    """The family, input shapes and layer go with it, so that it extracts as its source does."""
    sidecar = Path(f"{prefix}-shapes.json")
    paths = [*checkpoint_paths(prefix), sidecar]
    _refuse_existing(paths, overwrite)
    stored, family = cut.model._checkpoint.weights, find_family(cut.model).value
    inputs = {found.name: found.shape for found in cut.inputs}
    chosen = {head.node.name for head in cut.graph.heads} if is_chosen else set()

    def marked(node: Node) -> Node:
        marks = {FAMILY_ATTRIBUTE: family} if node.is_variable and node.name in inputs else {}
        marks |= {CUT_ATTRIBUTE: "1"} if node.name in chosen else {}
        return replace(node, attrs={**node.attrs, **marks})

    weights = {node.name: stored[node.name] for node in cut.graph.variables if node.name in stored}
    with written_aside(sidecar) as draft:
        draft.write_text(json.dumps([{"name": n, "shape": s} for n, s in inputs.items() if s]))
        write_checkpoint(prefix, cut.graph.rewritten(marked), weights)
    return paths


def _export_onnx(cut: Cut, path: Path, overwrite: bool) -> list[Path]:
    for node in cut.graph.computed:
        if node.operator and not node.operator.is_lowered:
            raise UnsupportedError(f"{node} has no ONNX form. Cut before it with --layer.")
    network = cut.bind()
    program = network.program
    if network.fixed_rows:
        log.warning("The graph fixes its batch at %d, so the export does too.", network.fixed_rows)
    large = {name: x for name, x in program.constants.items() if x.nbytes > INLINE_BYTES}
    data_path = path.with_name(f"{path.name}.data")
    is_split = sum(array.nbytes for array in large.values()) > _ONE_FILE_BYTES
    paths = [path, data_path] if is_split else [path]
    _refuse_existing(paths, overwrite)

    with written_aside(path) as draft:
        external = {}
        if is_split:
            with written_aside(data_path) as data, data.open("wb") as file:
                external = _write_external(file, data_path.name, large)
        model = to_onnx(program, external)
        if network.trial_shapes and not network.fixed_rows:
            _name_batch_axes(model, network, network.trial_shapes[TRIAL_ROWS[-1]])
        draft.write_bytes(model.SerializeToString())
    return paths


def _name_batch_axes(model: ModelProto, network: Network, trial: Mapping[Entry, Shape]) -> None:
    """`trial` holds the shapes at the last trial size. A dynamic axis of that size is the batch."""
    rows = TRIAL_ROWS[-1]
    shapes = {name: feed.shape_at(rows) for name, feed in network.feeds.items()}
    shapes |= {name: trial[entry] for name, entry in network.outputs.items()}
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            if size == rows and not axis.HasField("dim_value"):
                axis.dim_param = "batch"


def _write_external(
    file: BinaryIO, location: str, arrays: Mapping[str, Array]
) -> dict[str, dict[str, str]]:
    entries = {}
    for name, array in arrays.items():
        offset = file.seek(-file.tell() % _ALIGNMENT, 1)
        file.write(np.ascontiguousarray(array).data)
        entries[name] = {"location": location, "offset": str(offset), "length": str(array.nbytes)}
    return entries


def _refuse_existing(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Choose another output, or pass --overwrite.")
