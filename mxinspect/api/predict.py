"""`predict`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checkpoint.view import View
from mxinspect.errors import UsageError
from mxinspect.files import expand_home
from mxinspect.findings.role.task import Task, TaskFinding, infer_task
from mxinspect.inputs.opening import Inputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.face_detector import DetectorCut, is_face_detector
from mxinspect.planning.recipe import Recipe
from mxinspect.predictions.choosing import choose_reader, list_answer_outputs
from mxinspect.predictions.drawing import Drawings
from mxinspect.predictions.predicting import (
    Numbered,
    keep_proportions_for_rcnn,
    plan_maps_of_any_size,
    read_faces,
    read_predictions,
)
from mxinspect.predictions.results import Prediction
from mxinspect.predictions.selection import Selection
from mxinspect.running.failures import FailureLimit
from mxinspect.running.run import list_inputs, open_run
from mxinspect.spelling import option
from mxinspect.types import PathLike


class PredictOptions(ExtractOptions, total=False):
    """The keywords of `predict`.

    `min_score` is the lowest score of a face if `faces` is given, and otherwise of a box or class.
    """

    top: int | None
    """By default, five classes, one class for each of several heads, or every box."""
    classes: PathLike | None
    """A file with a name on each line, or a CTC alphabet. By default, the model's synset."""
    answer: str | None
    """How to read the outputs: classes, values, segmentation, keypoints, text or steps."""
    draw: PathLike | None
    """A folder for the images, with what was found in them."""
    overwrite: bool
    """Whether `draw` may replace files that mxinspect did not draw, or that were edited."""
    root: PathLike | None
    strict: bool
    """Whether to raise an InputError at the end if any input failed."""
    max_failed: int | str | None
    """Like `strict`, but allows this many inputs to fail, or a share such as "5%"."""


def predict(model: Model, inputs: Inputs, **options: Unpack[PredictOptions]) -> list[Prediction]:
    """Return the model's answer for each input: its classes, boxes, mask, keypoints or text.

    `inputs` and the options for images, faces, video and devices are those of `Extractor`. With
    `faces`, or for a video, each face or frame has a Prediction of its own.
    """
    return list(iter_predictions(model, inputs, **options))


def iter_predictions(
    model: Model, inputs: Inputs, **options: Unpack[PredictOptions]
) -> Iterator[Prediction]:
    """Yield the results of `predict` one by one, as they are made."""
    strict, max_failed = options.pop("strict", False), options.pop("max_failed", None)
    limit = FailureLimit.parse(max_failed, strict) if strict or max_failed is not None else None
    failed, total = 0, 0
    for position, prediction in _predict_inputs(view_of(model), inputs, options):
        failed, total = failed + bool(prediction.error), position + 1
        yield prediction
    if limit:
        limit.check(failed, total)


def _predict_inputs(view: View, inputs: Inputs, options: PredictOptions) -> Iterator[Numbered]:
    top, classes = options.pop("top", None), options.pop("classes", None)
    draw, overwrite = options.pop("draw", None), options.pop("overwrite", False)
    root, answer = options.pop("root", None), options.pop("answer", None)
    finding = infer_task(view)
    if name := next(filter(options.get, ("pool", "flip", "l2", "flatten")), None):
        raise UsageError(
            f"{option(f'--{name}')} applies only to embeddings. In a prediction it would change "
            "the meaning of the outputs, so leave it out."
        )
    if finds_faces := is_face_detector(view) and not answer:
        _add_detector_options(view, options, classes)
    elif options.get("faces") is None and options.get("detect_size") is not None:
        raise UsageError(
            f"{option('--detect-size')} applies only to a face detector. To set this model's "
            f"input size, use {option('--size')}."
        )
    min_score = options.pop("min_score", None) if options.get("faces") is None else None
    selection = Selection(top, min_score, classes, answer)
    recipe, resources = parse_options(options, PredictOptions)

    cut = _cut_face_detector(view, recipe) if finds_faces else _cut_at_answer(view, finding, recipe)
    has_maps = finding.task.needs_whole_image and finding.task is not Task.DETECTOR
    if is_any_size := has_maps and recipe.preprocess and recipe.preprocess.is_native:
        resources = replace(resources, batch_size=1)
    source = list_inputs(cut, recipe, inputs, root) if draw else None
    with open_run(cut, recipe, resources, source or inputs, root) as run:
        if is_any_size:
            run.plan = plan_maps_of_any_size(run)
        if finds_faces:
            found = read_faces(run, top)
        else:
            found = read_predictions(run, choose_reader(finding, run.plan, selection))
        if draw and source:
            found = Drawings(expand_home(draw), run, source, overwrite).draw_each(found)
        yield from found


def _add_detector_options(view: View, options: PredictOptions, classes: PathLike | None) -> None:
    """Set the options so that the model itself is used as the run's face detector."""
    if classes or options.get("faces") is not None:
        raise UsageError(
            f"This model is itself a face detector, so {option('--faces')} and "
            f"{option('--classes')} do not apply to it."
        )
    options["faces"] = Model(view.checkpoint, view.graph)
    if options.get("min_score") is None:
        options["min_score"] = 0.5


def _cut_face_detector(view: View, recipe: Recipe) -> Cut:
    flags = recipe.preprocess or Preprocess()
    values = Preprocess(mean=flags.mean, std=flags.std, scale=flags.scale, bgr=flags.bgr)
    if recipe.shape or replace(flags, exif=None) != values:
        raise UsageError(
            "This model is a face detector, so the options for shape, resizing and cropping do "
            f"not apply to it. Set its input size with {option('--detect-size')}."
        )
    return DetectorCut(view, recipe.detector_preset or recipe.preset, values, needs_landmarks=False)


def _cut_at_answer(view: View, finding: TaskFinding, recipe: Recipe) -> Cut:
    layers = [view.graph.labels[x.ending.entry] for x in list_answer_outputs(finding)]
    cut = Cut(view, layers, recipe.shape)
    keep_proportions_for_rcnn(cut, recipe)
    return cut
