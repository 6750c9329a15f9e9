"""`predict`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from mxinspect.api.options import Options, configure
from mxinspect.errors import UsageError
from mxinspect.faces.detector import Limits
from mxinspect.inputs.opening import Inputs, iterate
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.face_detector import finds_faces, open_detector
from mxinspect.predictions.drawing import Drawings
from mxinspect.predictions.faces import predict_faces
from mxinspect.predictions.readers import Wanted, answering_layers
from mxinspect.predictions.results import Prediction
from mxinspect.predictions.run import run_predictions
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
    """A classifier's best classes, a detector's boxes, or else a few values, for each input.

    `inputs` and the options for images and devices are those of `Extractor`.
    """
    return list(iter_predictions(model, inputs, **options))


def iter_predictions(
    model: Model, inputs: Inputs, **options: Unpack[PredictOptions]
) -> Iterator[Prediction]:
    """Those of `predict`, as they are made."""
    view, wanted = view_of(model), Wanted(options.pop("top", None), options.pop("min_score", None))
    classes, draw = options.pop("classes", None), options.pop("draw", None)
    root, detect_size = options.pop("root", None), options.pop("detect_size", None)
    for name in filter(options.get, ("pool", "flip", "l2", "flatten")):
        raise UsageError(f"{name} is for embeddings, and would change what the outputs mean.")
    layers = [view.graph.labels[entry] for entry in answering_layers(view)]
    cut, recipe, resources = configure(model, layers, options)
    exif = not recipe.preprocess or recipe.preprocess.exif is not False
    drawings = Drawings(Path(draw), exif) if draw else None
    given = iterate(inputs, cut.image_shape, root)
    if finds_faces(view):
        overrides = replace(recipe.preprocess or Preprocess(), exif=None)
        if classes or recipe.shape or recipe.preset or overrides != Preprocess():
            raise UsageError(
                "A face detector takes --detect-size, and no preprocessing or classes."
            )
        limits = Limits(
            min_score=0.5 if wanted.min_score is None else wanted.min_score,
            detect_size=Limits.detect_size if detect_size is None else detect_size,
        )
        detector = open_detector(view, limits, resources)
        results = predict_faces(detector, resources, given, wanted.top, exif)
    elif detect_size is not None:
        raise UsageError("--detect-size is for a face detector. Other models take --size.")
    else:
        results = run_predictions(view, cut, recipe, resources, given, wanted, classes)
    for source, found in results:
        if drawings:
            drawings.add(source, found)
        yield found
