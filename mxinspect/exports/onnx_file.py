"""Writing a cut of a model as ONNX."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from mxinspect.engines.base import Goal
from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.errors import abridge
from mxinspect.exports.checking import (
    build_mismatch_error,
    check_outputs,
    check_resizing,
    make_inputs,
)
from mxinspect.exports.dynamic_axes import check_resize_fits, fits_once_resized, free_input_axes
from mxinspect.exports.halving import add_casts_to_program, report_rounding, round_network
from mxinspect.exports.onnx_description import describe_model
from mxinspect.exports.onnx_faces import FaceOutputs, append_faces, check_faces, find_face_outputs
from mxinspect.exports.onnx_images import prepend_resizing
from mxinspect.exports.onnx_quantised import fold_quantised_weights
from mxinspect.exports.spec import ExportSpec
from mxinspect.faces.retinaface import OUTPUTS
from mxinspect.files import write_together
from mxinspect.notices import log
from mxinspect.program.opsets import convert_to_opset
from mxinspect.program.passes.plain import use_plain_steps
from mxinspect.program.passes.sigmoid import expand_sigmoid
from mxinspect.program.to_onnx import INLINE_BYTES, get_resized_name, to_onnx
from mxinspect.running.guard import guard_outputs
from mxinspect.types import Array, Arrays

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_ALIGNMENT = 1 << 16  # lets a runtime map each array into memory


def export_onnx(
    spec: ExportSpec, path: Path, is_dynamic: bool, overwrite: bool, opset: int
) -> list[Path]:
    """Write an ONNX file, check it, and return the paths."""
    network, program, sizes = spec.network, spec.network.program, ""
    if is_dynamic:
        program, axes, sizes = free_input_axes(network, spec.height_axis)
        log.info("%s", sizes)
        spec = replace(spec, free_axes=axes)
        check_resize_fits(spec)
    if spec.takes_pixels and spec.transform:
        spec.check_interpolation()
        program = prepend_resizing(program, spec.transform)
    if faces := find_face_outputs(spec):
        program = append_faces(program, spec, faces)
        log.info(
            "After the raw maps, the export returns %s. Coordinates are in pixels of the input "
            "image.",
            abridge(faces.meanings),
        )
    program = fold_quantised_weights(program, network.graph)
    program = convert_to_opset(use_plain_steps(expand_sigmoid(program)), opset)
    program = add_casts_to_program(program, spec.halves)
    if network.fixed_rows:
        log.warning(
            "The graph has a fixed batch size of %d, so the export has that batch size too.",
            network.fixed_rows,
        )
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
        describe_model(model, spec, sizes, faces)
        (folder / path.name).write_bytes(model.SerializeToString())
        del model
        if spec.halves:
            report_rounding(path, network, spec.halves, next(make_inputs(spec)))
            spec = replace(spec, network=round_network(network, spec.halves))
        _check_onnx_file(folder / path.name, path, spec, faces)
    return paths


def _check_onnx_file(draft: Path, path: Path, spec: ExportSpec, faces: FaceOutputs | None) -> None:
    try:
        onnx.checker.check_model(draft, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise build_mismatch_error(path, f"ONNX's checker reports {error!s:.300}") from error
    run, network, inputs = open_onnx_file(draft), spec.network, make_inputs(spec)
    if spec.takes_pixels and spec.transform:
        (name,), rows = network.feeds, network.fixed_rows or 1
        front = _open_part(draft, [name], [get_resized_name(name)])

        def resize_image(image: Array) -> Array:
            return np.asarray(front({name: np.stack([image] * rows)})[0][0], np.float32)

        check_resizing(path, spec.transform, resize_image)
        pixels = (fed[name] for fed in inputs if fits_once_resized(spec, fed[name].shape[1:3]))
        images = ({name: x.repeat(3, 3) if x.shape[3] == 1 else x} for x in pixels)
        # Resizing may differ by a pixel level, so our engine starts from the export's own pixels.
        trials = [({name: front(rgb)[0]}, run(rgb)[: len(network.names)]) for rgb in images]
        if faces:
            maps = [layer for layer in OUTPUTS if layer in network.names]
            decode = _open_part(draft, [name, *maps], [*faces.meanings])
            check_faces(path, spec, faces, decode)
    else:
        trials = [(fed, run(fed)) for fed in inputs]
    check_outputs(path, network, trials, partial(run_in_onnxruntime, goal=Goal.REFERENCE))


def _open_part(
    draft: Path, inputs: list[str], outputs: list[str]
) -> Callable[[Arrays], list[Array]]:
    """Return a function that runs those steps of an ONNX file that lie between some values."""
    model = onnx.load(draft, format="protobuf", load_external_data=False)
    described = {value.name for value in (*model.graph.input, *model.graph.output)}
    inner = (name for name in outputs if name not in described)
    model.graph.value_info.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
    model.graph.value_info.extend(model.graph.output)  # onnx 1.16 looks only there for new inputs
    part = onnx.utils.Extractor(model).extract_model(inputs, outputs)
    return open_onnx_file(bytes(part.SerializeToString()))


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
