"""Reading a text table, however an editor, a spreadsheet or a shell saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, TypeAlias

from mxinspect.errors import InputError
from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.tables.encodings import encoding_of

is_number = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?").fullmatch
WHOLE_LINE, SPACES = "", " "
LINES_EXAMINED = 200
NO_VALUE = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null"})

Row: TypeAlias = tuple[int, list[str]]
"""A line's number and its cells."""

_DELIMITERS = ("\t", ",", ";", "|", WHOLE_LINE, SPACES)
_BLANKS = " \t\r\n\xa0\u200b\ufeff\x1a"  # with the marks that end or begin a file on Windows


class Text:
    """A file's lines. A byte that is no character survives as it does in a file name."""

    def __init__(self, content: Path | bytes, name: str) -> None:
        self._content, self.name = content, name
        with self._open() as file:
            self.encoding = encoding_of(file.read())
        self.head = list(islice(self.lines(), LINES_EXAMINED))

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self.encoding, "surrogateescape") as text:
            try:
                if "\0" in (first := text.readline()):  # as from find -print0
                    yield from (first + text.read()).split("\0")
                else:
                    yield from chain([first], text)
            except UnicodeError:
                raise InputError(f"{self.name} is not whole {self.encoding} text") from None

    def _open(self) -> IO[bytes]:
        content = self._content
        return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def is_value(cell: str) -> bool:
    """Whether it is a number, or says that one is missing."""
    return bool(is_number(cell.replace(",", ".")) or (cell and cell.lower() in NO_VALUE))


def read_cells(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Each row that is not blank, less empty cells at its end."""
    tidied = (line.strip(_BLANKS.replace("\t", "")) + "\n" for line in lines)
    for number, row in _split(tidied, delimiter):
        cells = [_unquoted(cell.strip(_BLANKS)) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def find_paths(head: list[str], likeness: Callable[[str], int]) -> tuple[str, int]:
    """The delimiter and column that give the likeliest paths. Column -1 is the last of each row."""
    scores: Counter[tuple[str, int]] = Counter({(WHOLE_LINE, 0): 0})
    for delimiter in _DELIMITERS:
        if not any(delimiter in line for line in head):
            continue
        lasts = 0
        # Line by line, so that a stray quote is reported when the rows are read, not here.
        for line in head:
            try:
                for _, cells in read_cells([line], delimiter):
                    for column, cell in enumerate(cells):
                        scores[delimiter, column] += likeness(cell)
                    lasts += likeness(cells[-1])
            except InputError:
                continue
        scores[delimiter, -1] = lasts
    best = max(scores.values())
    tied = [key for key, score in scores.items() if score == best]
    return min(tied, key=lambda key: _DELIMITERS.index(key[0])) if best else (WHOLE_LINE, 0)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    if delimiter == WHOLE_LINE:
        yield from enumerate(([line] for line in lines), 1)
    elif delimiter == SPACES:
        yield from enumerate(map(_split_off_numbers, lines), 1)
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for row in reader:
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {start} has a stray quote ({error})") from None


def _split_off_numbers(line: str) -> list[str]:
    """Caffe's `a photo.jpg 7`. Paths may hold spaces, so only numbers and extensions end a cell."""
    words = re.split(r"(\s+)", line.strip())
    texts = [index for index in range(0, len(words), 2) if not is_number(words[index])]
    if not texts:
        return words[::2]
    first, last = texts[0], texts[-1]
    end = next((i for i in reversed(texts) if has_image_suffix(words[i].rstrip("\"'"))), last)
    spans = ("".join(words[first : end + 1]), "".join(words[end + 2 : last + 1]))
    return [*words[:first:2], *filter(None, spans), *words[last + 2 :: 2]]


def _unquoted(cell: str) -> str:
    """For the quotes that no CSV reader took off, as from Explorer's "Copy as path" or ls."""
    if len(cell) > 1 and cell[0] + cell[-1] in ('""', "''", "“”"):
        inner = cell[1:-1]
        if cell[0] not in inner.replace('""', ""):
            return inner.replace('""', '"')
    return cell
