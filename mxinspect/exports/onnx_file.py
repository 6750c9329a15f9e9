"""Writing a cut of a model as ONNX."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import ModelProto

from mxinspect.engines.base import Goal
from mxinspect.engines.network import TRIAL_ROWS, Network
from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.exports.checking import (
    build_mismatch_error,
    check_outputs,
    check_resizing,
    make_inputs,
)
from mxinspect.exports.halving import add_casts_to_program, report_rounding, round_network
from mxinspect.exports.onnx_images import prepend_resizing
from mxinspect.exports.spec import ExportSpec, require_any_size
from mxinspect.files import write_together
from mxinspect.graph.node import Entry
from mxinspect.notices import log
from mxinspect.program.opsets import convert_to_opset
from mxinspect.program.passes.plain import use_plain_steps
from mxinspect.program.passes.sigmoid import expand_sigmoid
from mxinspect.program.to_onnx import INLINE_BYTES, get_resized_name, to_onnx
from mxinspect.running.guard import guard_outputs
from mxinspect.types import Array, Shape

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_ALIGNMENT = 1 << 16  # lets a runtime map each array into memory


def export_onnx(
    spec: ExportSpec, path: Path, is_dynamic: bool, overwrite: bool, opset: int
) -> list[Path]:
    network, program = spec.network, spec.network.program
    if is_dynamic:
        sizes = require_any_size(network, spec.height_axis)
        log.info("It takes %s.", sizes)
        spec, program = replace(spec, image_sizes=sizes), sizes.program or program
    if spec.takes_pixels and spec.transform:
        spec.check_interpolation()
        program = prepend_resizing(program, spec.transform)
    program = convert_to_opset(use_plain_steps(expand_sigmoid(program)), opset)
    program = add_casts_to_program(program, spec.halves)
    if network.fixed_rows:
        log.warning("The graph fixes its batch at %d, so the export does too.", network.fixed_rows)
    large = {name: x for name, x in program.constants.items() if x.nbytes > INLINE_BYTES}
    data_path = path.with_name(f"{path.name}.data")
    is_split = sum(array.nbytes for array in large.values()) > _ONE_FILE_BYTES
    paths = [path, data_path] if is_split else [path]
    guard_outputs(paths, *spec.sources, overwrite=overwrite)

    with write_together(paths) as folder:
        external = {}
        if is_split:
            with (folder / data_path.name).open("wb") as file:
                external = _write_external(file, data_path.name, large)
        model = to_onnx(program, external, opset)
        _describe_model(model, spec)
        (folder / path.name).write_bytes(model.SerializeToString())
        del model
        if spec.halves:
            report_rounding(path, network, spec.halves, next(make_inputs(spec)))
            spec = replace(spec, network=round_network(network, spec.halves))
        _check_onnx_file(folder / path.name, path, spec)
    return paths


def _describe_model(model: ModelProto, spec: ExportSpec) -> None:
    """Name the model's dynamic axes, and set its description and metadata."""
    network, transform = spec.network, spec.transform
    if network.trial_shapes and not network.fixed_rows:
        _name_batch_axes(model, network, network.trial_shapes[TRIAL_ROWS[-1]])
    if (spec.image_sizes or spec.takes_pixels) and (axis := spec.height_axis) is not None:
        sides = model.graph.input[0].type.tensor_type.shape.dim[axis : axis + 2]
        sides[0].dim_param, sides[1].dim_param = "height", "width"
    about = ""
    if transform and spec.takes_pixels:
        about = f"It takes uint8 RGB images, NHWC, and prepares them itself: {transform}."
    elif transform:
        about = f"It takes images, {spec.layout}, that are prepared so: {transform}."
    if spec.image_sizes:
        about += f" The network takes {spec.image_sizes}."
    if about:
        model.doc_string = about.strip()
    included = {"preprocessing_included": "true" if spec.takes_pixels else "false"}
    onnx.helper.set_model_props(model, spec.metadata() | included)


def _check_onnx_file(draft: Path, path: Path, spec: ExportSpec) -> None:
    try:
        onnx.checker.check_model(draft, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise build_mismatch_error(path, f"ONNX's checker reports {error!s:.300}") from error
    run, network, inputs = open_onnx_file(draft), spec.network, make_inputs(spec)
    if spec.takes_pixels and spec.transform:
        (name,), rows = network.feeds, network.fixed_rows or 1
        front = open_onnx_file(_cut_model_at(draft, get_resized_name(name)))

        def resize_image(image: Array) -> Array:
            return np.asarray(front({name: np.stack([image] * rows)})[0][0], np.float32)

        check_resizing(path, spec.transform, resize_image)
        pixels = (fed[name] for fed in inputs)
        images = ({name: x.repeat(3, 3) if x.shape[3] == 1 else x} for x in pixels)
        # Resizing may differ by a pixel level, so our engine starts from the export's own pixels.
        trials = [({name: front(rgb)[0]}, run(rgb)) for rgb in images]
    else:
        trials = [(fed, run(fed)) for fed in inputs]
    check_outputs(path, network, trials, partial(run_in_onnxruntime, goal=Goal.REFERENCE))


def _cut_model_at(draft: Path, value: str) -> bytes:
    """Return a serialised model of the first steps of an ONNX file, up to `value`."""
    model = onnx.load(draft, format="protobuf", load_external_data=False)
    model.graph.value_info.append(onnx.helper.make_empty_tensor_value_info(value))
    front = onnx.utils.Extractor(model).extract_model([model.graph.input[0].name], [value])
    return bytes(front.SerializeToString())


def _name_batch_axes(model: ModelProto, network: Network, trial: Mapping[Entry, Shape]) -> None:
    """Give the name "batch" to each dynamic axis whose size in `trial` is the trial batch size."""
    rows = TRIAL_ROWS[-1]
    shapes = network.get_input_shapes(rows)
    shapes |= {name: trial[entry] for name, entry in network.outputs.items()}
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            if size == rows and not axis.HasField("dim_value"):
                axis.dim_param = "batch"


def _write_external(
    file: BinaryIO, location: str, arrays: Mapping[str, Array]
) -> dict[str, dict[str, str]]:
    """Write arrays to an external data file, and return the ONNX entries that locate them."""
    entries = {}
    for name, array in arrays.items():
        offset = file.seek(-file.tell() % _ALIGNMENT, 1)
        file.write(np.ascontiguousarray(array).data)
        entries[name] = {"location": location, "offset": str(offset), "length": str(array.nbytes)}
    return entries
