"""Splitting lines into cells, however an editor, a spreadsheet or a shell wrote them."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from mxinspect.errors import InputError
from mxinspect.inputs.file_names import has_image_suffix

Cells: TypeAlias = list[str]
Row: TypeAlias = tuple[int, Cells]
"""A line's number and its cells."""

WHOLE_LINE, SPACES = "", " "  # two delimiters that the csv module does not have
CELL_SEPARATOR = "\x1f"
"""Joins the labels of a row, and the items of a list that JSON or Parquet has in one cell."""
MISSING_VALUES = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null"})

_BLANKS = " \t\r\n\xa0\u200b\ufeff\x1a"  # with the marks that begin or end a file on Windows

is_number = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?").fullmatch


def is_value(cell: str) -> bool:
    """Return whether a cell holds a number, or a word for a missing number such as `nan`."""
    return bool(is_number(cell.replace(",", ".")) or (cell and cell.lower() in MISSING_VALUES))


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield each row that is not blank, without the empty cells at its end."""
    blanks_but_tab = _BLANKS.replace("\t", "")
    stripped = (line.strip(blanks_but_tab) + "\n" for line in lines)
    rows: Iterable[Row]
    if delimiter == WHOLE_LINE:
        rows = enumerate(([line] for line in stripped), 1)
    elif delimiter == SPACES:
        rows = enumerate(map(_split_at_spaces, stripped), 1)
    else:
        rows = _parse_csv(stripped, delimiter)
    for number, row in rows:
        cells = [_strip_quotes(cell.strip(_BLANKS)) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _parse_csv(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {start} has a stray quote ({error})") from None


def _split_at_spaces(line: str) -> Cells:
    """Split a line such as Caffe's `a photo.jpg 7` into its path and its labels.

    A path may hold spaces, so only a number or an image's extension ends a cell.
    """
    words = re.split(r"(\s+)", line.strip())  # the spaces are at the odd indices
    texts = [index for index in range(0, len(words), 2) if not is_number(words[index])]
    if not texts:
        return words[::2]
    end = next((i for i in reversed(texts) if has_image_suffix(words[i].rstrip("\"'"))), texts[-1])
    first, last = texts[0], max(i for i in texts if i <= end or words[i].lower() != "nan")
    path, label = "".join(words[first : end + 1]), "".join(words[end + 2 : last + 1])
    return [*words[:first:2], *filter(None, [path, label]), *words[last + 2 :: 2]]


def _strip_quotes(cell: str) -> str:
    """Remove the quotes that the CSV reader leaves, as from Explorer's "Copy as path" or ls."""
    if len(cell) > 1 and cell[0] + cell[-1] in ('""', "''", "“”"):
        inner = cell[1:-1]
        if cell[0] not in inner.replace('""', ""):
            return inner.replace('""', '"')
    return cell
