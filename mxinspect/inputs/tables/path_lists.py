"""Lists of image files with their labels: `.txt`, im2rec's `.lst`, CSV and TSV."""

import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from mxinspect.errors import InputError, abridge
from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.names import Names
from mxinspect.inputs.sources.folders import ImageFiles, exists
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.encodings import WINDOWS
from mxinspect.inputs.tables.label_columns import JOINT, read_labels
from mxinspect.inputs.tables.text_table import (
    LINES_EXAMINED,
    Row,
    Text,
    find_paths,
    is_number,
    is_value,
    read_cells,
)
from mxinspect.notices import log

_is_sheet_error = re.compile(r"#(N/A|[A-Z]+(/0)?[!?])").fullmatch
_is_pathlike = re.compile(r"\S+|[^\s/]*/.*").fullmatch
_INSIGHTFACE_WIDTHS = (3, 7, 17)  # aligned, path, label; then a box; then five landmarks


class NoPaths(InputError):
    """The text is no list, though it may be something else."""


class PathList(ImageFiles):
    """One row per listed file. The paths are in whichever column names files."""

    def __init__(self, text: Text, base: Path) -> None:
        super().__init__(base, Names())
        self._name, self._encoding = text.name, text.encoding
        self._delimiter, self._column = find_paths(text.head, self._likeness)
        self._is_im2rec = text.name.lower().endswith(".lst")
        self._width = 0
        try:
            cells = self._read(read_cells(text.lines(), self._delimiter))
        except InputError as error:
            raise type(error)(f"Cannot read the list {text.name}: {error}.") from None
        self.labels, self.classes = read_labels(cells, text.name, self._delimiter, self._is_im2rec)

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
        return has_image_suffix(cell) + is_file * (LINES_EXAMINED + 1)

    def _repaired(self, path: str) -> str:
        """Undo Windows' slashes, unless a file really has that name, or the very bytes listed."""
        if not path.isascii() and self._encoding in WINDOWS:
            listed = os.fsdecode(path.encode(self._encoding, "surrogateescape"))
            path = listed if exists(self._base / listed) else path
        return path.replace("\\", "/") if "\\" in path and not exists(self._base / path) else path

    def _path_in(self, cells: list[str]) -> str:
        return cells[self._column] if self._column < len(cells) else ""

    def _is_comment(self, cells: list[str]) -> bool:
        """`#N/A`, `#1.png` and `#ff0000,a.png` are data."""
        first, path = cells[0], self._path_in(cells)
        if not first.startswith("#") or _is_sheet_error(first) or exists(self._base / first):
            return False
        if first.startswith("# ") or (self._is_im2rec and path != first):
            return True
        return not (self._likeness(path) or (len(cells) == self._width and path != first))

    def _read(self, rows: Iterator[Row]) -> Names:
        """Collect the paths, and return the label cells of each row, joined."""
        top = list(islice(rows, LINES_EXAMINED))
        header, start, usual = self._find_start([cells for _, cells in top])
        self._width = len(usual)
        self._choose_column(header, usual)
        columns = self._label_columns(header, usual)

        labels, comments = Names(), []
        for number, cells in chain(top[start:], rows):
            if cells == header:
                continue
            if self._is_comment(cells):
                comments.append(str(number))
                continue
            path = self._path_in(cells)
            if not path or "\n" in path:
                raise InputError(f"line {number} has no path where the others do")
            self._names.append(self._repaired(path))
            if columns is None:
                del cells[self._column]
                labels.append(JOINT.join(cells[self._is_im2rec :]))
            else:
                labels.append(JOINT.join(cells[c] if c < len(cells) else "" for c in columns))
        if comments:
            log.warning("Skipped the # comments in %s: line %s.", self._name, abridge(comments, 3))
        return labels

    def _find_start(self, top: list[list[str]]) -> tuple[list[str] | None, int, list[str]]:
        """The header, the place of the first entry, and an entry that surely is one."""
        sure = (c for c in top if self._likeness(self._path_in(c)) and not self._is_comment(c))
        if (usual := next(sure, None)) is None:
            raise NoPaths("it names no image files. If they have no extension, check --root")
        first = start = top.index(usual)
        titled = next((p for p in range(first) if self._is_header(top[p], usual)), first)
        for place in reversed(range(first)):
            if self._is_comment(top[place]):
                continue
            if not self._is_entry(top[place], usual, top[first:], is_below_header=place > titled):
                break
            start = place

        above = top[:start]
        header = next((row for row in reversed(above) if len(row) >= len(usual)), None)
        is_sure = header is not None and self._is_header(header, usual)
        skipped = [r[0] for r in above if not (self._is_comment(r) or (r is header and is_sure))]
        if skipped:
            log.warning("Skipped the top of %s: %s.", self._name, abridge(map(repr, skipped), 3))
        return header, start, list(usual)

    def _is_header(self, cells: list[str], usual: list[str]) -> bool:
        if len(cells) < len(usual) or self._is_comment(cells):
            return False
        path = self._path_in(cells)
        others = {c: cell for c, cell in enumerate(cells) if cell != path}
        is_titled = headers.names_paths(path) or headers.label_columns(others)
        is_data = any(map(is_number, others.values()))
        return headers.is_numbering(cells) or bool(is_titled and not is_data)

    def _is_entry(
        self, cells: list[str], usual: list[str], later: list[list[str]], is_below_header: bool
    ) -> bool:
        """For a row above the first that names an image: its file may just be missing."""
        path = self._path_in(cells)
        if not path or path.startswith("sep=") or self._is_header(cells, usual):
            return False
        others = [(c, cell) for c, cell in enumerate(cells[: len(usual)]) if cell != path]
        if any(is_number(usual[c]) and not is_value(cell) for c, cell in others):
            return False
        if is_below_header or _is_sheet_error(path):
            return True
        if len(cells) != len(usual) or headers.names_paths(path):
            return False
        if not others:  # a title, or the number of lines that follow
            return not (path.isdecimal() and has_image_suffix(usual[0])) and bool(
                _is_pathlike(path)
            )
        recurs = any(is_number(x) or any(r[c : c + 1] == [x] for r in later) for c, x in others)
        return bool(_is_pathlike(path) and (recurs or re.search(r"[\d/\\]", path)))

    def _choose_column(self, header: list[str] | None, usual: list[str]) -> None:
        """Where several columns name files, as in `mask,image`, their titles decide."""
        columns = [c for c, cell in enumerate(usual) if self._likeness(cell)]
        if len(columns) < 2:
            return
        found = self._column % len(usual)
        ranks = {c: headers.image_rank(header[c]) if header else 0 for c in columns}
        if (best := max(columns, key=lambda c: (ranks[c], c == found))) != found:
            self._column = best
        if list(ranks.values()).count(ranks[best]) > 1:
            log.warning(
                "%d columns of %s name files; column %d is read. To choose, title just one image.",
                len(columns),
                self._name,
                best + 1,
            )

    def _label_columns(self, header: list[str] | None, first: list[str]) -> list[int] | None:
        """None stands for all that a row has besides its path and, in an .lst, its index."""
        path_column = self._column % len(first)
        is_flagged = path_column == 1 and first[0] in ("0", "1") and not header
        if self._is_im2rec and is_flagged and len(first) in _INSIGHTFACE_WIDTHS:
            self._is_im2rec = False
            return [2]
        if path_column < len(first) - 1 or len(first) == 1:
            self._is_im2rec = False
        elif self._delimiter == "\t" and len(first) > 2 and not header:
            self._is_im2rec |= first[0].isdecimal()
        if header is None or self._is_im2rec:
            return None
        titles = {c: title for c, title in enumerate(header) if c != path_column}
        if columns := headers.label_columns(titles):
            return columns
        others = [c for c, title in titles.items() if not headers.is_index(title)]
        if len(others) > 1:
            log.warning("No column of %s is called label, so no labels are kept.", self._name)
        return others if len(others) == 1 else []
