"""Writing a cut of a model as ONNX, or as a smaller MXNet checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mxinspect.checkpoint.write import checkpoint_paths, write_checkpoint
from mxinspect.engines.network import TRIAL_ROWS, Network
from mxinspect.errors import OutputError
from mxinspect.extraction.binding import Cut, Layers
from mxinspect.files import written_aside
from mxinspect.findings.inputs import announce_guesses
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.types import Array, PathLike, ShapeOption

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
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
    path, cut = Path(output), Cut(model, layers, shape)
    if path.suffix.lower() == ".onnx":
        announce_guesses(cut.inputs)
        return _export_onnx(cut.bind(), path, overwrite)
    name = path.name.removesuffix("-symbol.json").removesuffix(".params").removesuffix("-0000")
    paths = list(checkpoint_paths(path.parent / name))
    _refuse_existing(paths, overwrite)
    stored = model._checkpoint.weights
    weights = {node.name: stored[node.name] for node in cut.graph.variables if node.name in stored}
    write_checkpoint(path.parent / name, cut.graph, weights)
    return paths


def _export_onnx(network: Network, path: Path, overwrite: bool) -> list[Path]:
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
            rows = TRIAL_ROWS[-1]
            shapes = {name: feed.shape_at(rows) for name, feed in network.feeds.items()}
            shapes |= {name: network.trial_shapes[rows][e] for name, e in network.outputs.items()}
            for value in (*model.graph.input, *model.graph.output):
                for axis, size in zip(
                    value.type.tensor_type.shape.dim, shapes[value.name], strict=True
                ):
                    if size == rows and not axis.HasField("dim_value"):
                        axis.dim_param = "batch"
        draft.write_bytes(model.SerializeToString())
    return paths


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
