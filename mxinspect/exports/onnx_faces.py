"""Decoding RetinaFace's maps as the last steps of a Program. It mirrors `faces/retinaface.py`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.exports.checking import compare_outputs
from mxinspect.exports.onnx_images import locate_in_image
from mxinspect.exports.spec import ExportSpec, gives_face_maps
from mxinspect.faces import retinaface
from mxinspect.faces.retinaface import ANCHOR_SIDES, OUTPUTS, Faces
from mxinspect.media.resizing import decode_and_fit
from mxinspect.notices import log
from mxinspect.program.builder import Builder, Value
from mxinspect.program.program import Program, TensorType
from mxinspect.types import Array, Arrays

MIN_SCORE = 0.05
_FLOAT = np.dtype(np.float32)


class FaceOutputs(NamedTuple):
    """The outputs that follow RetinaFace's maps in an export that takes raw images."""

    landmark_scale: float | None
    """None if the export gives no landmarks."""

    @property
    def meanings(self) -> dict[str, str]:
        """The name of each output, in order, and what it holds."""
        meanings = {
            "boxes": "(batch, faces, 4): x1, y1, x2, y2 in the pixels of the input image",
            "scores": f"(batch, faces): probabilities above {MIN_SCORE}, best first, after "
            f"suppression at an IoU of {retinaface.MOST_OVERLAP}; 0 marks a row of padding",
            "landmarks": "(batch, faces, 5, 2): x and y of two eyes, the nose and the mouth's "
            "corners, in the pixels of the input image",
        }
        return {x: y for x, y in meanings.items() if self.landmark_scale or x != "landmarks"}


def find_face_outputs(spec: ExportSpec) -> FaceOutputs | None:
    """Return the outputs to add, or None unless the export gives RetinaFace's maps from pixels."""
    network = spec.network
    maps = [name for name in OUTPUTS if name in network.names]
    if not (spec.takes_pixels and gives_face_maps(spec.cut, spec.recipe)):
        return None
    if any(network.shapes[network.outputs[x]][1] != OUTPUTS[x][0] for x in maps):
        log.warning(
            "This detector does not have RetinaFace's usual anchors, so the export returns only "
            "the raw maps and no boxes."
        )
        return None
    if len(maps) < len(OUTPUTS):
        return FaceOutputs(None)
    if not (scale := retinaface.find_landmark_scale(_run_on_grey(network))):
        log.warning(
            "The detector's landmarks do not fit its boxes, so the export leaves them out. It "
            "may have been trained without landmarks."
        )
    return FaceOutputs(scale)


def append_faces(program: Program, spec: ExportSpec, faces: FaceOutputs) -> Program:
    """Add the faces of each image to the outputs of a Program from `prepend_resizing`."""
    assert spec.transform
    (name,), builder = program.inputs, Builder()
    builder.layer = "faces"
    maps = {layer: Value(builder, value, _FLOAT) for layer, value in program.outputs.items()}
    first, *others = (_decode_maps(maps, x, faces.landmark_scale) for x in ANCHOR_SIDES)
    scores, points = _suppress_overlaps(first.op("Concat", *others, axis=1))
    image = Value(builder, name, program.types[name].dtype)
    points = locate_in_image(points, image, spec.transform)
    last_pixel = image.op("Shape").op("Gather", [2, 1]).cast(_FLOAT) - 1
    is_face = (scores > 0).op("Reshape", [0, 0, 1, 1])
    corners = _slice(points, 2, 0, 2).op("Max", 0).op("Min", last_pixel)
    results = {
        "boxes": (is_face.where(corners, 0).op("Reshape", [0, 0, 4]), (4,)),
        "scores": (scores, ()),
        "landmarks": (is_face.where(_slice(points, 2, 2, 7), 0), (5, 2)),
    }
    back = builder.finish({x: results[x][0] for x in faces.meanings})
    rows = program.types[name].shape[0]
    types = {v: TensorType(_FLOAT, (rows, None, *results[x][1])) for x, v in back.outputs.items()}
    return replace(
        program,
        outputs={**program.outputs, **back.outputs},
        steps=(*program.steps, *back.steps),
        constants={**program.constants, **back.constants},
        types={**program.types, **types},
    )


def _decode_maps(maps: Mapping[str, Value], stride: int, landmark_scale: float | None) -> Value:
    """Return (batch, anchors, columns): a score, and x and y of two corners and five landmarks."""
    scores, boxes, landmarks = retinaface.list_output_names(stride)

    def list_by_anchor(values: Value, columns: int) -> Value:
        return values.op("Reshape", [0, 2, columns, -1]).transpose([0, 1, 3, 2])

    shape, builder = maps[boxes].op("Shape"), maps[boxes].builder
    height, width = (shape.op("Gather", builder.integers(axis)) for axis in (2, 3))
    cells = builder.integers(0).op("Range", height * width, 1).op("Reshape", [-1, 1])
    grid = cells.op("Mod", width).op("Concat", cells / width, axis=1)
    origin = grid.cast(_FLOAT) * stride + retinaface.FIRST_CENTRE
    side = origin.like(np.reshape(ANCHOR_SIDES[stride], (2, 1, 1)))

    offsets = list_by_anchor(maps[boxes], 4)
    centre = origin + _slice(offsets, 3, 0, 2) * side
    reach = (_slice(offsets, 3, 2, 4).op("Exp") * side - 1) / 2
    columns = [centre - reach, centre + reach]
    if landmark_scale:
        moves = list_by_anchor(maps[landmarks], 10) * side * landmark_scale
        columns.append(origin.op("Tile", [1, 5]) + moves)
    table = list_by_anchor(_slice(maps[scores], 1, 2, 4), 1).op("Concat", *columns, axis=3)
    return table.op("Reshape", [0, -1, 15 if landmark_scale else 5])


def _suppress_overlaps(table: Value) -> tuple[Value, Value]:
    """Return the scores and the (batch, faces, points, 2) of the surviving anchors, best first."""
    builder = table.builder
    scores = table.op("Gather", builder.integers(0), axis=2)
    boxes = _slice(table, 2, 1, 5) + table.like([0, 0, 1, 1])  # a box includes its last pixel
    anchors, by_class = scores.op("Shape").op("Gather", [1]), scores.op("Reshape", [0, 1, -1])
    chosen = boxes.op("NonMaxSuppression", by_class, anchors, retinaface.MOST_OVERLAP, MIN_SCORE)
    places = chosen.op("Gather", [0, 2], axis=1)  # each is an image, a class and an anchor
    ones = table.like(1).op("Expand", chosen.op("Shape").op("Gather", [0]))
    is_kept = table.like(0).op("Expand", scores.op("Shape")).op("ScatterND", places, ones)
    most = is_kept.op("ReduceSum", [1], keepdims=0).op("ReduceMax").op("Max", 1).cast(np.int64)
    best, order = builder.multi_op("TopK", 2, (is_kept > 0).where(scores, 0), most, axis=1)
    rows = table.op("GatherND", order.op("Reshape", [0, 0, 1]), batch_dims=1)
    return best, _slice(rows, 2, 1, 15).op("Reshape", [0, 0, -1, 2])


def _slice(value: Value, axis: int, start: int, stop: int) -> Value:
    return value.op("Slice", [start], [stop], [axis])


def _run_on_grey(network: Network) -> Arrays:
    grey = {name: np.full(feed.shape, 128, feed.dtype) for name, feed in network.feeds.items()}
    return run_in_onnxruntime(network, grey)


def check_faces(
    path: Path, spec: ExportSpec, faces: FaceOutputs, decode: Callable[[Arrays], list[Array]]
) -> None:
    """Compare an export's decoding with that of `faces/retinaface.py`, and raise if they differ.

    Seeded pixels show no face, so `decode` is fed seeded maps with a blank image.
    """
    assert spec.transform
    network, random = spec.network, np.random.default_rng(0)
    ((name, feed),) = network.feeds.items()
    maps = {}
    for layer in (x for x in OUTPUTS if x in network.names):
        shape = network.shapes[network.outputs[layer]]
        values = random.uniform(-0.3, 0.3, shape)
        if "cls_prob" in layer:  # about 30 anchors of each stride have a face
            values = random.random(shape) * (random.random(shape) < 60 / values[0].size)
        maps[layer] = values.astype(_FLOAT)
    found = retinaface.decode_outputs(maps, MIN_SCORE, faces.landmark_scale)
    found = retinaface.suppress_overlaps(found)
    image = np.zeros((301, 452, 3), np.uint8)
    fitted, (left, top, *size) = decode_and_fit(image, spec.transform)

    def locate(points: Array) -> Array:
        return np.asarray((points + 0.5) * size / fitted.shape[1::-1] + (left, top) - 0.5)

    corners = locate(found.boxes.reshape(-1, 2, 2)).clip(0, np.subtract(image.shape[1::-1], 1))
    found = Faces(corners.reshape(-1, 4), locate(found.landmarks), found.scores)
    results = decode({name: np.stack([image] * feed.rows), **maps})
    expected = {x: getattr(found, x).astype(_FLOAT) for x in faces.meanings}
    is_face = results[1][0] > 0
    compare_outputs(path, [x[0][is_face] for x in results], expected)
