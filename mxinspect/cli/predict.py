"""`mxinspect predict`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Group, option
from mxinspect.cli.options import Classes, LoadedModel
from mxinspect.cli.output import print_json_line, print_table
from mxinspect.cli.run_options import DetectSize, DeviceFlags, ImageFlags, Root
from mxinspect.errors import InputError
from mxinspect.predictions.results import Prediction

_INPUTS_PER_TABLE = 200  # a long run shows its results as it goes


@dataclass
class _ResultFlags:
    top: Annotated[
        int | None, option("Output", "The most for an input: 5 classes, any boxes.", metavar="N")
    ] = None
    min_score: Annotated[
        float | None, option("Output", "The lowest to show: 0.5 for a box.", metavar="X")
    ] = None
    classes: Classes = None
    draw: Annotated[
        Path | None, option("Output", "Write the images, with what was found.", metavar="DIR")
    ] = None
    detect_size: DetectSize = None


def predict(
    model: LoadedModel,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Any that `extract` takes.")],
    *,
    results: Annotated[_ResultFlags, Group(_ResultFlags)],
    as_json: Annotated[bool, option("Output", "Print JSON Lines.", "--json")] = False,
    root: Root = None,
    images: ImageFlags,
    devices: DeviceFlags,
) -> None:
    """Run a model, and print each input's best classes, boxes, faces or values.

    Example: mxinspect predict model-0000 models/samples --top 1
    """
    options = vars(results) | images | devices
    found = mxinspect.iter_predictions(model, inputs, root=root, **options)
    any_worked = False
    while page := list(islice(found, 1 if as_json else _INPUTS_PER_TABLE)):
        any_worked |= not all(each.error for each in page)
        if as_json:
            print_json_line({key: x for key, x in vars(page[0]).items() if x is not None})
        else:
            _print_predictions(page)
    if not any_worked:
        raise InputError("Every input failed.")


def _print_predictions(page: list[Prediction]) -> None:
    if any(each.values is not None for each in page):
        header = ["Input", "Values"]
    elif any(each.boxes is not None for each in page):
        header = ["Input", "Score", "Left", "Top", "Right", "Bottom", "Class"]
    else:
        header = ["Input", "Score", "Class"]
    rows = [
        [each.id, *[""] * (len(header) - len(cells) - 1), *cells]
        for each in page
        for cells in _format_prediction_rows(each)
    ]
    print_table(header, rows, right=range(1, len(header) - 1))


def _format_prediction_rows(found: Prediction) -> Iterator[list[str]]:
    if found.error:
        yield [f"(failed: {found.error})"]
    elif found.values is not None:
        yield [" ".join(f"{value:.5g}" for value in found.values)]
    elif not (found.classes or found.boxes):
        yield ["(nothing found)"]
    for each in found.classes or ():
        yield [f"{each.score:.3f}", each.label]
    for each in found.boxes or ():
        yield [f"{each.score:.3f}", *(f"{x:.0f}" for x in each.box), each.label]
