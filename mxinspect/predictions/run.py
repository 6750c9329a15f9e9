"""From inputs to a Prediction for each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, tee

from mxinspect.checkpoint.view import View
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError
from mxinspect.findings.role.classes import class_names
from mxinspect.findings.role.detectors import detector_side, has_two_stages
from mxinspect.inputs.batches import Input
from mxinspect.inputs.file_names import is_video
from mxinspect.media.preprocess import Preprocess
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import SAMPLE_SIZE, calibrated
from mxinspect.planning.planner import plan, tensor_shapes
from mxinspect.planning.recipe import Recipe
from mxinspect.predictions.readers import Values, Wanted, choose_reader
from mxinspect.predictions.results import Prediction
from mxinspect.running.batch import watched
from mxinspect.running.session import Session
from mxinspect.types import PathLike


def run_predictions(
    view: View,
    cut: Cut,
    recipe: Recipe,
    resources: Resources,
    inputs: Iterable[Input],
    wanted: Wanted,
    classes: PathLike | None,
) -> Iterator[tuple[Input, Prediction]]:
    remaining = iter(inputs)
    head = list(islice(remaining, SAMPLE_SIZE if recipe.precision == "int8" else 1))
    if not head:
        raise InputError("There are no inputs.")
    shapes = tensor_shapes(cut, head[0].sample)
    planned = plan(cut, recipe if shapes else _keeping_proportions(cut, recipe), resources, shapes)
    if planned.sampling or is_video(head[0].sample):
        raise InputError("predict takes no video. `mxinspect extract --layer` stores any output.")
    reader = choose_reader(view, planned)
    if isinstance(reader, Values) and classes:
        raise InputError("This model gives neither classes nor boxes, so --classes names nothing.")
    if not isinstance(reader, Values):
        wanted = replace(wanted, names=class_names(view.checkpoint, classes, reader.classes))

    fed, answered = tee(chain(head, remaining))
    with Session(resources) as session:
        for rows in watched(session.run(calibrated(planned, head, resources), fed)):
            row_of = {position: row for row, position in enumerate(rows.owners)}
            for each in islice(answered, len(rows.inputs)):
                if (row := row_of.get(each.position)) is None:
                    yield each, Prediction(each.id, error=str(rows.failures[each.position]))
                else:
                    outputs = [rows.features[layer][row] for layer in cut.outputs]
                    yield each, reader.read(each.id, outputs, rows.regions[row], wanted)


def _keeping_proportions(cut: Cut, recipe: Recipe) -> Recipe:
    """An R-CNN never sees a stretched image in training, as SSD and YOLO do."""
    given = recipe.preprocess or Preprocess()
    is_told = recipe.shape or given.size or given.resize or given.crop
    if is_told or not has_two_stages(cut.graph):
        return recipe
    sized = replace(given, size="native", resize=detector_side(cut.checkpoint))
    return replace(recipe, preprocess=sized)
