"""A CSV or TSV of numbers, with a row for each input of a tabular model."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.names import Names, RowNumbers
from mxinspect.inputs.source import Source
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.label_columns import JOINT, read_labels
from mxinspect.inputs.tables.text_table import (
    LINES_EXAMINED,
    NO_VALUE,
    SPACES,
    Row,
    Text,
    is_value,
    read_cells,
)
from mxinspect.notices import log
from mxinspect.types import Array

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # beside the first three, a comma is a decimal one
_is_total = re.compile(r"(grand )?total|sum|mean|average", re.IGNORECASE).fullmatch
_could_be_thousands = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").fullmatch


class NumberTable(Source):
    """All columns are fed, in their order, but those that a header calls an id or a label."""

    def __init__(self, text: Text, delimiter: str) -> None:
        self._name, self._delimiter = text.name, delimiter
        self._marks: dict[str, str] = {}  # a number for each decimal mark; a sure one if any is
        try:
            self._read(read_cells(text.lines(), delimiter))
        except InputError as error:
            raise InputError(f"Cannot read the table {text.name}: {error}.") from None

    def samples(self, rows: Sequence[int]) -> Iterator[Array]:
        return (self._values[row] for row in rows)

    def content(self) -> Iterator[bytes]:
        return (row.tobytes() for row in self._values)

    def _read(self, rows: Iterator[Row]) -> None:
        top = list(islice(rows, LINES_EXAMINED))
        header, start, width = self._find_start([cells for _, cells in top])
        titles = dict(enumerate(header or ()))
        labelled = headers.label_columns(titles) or _titled_y(titles)
        indices = [c for c, title in titles.items() if headers.is_index(title.lstrip("# "))]
        fed = [c for c in range(width) if c not in labelled and c not in indices]
        if not fed:
            raise InputError("it has only ids and labels. If the ids name images, check --root")

        values, ids, labels = array("d"), Names(), Names()
        for number, cells in chain(top[start:], rows):
            if cells == header or cells[0].startswith("# "):
                continue
            if not fed[-1] < len(cells) <= width:
                raise InputError(f"line {number} has {len(cells)} values, and others have {width}")
            cells += [""] * (width - len(cells))
            values.extend([self._value(cells[c], number, c) for c in fed])
            ids.append(cells[indices[-1]] if indices else "")
            labels.append(JOINT.join(cells[c] for c in labelled))
        if not values:
            raise InputError("it has no row of numbers")
        self._check_marks()
        self._values = np.frombuffer(values).reshape(-1, len(fed))
        self.ids = ids if indices else RowNumbers(len(ids))
        self.labels, self.classes = read_labels(labels, self._name, self._delimiter)
        if header:
            log.warning("Feeding %s from %s.", abridge(header[c] for c in fed), self._name)
        if _is_total(last := self.ids[-1]):
            log.warning("The row %r of %s is read as an input, like the others.", last, self._name)

    def _find_start(self, top: list[list[str]]) -> tuple[list[str] | None, int, int]:
        """The header, the place of the first row of values, and the number of columns."""
        width = Counter(map(len, reversed(top))).most_common(1)[0][0]
        start = next((p for p, cells in enumerate(top) if not _is_title(cells, width)), len(top))
        if start < len(top) - 1 and width > 1 and headers.is_numbering(top[start]):
            if not top[start][0] or any("." in cell for row in top[start:] for cell in row):
                start += 1
            else:
                log.warning("The 0, 1, ... atop %s is read as a row, not as a header.", self._name)
        wide = [c for c in top[:start] if len(c) == width or (len(c) > width and c[0][:2] != "# ")]
        header = next(filter(_has_known_title, wide), wide[-1] if wide else None)
        if titles := [c[0] for c in top[:start] if c is not header and not c[0].startswith("#")]:
            log.warning("Skipped the top of %s: %s.", self._name, abridge(map(repr, titles), 3))
        return header, start, len(header) if header else width

    def _value(self, cell: str, line: int, column: int) -> float:
        text = cell
        if self._delimiter not in (",", SPACES) and (mark := re.search("[.,]", cell)):
            if mark[0] not in self._marks or not _could_be_thousands(cell):
                self._marks[mark[0]] = cell
            text = cell.replace(",", ".")
        try:
            return float(text)
        except ValueError:
            if cell and cell.lower() in NO_VALUE:
                return math.nan
        raise InputError(
            f"line {line}, column {column + 1} has {repr(cell) if cell else 'nothing'} for a "
            "number. Write plain numbers, or nan; a column titled id or label is not fed"
        )

    def _check_marks(self) -> None:
        if len(self._marks) > 1:
            both = " and ".join(self._marks.values())
            raise InputError(f"it has both {both}. Save it without thousands separators")
        for mark, cell in self._marks.items():
            if _could_be_thousands(cell) and (mark, self._delimiter) != (".", "\t"):
                log.warning("The %r in %s of %s is read as decimal.", mark, cell, self._name)


def find_numbers(head: list[str]) -> str | None:
    """The delimiter with which most lines are mostly numbers, if there is one."""
    lines = [line for line in head if any(map(str.isdigit, line))]
    shared = (d for d in _DELIMITERS if 2 * sum(d in line.strip() for line in lines) > len(lines))
    delimiter = next(shared, ",")
    try:
        rows = [cells for _, cells in read_cells(lines, delimiter)]
    except InputError:
        return None
    numeric = sum(2 * sum(map(is_value, cells)) >= len(cells) for cells in rows)
    return delimiter if numeric and 2 * numeric >= len(rows) else None


def _is_title(cells: list[str], width: int) -> bool:
    """A row of values with a slip in it is none, so that the slip is reported."""
    words = [cell for cell in cells if cell == "-" or (cell and not is_value(cell))]
    if cells[0].startswith("# ") or len(words) == len(list(filter(None, cells))):
        return True
    return bool(words) and (len(cells) < width - 1 or _has_known_title(words))


def _has_known_title(cells: list[str]) -> bool:
    is_indexed = any(map(headers.is_index, filter(None, cells)))
    return is_indexed or bool(headers.label_columns(dict(enumerate(cells))))


def _titled_y(titles: dict[int, str]) -> list[int]:
    """Beside an `x`, it is a coordinate."""
    lower = {title.lower(): column for column, title in titles.items()}
    return [lower["y"]] if "y" in lower and "x" not in lower else []
