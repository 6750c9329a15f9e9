"""A CSV or TSV of numbers, with a row for each input of a tabular model."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.names import Names, RowNumbers
from mxinspect.inputs.source import Source
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import suggest_checking_root
from mxinspect.inputs.tables.cells import (
    CELL_SEPARATOR,
    MISSING_VALUES,
    WHOLE_LINE,
    Cells,
    is_value,
)
from mxinspect.inputs.tables.label_columns import parse_labels
from mxinspect.inputs.tables.text_table import CellRules, Table, Text
from mxinspect.notices import log
from mxinspect.text import format_count
from mxinspect.types import Array

_has_digit = re.compile(r"\d").search
_is_formatted_number = re.compile(r"[-−(]?\d[\d\s.,']*[-)%]?").fullmatch
_is_total = re.compile(r"(grand )?total|sum|mean|average", re.IGNORECASE).fullmatch
_could_be_thousands = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").fullmatch


class NumberRules(CellRules):
    """The rules for a table of numbers: a row is data if it and most other rows hold numbers."""

    def __init__(self, text: Text, delimiter: str) -> None:
        super().__init__(text, delimiter)
        lines = list(filter(_has_digit, text.head))
        split = sum(delimiter in line.strip() for line in lines)
        if delimiter != WHOLE_LINE and 2 * split > len(lines):
            self.score = 2
        else:  # a table may have only one column
            self.score = int(delimiter in (",", WHOLE_LINE))
        widths = Counter(map(len, reversed(self._head)))  # the last rows win a tie
        self.width = max(widths, key=widths.__getitem__, default=0)

        self._head = list(map(_split_vectors, self._head))
        rows = [cells for cells in self._head if any(map(_has_digit, cells))]
        numeric = [cells for cells in rows if _is_mostly_numbers(cells)]
        self._is_numeric = bool(numeric) and 2 * len(numeric) >= len(rows)
        self._has_fractions = any("." in cell for cells in numeric for cell in cells)

    def is_data(self, cells: Cells) -> bool:
        return (
            self._is_numeric
            and not self.is_comment(cells)
            and not self.is_header(_split_vectors(cells))
        )

    def is_header(self, cells: Cells) -> bool:
        if self.width > 1 and headers.is_column_numbering(cells):
            return not cells[0] or self._has_fractions
        words = [cell for cell in cells if cell == "-" or (cell and not is_value(cell))]
        if len(words) == len(cells) - cells.count(""):
            return True
        # A full row with both numbers and words is data with a mistake, which must be reported.
        return bool(words) and (len(cells) < self.width - 1 or headers.has_id_or_label_title(words))


class NumberTable(Source):
    """One input for each row. All columns are fed in order, except those of ids and labels."""

    def __init__(self, table: Table[NumberRules]) -> None:
        self._name, self._delimiter = table.rules.name, table.rules.delimiter
        # For "." and ",", a number that has it. An unambiguous number is preferred.
        self._decimal_marks: dict[str, str] = {}
        self._titles = titles = dict(enumerate(table.header or ()))
        width = len(titles) or table.rules.width
        roles = headers.assign_roles(titles)
        id_columns, label_columns = roles.ids, roles.labels
        fed = roles.fed if titles else list(range(width))
        vectors = {c for c, cell in enumerate(table.example) if CELL_SEPARATOR in cell}
        fed = [column for column in fed if column in vectors] or fed
        if not fed:
            raise InputError(
                f"it has only ids and labels. If the ids name images, {suggest_checking_root()}"
            )

        values, ids, labels = array("d"), Names(), Names()
        size = len(fed) + sum(
            table.example[c].count(CELL_SEPARATOR) for c in vectors.intersection(fed)
        )
        for number, cells in table.rows:
            if not fed[-1] < len(cells) <= width:
                found = format_count(len(cells), "value")
                raise InputError(f"line {number} has {found}, but other lines have {width}")
            cells += [""] * (width - len(cells))
            row = [
                self._parse_number(x, number, c)
                for c in fed
                for x in cells[c].split(CELL_SEPARATOR)
            ]
            if len(row) != size:
                found = format_count(len(row), "number")
                raise InputError(f"line {number} has {found}, but other lines have {size}")
            values.extend(row)
            ids.append(cells[id_columns[-1]] if id_columns else "")
            labels.append(CELL_SEPARATOR.join(cells[c] for c in label_columns))
        self._check_decimal_marks()
        self._values = np.frombuffer(values).reshape(-1, size)
        self.ids = ids if id_columns else RowNumbers(len(ids))
        self.labels, self.classes = parse_labels(labels, self._name, self._delimiter)

        if titles:
            log.warning("Feeding %s from %s.", abridge(titles[c] for c in fed), self._name)
        if width > 1 and len(self) > 1 and headers.is_column_numbering(table.example):
            log.warning(
                "The first line of %s (0, 1, ...) is read as an input, not as a header.", self._name
            )
        if _is_total(last := self.ids[-1]):
            log.warning("The row %r of %s is read as an input, like the others.", last, self._name)

    def samples(self, rows: Sequence[int]) -> Iterator[Array]:
        return (self._values[row] for row in rows)

    def sample_content(self) -> Iterator[bytes]:
        return (row.tobytes() for row in self._values)

    def _parse_number(self, cell: str, line: int, column: int) -> float:
        """Return a cell's number, and record whether it has a decimal point or a comma."""
        text = cell
        if self._delimiter in ("\t", ";", "|") and (mark := re.search("[.,]", cell)):
            if mark[0] not in self._decimal_marks or not _could_be_thousands(cell):
                self._decimal_marks[mark[0]] = cell
            text = cell.replace(",", ".")
        try:
            return float(text)
        except ValueError:
            if cell and cell.lower() in MISSING_VALUES:
                return math.nan
        title = f" ({self._titles[column]!r})" if self._titles else ""
        raise InputError(
            f"line {line}, column {column + 1}{title} has {repr(cell) if cell else 'nothing'} "
            "where a number is needed. Write a plain number or nan. To keep a column out of the "
            "model's input, give it the title id or label"
        )

    def _check_decimal_marks(self) -> None:
        """Refuse a mix of points and commas, and warn of a mark that could separate thousands."""
        if len(self._decimal_marks) > 1:
            both = " and ".join(self._decimal_marks.values())
            raise InputError(
                f"it has numbers with both points and commas, such as {both}. Save it without "
                "thousands separators"
            )
        for mark, cell in self._decimal_marks.items():
            if _could_be_thousands(cell) and (mark, self._delimiter) != (".", "\t"):
                log.warning(
                    "The %r in %s of %s is read as a decimal separator.", mark, cell, self._name
                )


def _is_mostly_numbers(cells: Cells) -> bool:
    # Forms such as 1,200.5 count, so that they are refused by a message that quotes them.
    return 2 * sum(bool(is_value(c) or _is_formatted_number(c)) for c in cells) >= len(cells)


def _split_vectors(cells: Cells) -> Cells:
    """Return a row with a cell for each number of the lists that a manifest has."""
    return CELL_SEPARATOR.join(cells).split(CELL_SEPARATOR)
