"""`read_table`: finding the delimiter, the header and the data rows of a text table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO, Generic, TypeVar

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.tables.cells import SPACES, WHOLE_LINE, Cells, Row, split_lines
from mxinspect.inputs.tables.encodings import open_text
from mxinspect.inputs.tables.headers import has_id_or_label_title
from mxinspect.notices import log

LINES_EXAMINED = 200

# The first wins a tie. Beside a tab, a semicolon or a pipe, a comma may be a decimal one.
_DELIMITERS = ("\t", ";", "|", ",", WHOLE_LINE, SPACES)


class Text:
    """The lines of a text file."""

    titles: Cells | None = None
    """The titles of the columns, if the file's format gives them."""
    unit = "line"
    """What a message calls a row."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = open_text(file)
        self.name, self.encoding = name, self._file.encoding
        self.head = list(islice(self.read_lines(), LINES_EXAMINED))

    def read_lines(self) -> Iterator[str]:
        self._file.seek(0)
        try:
            if "\0" in (first := self._file.readline()):  # as from find -print0
                yield from (first + self._file.read()).split("\0")
            else:
                yield from chain([first], self._file)
        except UnicodeError:
            raise InputError(
                f"{self.name} is cut off or is not valid {self.encoding} text"
            ) from None

    def read_rows(self, delimiter: str) -> Iterator[Row]:
        return split_lines(self.read_lines(), delimiter)

    def split_head(self, delimiter: str) -> list[Cells]:
        """Return the cells of the first few rows."""
        if any(line.count('"') % 2 for line in self.head):  # a quoted cell may span lines
            with suppress(InputError):
                return [cells for _, cells in islice(self.read_rows(delimiter), LINES_EXAMINED)]
        rows = []
        for line in self.head:
            with suppress(InputError):  # a stray quote is reported when the rows are read
                rows += [cells for _, cells in split_lines([line], delimiter)]
        return rows


class CellRules(ABC):
    """The rules that classify the rows of one kind of table, for one choice of delimiter."""

    score: int
    """How well the delimiter suits this kind of table. 0 means that it does not."""
    width: int
    """The usual number of cells in a row."""

    def __init__(self, text: Text, delimiter: str) -> None:
        self.name, self.unit, self.delimiter = text.name, text.unit, delimiter
        self._head = text.split_head(delimiter)

    @abstractmethod
    def is_data(self, cells: Cells) -> bool:
        """Return whether a row is certainly data."""

    @abstractmethod
    def is_header(self, cells: Cells) -> bool:
        """Return whether a row above the data certainly holds the titles of columns."""

    def is_comment(self, cells: Cells) -> bool:
        return cells[0].startswith("# ")

    def resembles_data(self, cells: Cells, data: list[Cells], is_below_header: bool) -> bool:
        """Return whether a row just above the certain `data` should count as data too."""
        return False


Rules = TypeVar("Rules", bound=CellRules)


@dataclass(frozen=True)
class Table(Generic[Rules]):
    rules: Rules
    header: Cells | None
    example: Cells
    """The first row that is certainly data."""
    rows: Iterator[Row]
    """All the data rows. They are read as they are taken."""


def read_table(text: Text, make_rules: Callable[[Text, str], Rules]) -> Table[Rules] | None:
    """Read a text as the kind of table that the rules describe, or return None if it is not one."""
    if text.titles is not None:
        return _read_records(text, make_rules(text, ",")) if text.head else None
    present = [each for each in _DELIMITERS if any(each in line for line in text.head)]
    rules = max((make_rules(text, each) for each in present), key=lambda rules: rules.score)
    if not rules.score:
        return None

    rows = text.read_rows(rules.delimiter)
    first_rows = list(islice(rows, LINES_EXAMINED))
    top = [cells for _, cells in first_rows]
    certain = next((index for index, cells in enumerate(top) if rules.is_data(cells)), None)
    if certain is None:
        return None
    start = _find_start_of_data(rules, top, certain)
    header = _choose_header(rules, top[:start])
    data = _skip_comments_and_headers(rules, header, chain(first_rows[start:], rows))
    return Table(rules, header, top[certain], data)


def _read_records(text: Text, rules: Rules) -> Table[Rules] | None:
    """Read a table whose format gives its header, so that every row is data."""
    example = next(filter(rules.is_data, text.split_head(rules.delimiter)), None)
    return Table(rules, text.titles, example, text.read_rows(rules.delimiter)) if example else None


def _find_start_of_data(rules: CellRules, top: list[Cells], certain: int) -> int:
    """Return the index of the first data row, by searching upwards from the first certain one."""
    start = certain
    first_header = next((index for index in range(certain) if rules.is_header(top[index])), certain)
    for index in reversed(range(certain)):
        if rules.is_comment(top[index]):
            continue
        if not rules.resembles_data(top[index], top[certain:], index > first_header):
            break
        start = index
    return start


def _choose_header(rules: CellRules, above: list[Cells]) -> Cells | None:
    """Return the header among the rows above the data, and warn that the others are skipped."""
    # A comment can be the header, as numpy.savetxt writes it, but only if its width is exact.
    wide = [
        cells
        for cells in reversed(above)
        if len(cells) == rules.width or (len(cells) > rules.width and not cells[0].startswith("# "))
    ]
    header = next(filter(has_id_or_label_title, wide), wide[0] if wide else None)
    skipped = [
        repr(next(filter(None, cells)))
        for cells in above
        if not (rules.is_comment(cells) or (cells is header and rules.is_header(cells)))
    ]
    if skipped:
        log.warning("Skipped the text above the data in %s: %s.", rules.name, abridge(skipped, 3))
    return header


def _skip_comments_and_headers(
    rules: CellRules, header: Cells | None, rows: Iterator[Row]
) -> Iterator[Row]:
    """Yield the rows that are neither comments nor the header again, as in files joined by cat."""
    comments = []
    for number, cells in rows:
        if cells == header:
            continue
        if rules.is_comment(cells):
            comments.append(str(number))
        else:
            yield number, cells
    if comments:
        lines = f"{'lines' if len(comments) > 1 else 'line'} {abridge(comments, 3)}"
        log.warning("Skipped the # comments in %s: %s.", rules.name, lines)
