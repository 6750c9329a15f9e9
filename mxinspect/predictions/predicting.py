"""Turning a run's rows into a Prediction for each input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.errors import InputError
from mxinspect.findings.role.classes import read_class_names
from mxinspect.findings.role.detectors import guess_detector_side, has_two_stages
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import Input
from mxinspect.media.preprocess import Preprocess
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.predictions.readers import Selection, ValueReader, choose_reader
from mxinspect.predictions.results import Face, Prediction
from mxinspect.running.run import Run
from mxinspect.types import PathLike


def read_predictions(
    run: Run, view: View, selection: Selection, classes: PathLike | None
) -> Iterator[tuple[Input, Prediction]]:
    """Yield each input with the classes, boxes or values that the model's outputs give it."""
    if is_video(run.peek_inputs(1)[0].sample) or run.plan.splitter.sampling:
        raise InputError("predict takes no video. `mxinspect extract --layer` stores any output.")
    reader = choose_reader(view, run.plan)
    if not isinstance(reader, ValueReader):
        selection = replace(
            selection, names=read_class_names(view.checkpoint, classes, reader.classes)
        )
    elif classes:
        raise InputError("This model gives neither classes nor boxes, so --classes names nothing.")
    for each, batch in run.compute_by_input():
        if batch.failures:
            yield each, Prediction(each.id, error=str(batch.failures[each.position]))
        else:
            outputs = [batch.features[layer][0] for layer in run.cut.outputs]
            yield each, reader.read_prediction(each.id, outputs, batch.regions[0], selection)


def read_faces(run: Run, top: int | None) -> Iterator[tuple[Input, Prediction]]:
    """Yield each input with its `top` faces, best first, from a run on a face detector."""
    for each, batch in run.compute_by_input():
        if batch.failures:
            yield each, Prediction(each.id, error=str(batch.failures[each.position]))
            continue
        boxes, landmarks = (batch.details[x].astype(float).round(2) for x in ("boxes", "landmarks"))
        scores, faces = batch.details["scores"], []
        for row in np.argsort(-scores, kind="stable")[:top]:
            box, points = tuple(boxes[row].tolist()), tuple(map(tuple, landmarks[row].tolist()))
            faces.append(Face(0, "face", float(str(scores[row])), box, points))
        yield each, Prediction(each.id, boxes=[*faces])


def keep_proportions_for_rcnn(cut: Cut, recipe: Recipe) -> None:
    """Feed an R-CNN unstretched images by default. Unlike SSD and YOLO, it is trained on those."""
    given = recipe.preprocess or Preprocess()
    if has_two_stages(cut.graph) and not (recipe.shape or given.size or given.resize or given.crop):
        cut.defaults = replace(cut.defaults, short_side=guess_detector_side(cut.checkpoint))
