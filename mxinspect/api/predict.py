"""`predict`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from mxinspect.api.options import Options, parse_options
from mxinspect.errors import UsageError
from mxinspect.inputs.opening import Inputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.face_detector import DetectorCut, is_face_detector
from mxinspect.predictions.drawing import Drawings
from mxinspect.predictions.predicting import keep_proportions_for_rcnn, read_faces, read_predictions
from mxinspect.predictions.readers import Selection, find_answer_layers
from mxinspect.predictions.results import Prediction
from mxinspect.running.run import open_run
from mxinspect.types import PathLike


class PredictOptions(Options, total=False):
    """The keywords of `predict`."""

    top: int | None
    """By default, five classes or every box."""
    min_score: float | None
    """By default, 0.5 for a box and 0 for a class."""
    classes: PathLike | None
    """A file with a name on each line. By default, the model's synset."""
    draw: PathLike | None
    """A folder for the images, with their boxes or best class."""
    detect_size: int | None
    """For a face detector: the long side that a larger image is shrunk to."""
    root: PathLike | None


def predict(model: Model, inputs: Inputs, **options: Unpack[PredictOptions]) -> list[Prediction]:
    """Return for each input a classifier's best classes, a detector's boxes, or a few values.

    `inputs` and the options for images and devices are those of `Extractor`.
    """
    return list(iter_predictions(model, inputs, **options))


def iter_predictions(
    model: Model, inputs: Inputs, **options: Unpack[PredictOptions]
) -> Iterator[Prediction]:
    """Yield the results of `predict` one by one, as they are made."""
    view, top, min_score = view_of(model), options.pop("top", None), options.pop("min_score", None)
    classes, draw = options.pop("classes", None), options.pop("draw", None)
    root, detect_size = options.pop("root", None), options.pop("detect_size", None)
    selection, (recipe, resources) = Selection(top, min_score), parse_options(options)
    if name := next(filter(options.get, ("pool", "flip", "l2", "flatten")), None):
        raise UsageError(f"{name} is for embeddings, and would change what the outputs mean.")
    overrides = recipe.preprocess or Preprocess()
    drawings = Drawings(Path(draw), overrides.exif is not False) if draw else None
    cut: Cut
    if finds_faces := is_face_detector(view):
        if (
            classes
            or recipe.shape
            or recipe.preset
            or replace(overrides, exif=None) != Preprocess()
        ):
            raise UsageError(
                "A face detector takes --detect-size, and no preprocessing or classes."
            )
        min_score = 0.5 if min_score is None else min_score
        recipe = replace(recipe, faces=view, min_score=min_score, detect_size=detect_size)
        cut = DetectorCut(view)
    elif detect_size is not None:
        raise UsageError("--detect-size is for a face detector. Other models take --size.")
    else:
        cut = Cut(view, [view.graph.labels[x] for x in find_answer_layers(view)], recipe.shape)
        keep_proportions_for_rcnn(cut, recipe)
    with open_run(cut, recipe, resources, inputs, root) as run:
        found = (
            read_faces(run, top) if finds_faces else read_predictions(run, view, selection, classes)
        )
        for each, prediction in found:
            if drawings:
                drawings.add_drawing(each, prediction)
            yield prediction
