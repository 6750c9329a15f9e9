"""Turning a run's rows into Predictions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from mxinspect.faces.alignment import find_crop_placement
from mxinspect.findings.role.detectors import guess_detector_side, has_two_stages
from mxinspect.inputs.batches import RowBatch, make_row_id
from mxinspect.media.preprocess import Preprocess
from mxinspect.planning.cut import Cut
from mxinspect.planning.plan import Plan
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import find_row_layouts
from mxinspect.predictions.readers import Reader, Row, to_short_floats
from mxinspect.predictions.results import Detection, Face, Prediction
from mxinspect.running.run import Run
from mxinspect.types import Array

Numbered = tuple[int, Prediction]
"""A Prediction, after the position of its input."""


def read_predictions(run: Run, reader: Reader) -> Iterator[Numbered]:
    """Yield the model's answer for each input, or for each of its faces or frames."""
    return _read_inputs(run, partial(_read_rows, run.plan, reader), Prediction)


def read_faces(run: Run, top: int | None) -> Iterator[Numbered]:
    """Yield the `top` faces of each image or frame, best first, from a run on a face detector."""
    return _read_inputs(run, partial(_read_face_rows, run.plan, top), partial(Prediction, boxes=[]))


def keep_proportions_for_rcnn(cut: Cut, recipe: Recipe) -> None:
    """Feed an R-CNN unstretched images by default. Unlike SSD and YOLO, it is trained on those."""
    given = recipe.preprocess or Preprocess()
    if has_two_stages(cut.graph) and not (recipe.shape or given.size or given.resize or given.crop):
        cut.defaults = replace(cut.defaults, short_side=guess_detector_side(cut.checkpoint))


def plan_maps_of_any_size(run: Run) -> Plan:
    """Return a plan whose rows are as large as each image makes them. It needs batches of one."""
    plan = run.planner.plan_feeding(run.peek_inputs(1)[0].sample)
    layouts = find_row_layouts(plan.network, run.session.resources.engine)
    return replace(plan, layouts=layouts, has_varying_rows=True)


def _read_inputs(
    run: Run,
    read_rows: Callable[[str, RowBatch], Iterator[Prediction]],
    make_empty: Callable[[str], Prediction],
) -> Iterator[Numbered]:
    """Yield the predictions of each input, and then its failure or its lack of any rows."""
    count = 0  # the predictions of the current input so far, which may span many batches
    for batch in run.compute_batches():
        for position, name in batch.inputs.items():
            for found in read_rows(name, batch.select(position)):
                is_part = found.face is not None or found.time is not None
                yield position, replace(found, id=make_row_id(name, count)) if is_part else found
                count += 1
            if position in batch.failures:
                yield position, Prediction(name, error=str(batch.failures[position]))
            if batch.span_of(position).is_last:
                if not count and position not in batch.failures:
                    yield position, make_empty(name)
                count = 0


def _read_rows(plan: Plan, reader: Reader, name: str, batch: RowBatch) -> Iterator[Prediction]:
    for row in range(len(batch.owners)):
        outputs = {layer: rows[row] for layer, rows in batch.features.items()}
        found = reader.read_prediction(Row(name, outputs, _find_placement(plan, batch, row)))
        face = _make_face(batch, row) if plan.splitter.detector else None
        yield replace(found, face=face, time=_get_time(batch, row))


def _read_face_rows(
    plan: Plan, top: int | None, name: str, batch: RowBatch
) -> Iterator[Prediction]:
    detector = plan.splitter.detector
    for time, rows in groupby(range(len(batch.owners)), partial(_get_time, batch)):
        faces = sorted((_make_face(batch, row) for row in rows), key=lambda face: -face.score)[:top]
        boxes: list[Detection] = [*faces]
        if detector and detector.landmark_scale is None:
            boxes = [Detection(x.index, x.name, x.score, x.box) for x in faces]
        yield Prediction(name, boxes=boxes, time=time)


def _make_face(batch: RowBatch, row: int) -> Face:
    box, points = (batch.details[x][row].astype(float).round(2) for x in ("boxes", "landmarks"))
    (score,) = to_short_floats(batch.details["scores"][row])
    return Face(0, "face", score, tuple(box.tolist()), tuple(map(tuple, points.tolist())))


def _get_time(batch: RowBatch, row: int) -> float | None:
    """Return the second at which a row's frame or clip starts, or None for a still image."""
    start, end = batch.details["times"][row] if "times" in batch.details else (0, 0)
    return float(start) if end else None


def _find_placement(plan: Plan, batch: RowBatch, row: int) -> Array | None:
    """Return the matrix from shares of what the network was fed to the original image's pixels."""
    if plan.splitter.detector and plan.splitter.transform:
        return find_crop_placement(batch.details["landmarks"][row], plan.splitter.transform)
    if region := batch.regions[row]:
        return np.array([[region.width, 0, region.left], [0, region.height, region.top]], float)
    return None
