"""Showing predictions as table rows and as JSON."""

from collections.abc import Iterator
from typing import Any

from mxinspect.cli.output import print_table
from mxinspect.predictions.results import Prediction, format_steps, list_answers

_Cells = dict[str, str]
"""One line of the table, by column."""

_SIDES = ("Left", "Top", "Right", "Bottom")
_NUMBERS = ("Score", "Share", *_SIDES, "X", "Y", "Age")
_WORDS = ("Class", "Keypoint", "Gender", "Text", "Values")
_COLUMNS = ("Input", "Time", "Face", "Output", *_NUMBERS, *_WORDS)
_MOST_VALUES, _FIRST_VALUES = 16, 6  # of a longer list, only the first values are shown


def print_predictions(page: list[Prediction]) -> None:
    """Print a table that has the columns which these predictions need."""
    lines = [_locate_prediction(each) | cells for each in page for cells in _list_lines(each)]
    header = [name for name in _COLUMNS if any(name in line for line in lines)]
    if header[-1] not in _WORDS:
        header.append("Result")
    rows = [
        [*(line.get(name, "") for name in header[:-1]), line.get("") or line.get(header[-1], "")]
        for line in lines
    ]
    numeric = [place for place, name in enumerate(header) if name in ("Time", *_NUMBERS)]
    print_table(header, rows, right=numeric)
    answers = (answer for each in page for answer in list_answers(each))
    if any(len(answer.values or ()) > _MOST_VALUES for answer in answers):
        print("To get all the values, pass --json, or store them with `mxinspect extract`.")


def to_json_fields(found: Prediction) -> dict[str, Any]:
    """Return the fields that are set. A mask is left out, as --draw writes it as an image."""
    fields = {key: x for key, x in vars(found).items() if x is not None}
    if found.segmentation:
        fields["segmentation"] = {"classes": found.segmentation.classes}
    if found.heads:
        fields["heads"] = {name: to_json_fields(head) for name, head in found.heads.items()}
        for head in fields["heads"].values():
            del head["id"]
    return fields


def _locate_prediction(found: Prediction) -> _Cells:
    cells = {"Input": found.id}
    if found.time is not None:
        cells["Time"] = f"{found.time:.2f}"
    if found.face:
        cells["Face"] = ",".join(f"{x:.0f}" for x in found.face.box)
    return cells


def _list_lines(found: Prediction) -> list[_Cells]:
    """Return a prediction's lines. A note in place of an answer has the empty column name."""
    if found.error:
        return [{"": f"(failed: {found.error})"}]
    if found.heads:
        return [
            {"Output": name} | x for name, head in found.heads.items() for x in _list_lines(head)
        ]
    return list(_format_answer(found)) or [{"": "(nothing found)"}]


def _format_values(values: list[float]) -> str:
    if len(values) > _MOST_VALUES:
        return f"{_format_values(values[:_FIRST_VALUES])} ... ({len(values):,} values)"
    return " ".join(f"{value:.5g}" for value in values)


def _format_answer(found: Prediction) -> Iterator[_Cells]:
    if found.values is not None:
        yield {"Values": _format_values(found.values)}
    if found.text:
        yield {"Text": str(found.text)}
    if found.steps:
        yield {"Text": format_steps(found.steps)}
    if person := found.gender_age:
        yield {"Score": f"{person.score:.3f}", "Age": str(person.age), "Gender": person.gender}
    for each in found.classes or ():
        yield {"Score": f"{each.score:.3f}", "Class": each.label}
    for box in found.boxes or ():
        sides = dict(zip(_SIDES, (f"{x:.0f}" for x in box.box), strict=True))
        yield {"Score": f"{box.score:.3f}", **sides, "Class": box.label}
    for segment in found.segmentation.classes if found.segmentation else ():
        yield {"Share": f"{segment.share:.1%}", "Class": segment.label}
    for point in found.keypoints or ():
        place = {"X": f"{point.x:.1f}", "Y": f"{point.y:.1f}"}
        yield {"Score": f"{point.score:.3f}", **place, "Keypoint": point.name or str(point.index)}
