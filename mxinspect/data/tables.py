"""Reading a text table of paths, however an editor, a spreadsheet or a shell saved it."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from mxinspect.errors import InputError

is_number = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?").fullmatch
WHOLE_LINE, SPACES = "", " "

_DELIMITERS = ("\t", ",", ";", "|", WHOLE_LINE, SPACES)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BLANKS = " \t\r\n\xa0\u200b\ufeff\x1a"  # with the marks that end or begin a file on Windows


def read_lines(file: IO[bytes]) -> Iterator[str]:
    """Bytes that are not UTF-8 survive as surrogates, as they do in file names."""
    head = file.read(256)
    file.seek(0)
    encoding = next((e for mark, e in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if not encoding and high_bytes.count(0) > len(head) / 4:
            encoding = name
    errors = "replace" if encoding else "surrogateescape"
    with io.TextIOWrapper(file, encoding or "utf-8-sig", errors) as text:
        if encoding or b"\0" not in head or b"\n" in head:
            yield from text
        else:  # as from find -print0
            yield from text.read().split("\0")


def read_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank, less empty cells at its end."""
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
                for _, cells in read_rows([line], delimiter):
                    for column, cell in enumerate(cells):
                        scores[delimiter, column] += likeness(cell)
                    lasts += likeness(cells[-1])
            except InputError:
                continue
        scores[delimiter, -1] = lasts
    best = max(scores.values())
    tied = [key for key, score in scores.items() if score == best]
    return min(tied, key=lambda key: _DELIMITERS.index(key[0])) if best else (WHOLE_LINE, 0)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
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
    """Caffe's `a photo.jpg 7`: only numbers are cells of their own, as paths may hold spaces."""
    words = re.split(r"(\s+)", line.strip())
    texts = [index for index in range(0, len(words), 2) if not is_number(words[index])]
    if not texts:
        return words[::2]
    first, last = texts[0], texts[-1]
    return [*words[:first:2], "".join(words[first : last + 1]), *words[last + 2 :: 2]]


def _unquoted(cell: str) -> str:
    """For the quotes that no CSV reader took off, as from Explorer's "Copy as path" or ls."""
    if len(cell) > 1 and cell[0] + cell[-1] in ('""', "''", "“”"):
        inner = cell[1:-1]
        if cell[0] not in inner.replace('""', ""):
            return inner.replace('""', '"')
    return cell
