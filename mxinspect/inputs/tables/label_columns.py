"""Turning the label cells of a list or table into numbers or classes."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mxinspect.inputs.labels import NumericLabels, encode_classes
from mxinspect.inputs.names import Names
from mxinspect.inputs.tables.cells import CELL_SEPARATOR, MISSING_VALUES, is_number
from mxinspect.notices import log
from mxinspect.types import Array

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}$")
_STRAY_MARKS = re.compile(r"\.+$|\\x00|\x1b\[[\d;]*m")  # full stops, NULs and terminal colours
_is_padded = re.compile(r"0\d+").fullmatch


def parse_labels(
    rows: Names, where: str, delimiter: str, is_im2rec: bool = False
) -> tuple[Array | None, list[str] | None]:
    """Return the labels and the class names, given each row's cells joined by CELL_SEPARATOR."""
    # Spreadsheets that separate with semicolons write decimal commas.
    point = "," if delimiter == ";" or is_im2rec else "."
    try:
        table = _parse_numbers(rows, point).to_array(np.float32 if is_im2rec else np.float64)
    except ValueError as error:
        if any(CELL_SEPARATOR in cells for cells in rows):
            log.warning(
                "No labels are kept from %s, because a row has several labels and %s is not a "
                "number. For classes, give each row one name, in a column titled label.",
                where,
                error,
            )
            return None, None
        # Python's json, polars and others write NaN where a name is missing.
        labels, classes = encode_classes("" if name == "NaN" else name for name in rows)
        _warn_of_typos(classes or (), where, point)
        return labels, classes
    if not is_im2rec and (codes := _find_clashing_codes(rows)):
        log.warning(
            "The labels %r and %r would be equal as numbers, so all labels of %s are read as "
            "class names.",
            *codes,
            where,
        )
        return encode_classes(rows)
    if delimiter == ";" and (unclear := next(filter(_THOUSANDS.match, rows), None)):
        log.warning("The point in the label %s of %s is read as a decimal point.", unclear, where)
    if table is not None and not is_im2rec and (table == table.round()).all():
        return table.astype(np.int64), None
    return table, None


def _parse_numbers(rows: Names, point: str) -> NumericLabels:
    numbers = NumericLabels()
    for row in rows:
        cells = row.split(CELL_SEPARATOR) if row else ()
        numbers.append([_parse_label(cell, point) for cell in cells])
    return numbers


def _parse_label(cell: str, point: str) -> float:
    """Return a cell's number. Raise ValueError for a word, or a number too long for a float."""
    text = cell.replace(point, ".")
    if text.lower() in MISSING_VALUES:
        return math.nan
    if is_number(text) and abs(float(text)) < 2**53:
        return float(text)
    raise ValueError(repr(cell))


def _find_clashing_codes(rows: Names) -> tuple[str, str] | None:
    """Return two codes, such as 007 and 07, that would be equal as numbers."""
    padded = {cell.lstrip("0"): cell for cell in rows if _is_padded(cell)}
    if not padded:
        return None
    for cell in filter(str.isdecimal, rows):
        if (other := padded.get(cell.lstrip("0"), cell)) != cell:
            return cell, other
    return None


def _warn_of_typos(classes: Sequence[str], where: str, point: str) -> None:
    """Warn of a word among numeric labels, and of class names that are nearly the same."""
    words = [name for name in classes if not is_number(name.replace(point, "."))]
    if 0 < 2 * len(words) <= len(classes):
        log.warning(
            "The label %r is not a number, so all labels of %s are read as class names.",
            words[0],
            where,
        )
    seen: dict[str, str] = {}
    for name in classes:
        plain = _STRAY_MARKS.sub("", unicodedata.normalize("NFKC", name).casefold())
        other = seen.setdefault(plain, name)
        if other != name:
            log.warning(
                "The similar labels %r and %r in %s count as two classes.", other, name, where
            )
            break
