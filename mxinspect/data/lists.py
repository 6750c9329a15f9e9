"""Lists of image files with their labels: `.txt`, im2rec's `.lst`, CSV and TSV."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from mxinspect.data.folders import Files, exists
from mxinspect.data.formats import has_image_suffix
from mxinspect.data.labels import Numbers, classify
from mxinspect.data.names import Names, storable
from mxinspect.data.tables import find_paths, is_number, read_lines, read_rows
from mxinspect.errors import InputError, abridge
from mxinspect.notices import log

_LINES_EXAMINED = 200
_NO_VALUE = frozenset({"", "-", "#n/a", "n/a", "na", "nan", "none", "null"})
_LABEL_TITLES = (r"labels?[ _-]?\d*", r"(class|category|target)([ _-]?(id|name|index))?|.*label")
_INDEX_TITLES = re.compile(r"|#|id|idx|index|no\.?|row|unnamed: 0")
_UNDECODED = re.compile("[\udc80-\udcff]")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}$")
_JOINT = "\x1f"


class PathList(Files):
    """One row per listed file. The paths are in whichever column names files."""

    def __init__(self, file: IO[bytes], name: str, base: Path) -> None:
        super().__init__(base, Names())
        self._name = name
        lines = read_lines(file)
        head = list(islice(lines, _LINES_EXAMINED))
        self._delimiter, self._column = find_paths(head, self._likeness)
        self._is_im2rec = name.lower().endswith(".lst")
        try:
            cells = self._read(read_rows(chain(head, lines), self._delimiter))
        except InputError as error:
            raise InputError(f"Cannot read the list {name}: {error}.") from None
        self._set_labels(cells)

    def check_reachable(self) -> None:
        """A list of which nothing exists has the wrong root, which is no fault of its images."""
        if not any(map(exists, self.samples(range(len(self))))):
            raise InputError(
                f"None of the files in {self._name} exists, such as {self.ids[0]!r} in "
                f"{self._base}. Pass --root with the folder that the paths are relative to."
            )

    def _likeness(self, cell: str) -> int:
        """A file that exists outweighs any number of cells that merely end like an image."""
        path = self._base / self._repaired(cell)
        is_file = exists(path) and path.is_file()
        return has_image_suffix(cell) + is_file * (_LINES_EXAMINED + 1)

    def _repaired(self, path: str) -> str:
        """Undo Windows' slashes and code page, unless a file really has that name."""
        if ("\\" in path or _UNDECODED.search(path)) and not exists(self._base / path):
            path = path.replace("\\", "/")
            return path if exists(self._base / path) else _from_windows(path)
        return path

    def _path_in(self, cells: list[str]) -> str:
        return cells[self._column] if self._column < len(cells) else ""

    def _is_comment(self, cells: list[str]) -> bool:
        if not cells[0].startswith("#") or exists(self._base / cells[0]):
            return False
        return cells[0].startswith("# ") or not has_image_suffix(cells[0])

    def _read(self, rows: Iterator[tuple[int, list[str]]]) -> Names:
        """Collect the paths, and return the label cells of each row, joined."""
        above: list[list[str]] = []
        for first in islice(rows, _LINES_EXAMINED):
            if self._likeness(self._path_in(first[1])) and not self._is_comment(first[1]):
                break
            above.append(first[1])
        else:
            raise InputError("it names no image files. If they have no extension, check --root")
        header = next((row for row in reversed(above) if len(row) >= len(first[1])), None)
        if titles := [row[0] for row in above if row is not header and not self._is_comment(row)]:
            log.warning("Skipped the top of %s: %s.", self._name, abridge(map(repr, titles), 3))
        columns = self._label_columns(header, first[1])

        labels = Names()
        for number, cells in chain([first], rows):
            if cells == header or self._is_comment(cells):
                continue
            path = self._path_in(cells)
            if not path or "\n" in path:
                raise InputError(f"line {number} has no path where the others do")
            self._names.append(self._repaired(path))
            if columns is None:
                del cells[self._column]
                labels.append(_JOINT.join(cells[self._is_im2rec :]))
            else:
                labels.append(_JOINT.join(cells[c] if c < len(cells) else "" for c in columns))
        return labels

    def _label_columns(self, header: list[str] | None, first: list[str]) -> list[int] | None:
        """None stands for all that a row has besides its path and, in an .lst, its index."""
        path_column = self._column % len(first)
        if path_column < len(first) - 1 or len(first) == 1:
            self._is_im2rec = False
        elif self._delimiter == "\t" and len(first) > 2 and not header:
            self._is_im2rec |= first[0].isdecimal()
        if header is None or self._is_im2rec:
            return None
        titles = {c: title.lower() for c, title in enumerate(header) if c != path_column}
        for rank, pattern in enumerate(_LABEL_TITLES):
            if columns := [c for c, title in titles.items() if re.fullmatch(pattern, title)]:
                return columns[:1] if rank else columns
        others = [c for c, title in titles.items() if not _INDEX_TITLES.fullmatch(title)]
        if len(others) > 1:
            log.warning("No column of %s is called label, so no labels are kept.", self._name)
        return others if len(others) == 1 else []

    def _set_labels(self, joined: Names) -> None:
        numbers = Numbers()
        try:
            for cells in joined:
                numbers.append(self._numbers(cells.split(_JOINT)) if cells else ())
        except ValueError as text:
            if any(_JOINT in cells for cells in joined):
                log.warning(
                    "%s has several columns of labels, and %s is not a number, so none is kept. "
                    "A header can name one column label.",
                    self._name,
                    text,
                )
            else:
                texts = (_from_windows(joined.exact(row)) for row in range(len(joined)))
                self.labels, self.classes = classify(map(storable, texts))
                self._warn_of_slips(self.classes or ())
            return
        self.labels = table = numbers.padded(np.float32 if self._is_im2rec else np.float64)
        if self._delimiter == ";" and (unclear := next(filter(_THOUSANDS.match, joined), None)):
            log.warning("The point in the label %s of %s is read as decimal.", unclear, self._name)
        if table is not None and not self._is_im2rec and (table == table.round()).all():
            self.labels = table.astype(np.int64)

    def _warn_of_slips(self, classes: Sequence[str]) -> None:
        """Labels are kept as they are written, which may not be how they were meant."""
        words = [name for name in classes if not is_number(name)]
        if 0 < 2 * len(words) <= len(classes):
            log.warning(
                "%r is not a number, so all labels of %s are taken as names.", words[0], self._name
            )
        seen: dict[str, str] = {}
        for name in classes:
            other = seen.setdefault(
                unicodedata.normalize("NFKC", name).casefold().rstrip("."), name
            )
            if other != name:
                log.warning("%r and %r in %s are two classes.", other, name, self._name)
                break

    def _numbers(self, cells: Sequence[str]) -> list[float]:
        numbers = []
        for cell in cells:
            # Spreadsheets that separate with semicolons write decimal commas.
            text = cell.replace(",", ".") if self._delimiter == ";" or self._is_im2rec else cell
            if text.lower() in _NO_VALUE:
                numbers.append(math.nan)
            elif is_number(text) and abs(float(text)) < 2**53:
                numbers.append(float(text))
            else:
                raise ValueError(repr(cell))
        return numbers


def _from_windows(text: str) -> str:
    if not _UNDECODED.search(text):
        return text
    return text.encode(errors="surrogateescape").decode("cp1252", "surrogateescape")
