"""`mxinspect predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Group, Text, option
from mxinspect.cli.options import Classes, LoadedModel
from mxinspect.cli.output import print_json_line
from mxinspect.cli.run_options import (
    DeviceFlags,
    FaceAndVideoFlags,
    ImageFlags,
    MaxFailed,
    Root,
    Strict,
)

_PREDICTIONS_PER_TABLE = 200  # a long run shows its results as it goes
_ANSWER_HELP = "Read the outputs as classes, values, segmentation, keypoints, text or steps."
_MIN_SCORE_HELP = "The lowest to show: 0.5 for a box. With --faces, that of a face: 0.8."


@dataclass
class _ResultFlags:
    top: Annotated[
        int | None, option("Output", "The most for an input: 5 classes, any boxes.", metavar="N")
    ] = None
    min_score: Annotated[float | None, option("Output", _MIN_SCORE_HELP, metavar="X")] = None
    classes: Classes = None
    answer: Annotated[Text, option("Output", _ANSWER_HELP, metavar="KIND")] = None
    draw: Annotated[
        Path | None, option("Output", "Write the images, with what was found.", metavar="DIR")
    ] = None
    overwrite: Annotated[
        bool, option("Output", "Let --draw replace files that it did not write.", "--overwrite")
    ] = False
    strict: Strict = False
    max_failed: MaxFailed = None


def predict(
    model: LoadedModel,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Any that `extract` takes.")],
    *,
    results: Annotated[_ResultFlags, Group(_ResultFlags)],
    as_json: Annotated[bool, option("Output", "Print JSON Lines.", "--json")] = False,
    pieces: FaceAndVideoFlags,
    root: Root = None,
    images: ImageFlags,
    devices: DeviceFlags,
) -> None:
    """Run a model, and print each input's classes, boxes, keypoints, text or values.

    Example: mxinspect predict model-0000 models/samples --top 1
    """
    from mxinspect.cli.prediction_tables import print_predictions, to_json_fields

    if results.max_failed is None and not results.strict:
        results.max_failed = "50%"
    options = vars(results) | pieces | images | devices
    page = []
    try:
        for found in mxinspect.iter_predictions(model, inputs, root=root, **options):
            if as_json:
                print_json_line(to_json_fields(found))
                continue
            page.append(found)
            if len(page) == _PREDICTIONS_PER_TABLE:
                full, page = page, []
                print_predictions(full)
    finally:  # the results before an error are still shown
        if page:
            print_predictions(page)
