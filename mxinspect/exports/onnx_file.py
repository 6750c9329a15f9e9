"""Writing a cut of a model as ONNX."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import ModelProto

from mxinspect.engines.base import Goal
from mxinspect.engines.elastic import ImageSizes
from mxinspect.engines.network import TRIAL_ROWS, Network
from mxinspect.engines.onnx_session import open_onnx_file
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.exports.checking import Trial, check_network, check_resizing, drafted, seeded, trials
from mxinspect.exports.onnx_images import fitted_name, taking_any_image
from mxinspect.exports.subject import ExportSpec, require_any_size
from mxinspect.files import refuse_existing
from mxinspect.graph.node import Entry
from mxinspect.notices import log
from mxinspect.program.passes.sigmoid import expand_sigmoid
from mxinspect.program.to_onnx import INLINE_BYTES, to_onnx
from mxinspect.running.guard import protect_inputs
from mxinspect.types import Array, Shape

_ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph
_ALIGNMENT = 1 << 16  # lets a runtime map each array into memory


def export_onnx(subject: ExportSpec, path: Path, is_dynamic: bool, overwrite: bool) -> list[Path]:
    network = subject.network
    program, free = network.program, None
    if is_dynamic:
        free = require_any_size(network, subject.height_axis)
        log.info("It takes %s.", free)
        program = free.program or program
    if subject.takes_pixels and subject.transform:
        subject.check_resizing()
        program = taking_any_image(program, subject.transform)
    program = expand_sigmoid(program)
    if network.fixed_rows:
        log.warning("The graph fixes its batch at %d, so the export does too.", network.fixed_rows)
    large = {name: x for name, x in program.constants.items() if x.nbytes > INLINE_BYTES}
    data_path = path.with_name(f"{path.name}.data")
    is_split = sum(array.nbytes for array in large.values()) > _ONE_FILE_BYTES
    paths = [path, data_path] if is_split else [path]
    protect_inputs(paths, *subject.sources)
    refuse_existing(paths, overwrite)

    with drafted(paths) as folder:
        external = {}
        if is_split:
            with (folder / data_path.name).open("wb") as file:
                external = _write_external(file, data_path.name, large)
        model = to_onnx(program, external)
        _describe(model, subject, free)
        (folder / path.name).write_bytes(model.SerializeToString())
        del model
        _check(folder / path.name, path, subject, free)
    return paths


def _describe(model: ModelProto, subject: ExportSpec, free: ImageSizes | None) -> None:
    network, steps = subject.network, subject.transform
    if network.trial_shapes and not network.fixed_rows:
        _name_batch_axes(model, network, network.trial_shapes[TRIAL_ROWS[-1]])
    if (free or subject.takes_pixels) and (axis := subject.height_axis) is not None:
        sides = model.graph.input[0].type.tensor_type.shape.dim[axis : axis + 2]
        sides[0].dim_param, sides[1].dim_param = "height", "width"
    if steps and subject.takes_pixels:
        model.doc_string = f"It takes uint8 RGB images, NHWC, and prepares them itself: {steps}."
    elif steps:
        model.doc_string = f"It takes images, {subject.layout}, that are prepared so: {steps}."
    if free:
        model.doc_string = f"{model.doc_string} The network takes {free}.".strip()
    included = {"preprocessing_included": "true" if subject.takes_pixels else "false"}
    onnx.helper.set_model_props(model, subject.metadata() | included)


def _check(draft: Path, path: Path, subject: ExportSpec, free: ImageSizes | None) -> None:
    run, cases = open_onnx_file(draft), trials(subject, free)
    plain = partial(run_in_onnxruntime, goal=Goal.REFERENCE)
    if not (subject.takes_pixels and subject.transform):
        check_network(path, run, cases, plain)
        return
    # Resizes may be a level apart, so our engine starts from the export's own pixels.
    (image,), steps = subject.network.feeds, subject.transform
    front = open_onnx_file(_up_to(draft, fitted_name(image)))

    def fitted(images: Array) -> Array:
        return front({image: images})[0]

    rows = subject.network.fixed_rows or 1
    check_resizing(path, steps, lambda rgb: fitted(np.stack([rgb] * rows))[0].astype(np.float32))
    check_network(path, run, (_from_images(subject, case, fitted) for case in cases), plain)


def _from_images(subject: ExportSpec, case: Trial, fitted: Callable[[Array], Array]) -> Trial:
    ((name, pixels),) = case.fed.items()
    images = pixels.repeat(3, 3) if pixels.shape[3] == 1 else pixels
    fed = {name: fitted(images)}
    return Trial(seeded(subject, {name: fed[name].shape}).network, fed, {name: images})


def _up_to(draft: Path, value: str) -> bytes:
    """The written model's first steps."""
    model = onnx.load(draft, format="protobuf", load_external_data=False)
    model.graph.value_info.append(onnx.helper.make_empty_tensor_value_info(value))
    front = onnx.utils.Extractor(model).extract_model([model.graph.input[0].name], [value])
    return bytes(front.SerializeToString())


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
