"""Setting the axis names, the description and the metadata of an ONNX export."""

import json
from collections.abc import Iterator

import onnx

from mxinspect.engines.free_axes import FreeAxis, SizeSearch
from mxinspect.engines.network import TRIAL_ROWS
from mxinspect.exports.onnx_faces import FaceOutputs
from mxinspect.exports.spec import ExportSpec
from mxinspect.ops.shapes import replace_axis


def describe_model(
    model: onnx.ModelProto, spec: ExportSpec, sizes: str, faces: FaceOutputs | None
) -> None:
    """Name the model's dynamic axes, and set its description and metadata.

    `sizes` says in words which sizes a dynamic export takes.
    """
    names = dict(_name_batch_axes(spec)) | dict(_name_free_axes(spec))
    if spec.takes_pixels:
        (image,) = spec.network.feeds
        names |= {(image, 1): "height", (image, 2): "width"}
    for output in faces.meanings if faces else ():
        names |= {(output, 0): "batch", (output, 1): "faces"}
    for value in (*model.graph.input, *model.graph.output):
        for position, axis in enumerate(value.type.tensor_type.shape.dim):
            if not axis.HasField("dim_value") and (value.name, position) in names:
                axis.dim_param = names[value.name, position]

    about, transform = "", spec.transform
    if transform and spec.takes_pixels:
        about = (
            "The model takes uint8 RGB images (NHWC), and applies this preprocessing itself: "
            f"{transform}."
        )
    elif transform:
        about = (
            f"The model takes images ({spec.layout}) that have been preprocessed as follows: "
            f"{transform}."
        )
    if about or sizes:
        model.doc_string = f"{about} {sizes}".strip()
    metadata = spec.metadata() | {"preprocessing_included": json.dumps(spec.takes_pixels)}
    if spec.free_axes:
        metadata["dynamic_axes"] = json.dumps({x.name: _get_limits(x) for x in spec.free_axes})
    if faces:
        metadata["face_outputs"] = json.dumps(faces.meanings)
    onnx.helper.set_model_props(model, metadata)


def _get_limits(axis: FreeAxis) -> dict[str, int | None]:
    sizes = axis.sizes
    return {"min": sizes[0], "max": sizes[-1] if axis.has_upper_limit else None, "step": sizes.step}


def _name_batch_axes(spec: ExportSpec) -> Iterator[tuple[tuple[str, int], str]]:
    """Yield the name "batch" for each axis whose size in a trial is the batch size."""
    network, rows = spec.network, TRIAL_ROWS[-1]
    if network.fixed_rows or not network.trial_shapes:
        return
    shapes = network.get_input_shapes(rows)
    shapes |= {name: network.trial_shapes[rows][x] for name, x in network.outputs.items()}
    for name, shape in shapes.items():
        yield from (((name, at), "batch") for at, size in enumerate(shape) if size == rows)


def _name_free_axes(spec: ExportSpec) -> Iterator[tuple[tuple[str, int], str]]:
    """Yield a name for each axis that follows a free one. Only equal axes share a name."""
    search = SizeSearch(spec.network, spec.free_axes)
    is_resized = spec.takes_pixels and spec.transform and spec.transform.resize
    rows, seen = None if spec.network.fixed_rows else TRIAL_ROWS[0], set[object]()
    for index, axis in enumerate(spec.free_axes):
        yield from ((place, axis.name) for place in axis.places)
        tried = (*axis.sizes[:2], axis.sizes[:1000][-1])
        trials = [search.infer_shapes(replace_axis(search.usual, index, x), rows) for x in tried]
        for output, entry in spec.network.outputs.items():
            for at, sizes in enumerate(zip(*(x[entry] for x in trials), strict=True)):
                if len(set(sizes)) == 1:
                    continue
                name = axis.name if sizes == tried and not is_resized else f"{output}_{axis.name}"
                is_taken = (output, at) in seen or (name != axis.name and (output, name) in seen)
                seen |= {(output, at), (output, name)}
                yield (output, at), f"{output}_axis{at}" if is_taken else name
