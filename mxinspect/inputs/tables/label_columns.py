"""From the label cells of a list or table to numbers or classes."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mxinspect.inputs.labels import Numbers, classify
from mxinspect.inputs.names import Names
from mxinspect.inputs.tables.text_table import NO_VALUE, is_number
from mxinspect.notices import log
from mxinspect.types import Array

JOINT = "\x1f"

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}$")
_is_padded = re.compile(r"0\d+").fullmatch


def read_labels(
    rows: Names, where: str, delimiter: str, is_im2rec: bool = False
) -> tuple[Array | None, list[str] | None]:
    """The labels and the classes. Each of `rows` holds its cells with JOINT between them."""
    # Spreadsheets that separate with semicolons write decimal commas.
    point = "," if delimiter == ";" or is_im2rec else "."
    try:
        table = _numbers(rows, point).padded(np.float32 if is_im2rec else np.float64)
    except ValueError as text:
        if any(JOINT in cells for cells in rows):
            log.warning(
                "%s has several columns of labels, and %s is not a number, so none is kept. "
                "A header can name one column label.",
                where,
                text,
            )
            return None, None
        labels, classes = classify(rows)
        _warn_of_slips(classes or (), where, point)
        return labels, classes
    if not is_im2rec and (codes := _same_number(rows)):
        log.warning("%r and %r differ, so all labels of %s are taken as names.", *codes, where)
        return classify(rows)
    if delimiter == ";" and (unclear := next(filter(_THOUSANDS.match, rows), None)):
        log.warning("The point in the label %s of %s is read as decimal.", unclear, where)
    is_whole = table is not None and not is_im2rec and (table == table.round()).all()
    return (table.astype(np.int64) if table is not None and is_whole else table), None


def _numbers(rows: Names, point: str) -> Numbers:
    numbers = Numbers()
    for cells in rows:
        numbers.append([_number(cell, point) for cell in cells.split(JOINT)] if cells else ())
    return numbers


def _number(cell: str, point: str) -> float:
    text = cell.replace(point, ".")
    if text.lower() in NO_VALUE:
        return math.nan
    if is_number(text) and abs(float(text)) < 2**53:
        return float(text)
    raise ValueError(repr(cell))


def _same_number(rows: Names) -> tuple[str, str] | None:
    """Two codes, such as 007 and 07, that would merge as numbers."""
    padded = {cell.lstrip("0"): cell for cell in rows if _is_padded(cell)}
    for cell in filter(str.isdecimal, rows if padded else ()):
        if (other := padded.get(cell.lstrip("0"), cell)) != cell:
            return cell, other
    return None


def _warn_of_slips(classes: Sequence[str], where: str, point: str) -> None:
    """Labels are kept as they are written, which may not be how they were meant."""
    words = [name for name in classes if not is_number(name.replace(point, "."))]
    if 0 < 2 * len(words) <= len(classes):
        log.warning("%r is not a number, so all labels of %s are taken as names.", words[0], where)
    seen: dict[str, str] = {}
    for name in classes:
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            log.warning("%r and %r in %s are two classes.", other, name, where)
            break
