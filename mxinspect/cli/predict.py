"""`mxinspect predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import mxinspect
from mxinspect.cli.flags import Group, Text, option
from mxinspect.cli.input_flags import InputNames, RunFlags
from mxinspect.cli.options import Classes, LoadedModel
from mxinspect.cli.output import print_json_line
from mxinspect.cli.run_options import (
    MaxFailed,
    Root,
    Strict,
)

_PREDICTIONS_PER_TABLE = 200  # a long run shows its results as it goes
_TOP_HELP = "The maximum number of results for each input. Default: 5 classes, or all boxes."
_ANSWER_HELP = (
    "How to interpret the outputs: classes, values, segmentation, keypoints, text or steps. "
    "Default: inferred from the model."
)
_MIN_SCORE_HELP = (
    "The lowest score to show (default for boxes: 0.5). With --faces, it is the lowest score of "
    "a face instead (default: 0.8)."
)


@dataclass
class _ResultFlags:
    top: Annotated[int | None, option("Output", _TOP_HELP, metavar="N")] = None
    min_score: Annotated[float | None, option("Output", _MIN_SCORE_HELP, metavar="X")] = None
    classes: Classes = None
    answer: Annotated[Text, option("Output", _ANSWER_HELP, metavar="KIND")] = None
    draw: Annotated[
        Path | None, option("Output", "Write annotated images to this folder.", metavar="DIR")
    ] = None
    overwrite: Annotated[
        bool, option("Output", "Let --draw replace files that it did not write.", "--overwrite")
    ] = False
    strict: Strict = False
    max_failed: MaxFailed = None


def predict(
    model: LoadedModel,
    inputs: InputNames,
    *,
    results: Annotated[_ResultFlags, Group(_ResultFlags)],
    as_json: Annotated[bool, option("Output", "Print JSON Lines.", "--json")] = False,
    root: Root = None,
    flags: RunFlags,
) -> None:
    """Run a model, and print each input's classes, boxes, keypoints, text or values.

    Example: mxinspect predict model-0000 models/samples --top 1
    """
    from mxinspect.cli.prediction_tables import print_predictions, to_json_fields

    if results.max_failed is None and not results.strict:
        results.max_failed = "50%"
    options = vars(results) | flags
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
