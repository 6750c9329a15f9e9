"""Lists of image files with their labels: `.txt`, im2rec's `.lst`, CSV, JSON and Parquet."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.landmarks import LandmarkUse
from mxinspect.inputs.names import Names
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import ImageFiles, exists
from mxinspect.inputs.sources.listed_faces import ListedFaces
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import find_local_copies, is_address
from mxinspect.inputs.tables.cells import CELL_SEPARATOR, Cells, Row, is_number, is_value
from mxinspect.inputs.tables.label_columns import parse_labels
from mxinspect.inputs.tables.landmark_columns import LandmarkColumns, find_landmark_columns
from mxinspect.inputs.tables.text_table import LINES_EXAMINED, CellRules, Table, Text
from mxinspect.notices import log

_is_spreadsheet_error = re.compile(r"#(N/A|[A-Z]+(/0)?[!?])").fullmatch
_could_be_path = re.compile(r"\S+|[^\s/]*/.*").fullmatch
_INSIGHTFACE_WIDTHS = (3, 7, 17)  # aligned, path, label; then a box; then five landmarks


class PathRules(CellRules):
    """The rules for a list of images: a row is data if its path column names an image."""

    def __init__(self, text: Text, delimiter: str, base: Path) -> None:
        super().__init__(text, delimiter)
        self.base = base.absolute()
        scores: Counter[int] = Counter()
        for cells in self._head:
            for column, cell in enumerate(cells):
                scores[column] += self.score_path(cell)
        # The path comes last in an .lst, whose rows can have different numbers of labels.
        scores[-1] = sum(self.score_path(cells[-1]) for cells in self._head)
        self.column, self.score = scores.most_common(1)[0]
        named = (cells for cells in self._head if self.score_path(self.get_path(cells)))
        self.width = len(next((cells for cells in named if not cells[0].startswith("# ")), ()))

    def score_path(self, cell: str) -> int:
        """Return how likely a cell is to name an image, or 0 if nothing suggests it.

        One file that exists outweighs any number of cells that only end like an image.
        """
        path = self.base / self.fix_slashes(cell)
        if exists(path) and path.is_file():
            return LINES_EXAMINED + 1 + has_image_suffix(cell)
        return has_image_suffix(cell) or bool(is_address(cell))

    def list_first_rows(self) -> list[Cells]:
        return list(filter(self.is_data, self._head))

    def fix_slashes(self, path: str) -> str:
        """Replace Windows' backslashes by slashes, unless a file really has that name."""
        return path.replace("\\", "/") if "\\" in path and not exists(self.base / path) else path

    def get_path(self, cells: Cells) -> str:
        return cells[self.column] if self.column < len(cells) else ""

    def is_data(self, cells: Cells) -> bool:
        return self.score_path(self.get_path(cells)) > 0 and not self.is_comment(cells)

    def is_header(self, cells: Cells) -> bool:
        if len(cells) < self.width or self.is_comment(cells):
            return False
        path = self.get_path(cells)
        others = {column: cell for column, cell in enumerate(cells) if cell != path}
        has_titles = headers.is_path_title(path) or bool(headers.find_label_columns(others))
        has_numbers = any(map(is_number, others.values()))
        return headers.is_column_numbering(cells) or (has_titles and not has_numbers)

    def is_comment(self, cells: Cells) -> bool:
        first = cells[0]
        # `#N/A`, `#1.png` and `#ff0000,a.png` are data.
        if not first.startswith("#") or _is_spreadsheet_error(first) or exists(self.base / first):
            return False
        path = self.get_path(cells)
        if first.startswith("# ") or (_is_lst(self.name) and path != first):
            return True
        return not (self.score_path(path) or (len(cells) == self.width and path != first))

    def resembles_data(self, cells: Cells, data: list[Cells], is_below_header: bool) -> bool:
        """Return whether a row above the data lists a missing file that has no extension."""
        path, example = self.get_path(cells), data[0]
        if not path or path.startswith("sep=") or self.is_header(cells):
            return False
        others = {c: cell for c, cell in enumerate(cells[: len(example)]) if cell != path}
        if any(is_number(example[c]) and not is_value(cell) for c, cell in others.items()):
            return False
        if is_below_header or _is_spreadsheet_error(path):
            return True
        if len(cells) != len(example) or headers.is_path_title(path) or not _could_be_path(path):
            return False
        if not others:  # some lists begin with the number of their lines
            return not (path.isdecimal() and has_image_suffix(example[0]))
        has_usual_label = any(
            is_number(cell) or any(row[c : c + 1] == [cell] for row in data)
            for c, cell in others.items()
        )
        return has_usual_label or re.search(r"[\d/\\]", path) is not None


class PathList(ImageFiles):
    """One input for each file that a table lists. Its id is its path or address as listed."""

    def __init__(self, table: Table[PathRules], landmarks: LandmarkColumns | None) -> None:
        rules, is_im2rec = table.rules, _is_im2rec_list(table)
        columns = None if is_im2rec else _choose_label_columns(table, landmarks)
        ids, labels = Names(), Names()
        for number, cells in table.rows:
            path = rules.get_path(cells)
            if not path or "\n" in path:
                raise InputError(f"{rules.unit} {number} has no path where the others do")
            if CELL_SEPARATOR in path:
                raise InputError(f"{rules.unit} {number} has a list of paths, where one belongs")
            ids.append(rules.fix_slashes(path))
            if columns is None:
                label_cells = _drop_other_cells(cells, rules.column, is_im2rec, landmarks)
            else:
                label_cells = [cells[c] if c < len(cells) else "" for c in columns]
            labels.append(CELL_SEPARATOR.join(label_cells))
        super().__init__(rules.base, find_local_copies(ids, rules.base))
        self.ids = ids
        self.labels, self.classes = parse_labels(labels, rules.name, rules.delimiter, is_im2rec)


def read_path_list(
    table: Table[PathRules], choose_use: Callable[[], LandmarkUse] = LandmarkUse
) -> Source:
    """Return the images that a table lists, with their landmarks if the run aligns on those."""
    rules = table.rules
    rules.column = _choose_path_column(table)
    found = _find_landmarks(table)
    use = choose_use() if found else LandmarkUse()
    if not found or not use.aligns:
        if use.why_not:
            log.warning("The landmarks in %s are not used, as %s.", rules.name, use.why_not)
        return PathList(table, None)

    points, crops, has_flag = array("f"), set[int](), _has_aligned_flag(table)

    def take_landmarks() -> Iterator[Row]:
        for position, (number, cells) in enumerate(table.rows):
            points.extend(found.read(cells))
            if has_flag and cells[0] == "1":
                crops.add(position)
            yield number, cells

    images = PathList(replace(table, rows=take_landmarks()), found)
    if len(crops) == len(images):
        return images
    override = "--crop none feeds the whole images instead"
    log.warning("Aligning each face on its five landmarks in %s; %s.", rules.name, override)
    return ListedFaces(images, np.frombuffer(points, np.float32).reshape(-1, 5, 2), crops)


def _find_landmarks(table: Table[PathRules]) -> LandmarkColumns | None:
    """Look for landmarks in all the columns but those of the path and of titled labels."""
    rules, titles = table.rules, dict(enumerate(table.header or ()))
    rows = rules.list_first_rows() or [table.example]
    taken = {rules.column % len(table.example), *headers.find_label_columns(titles)}
    free = {c: titles.get(c, "") for c in range(max(map(len, rows))) if c not in taken}
    return find_landmark_columns(rows, free)


def _drop_other_cells(
    cells: Cells, path_column: int, has_index: bool, landmarks: LandmarkColumns | None
) -> Cells:
    """Return the labels of a row without a header: all but its path, index and landmarks."""
    others = {
        path_column % len(cells),
        *([0] if has_index else []),
        *(landmarks.used if landmarks else ()),
    }
    return [cell for column, cell in enumerate(cells) if column not in others]


def _choose_path_column(table: Table[PathRules]) -> int:
    """Return the column of images. If several name files, as in `mask,image`, titles decide."""
    rules, header = table.rules, table.header
    columns = [column for column, cell in enumerate(table.example) if rules.score_path(cell)]
    if len(columns) < 2:
        return rules.column
    found = rules.column % len(table.example)
    titles = dict(enumerate(header or ()))
    ranks: dict[int, float] = {
        column: headers.rank_image_title(titles.get(column, "")) for column in columns
    }
    # A table may give each image's address beside its local path, and then the path is read.
    ranks |= {c: 0.5 for c in columns if ranks[c] and "://" in table.example[c]}
    best = max(columns, key=lambda column: (ranks[column], column == found))
    if list(ranks.values()).count(ranks[best]) > 1:
        log.warning(
            "%d columns of %s name files; column %d is read. To choose, title just one image.",
            len(columns),
            rules.name,
            best + 1,
        )
    return rules.column if best == found else best


def _is_lst(name: str) -> bool:
    return name.lower().endswith(".lst")


def _is_im2rec_list(table: Table[PathRules]) -> bool:
    """Return whether each row holds an index, then any labels, then the path."""
    rules, cells = table.rules, table.example
    if len(cells) == 1 or rules.column not in (-1, len(cells) - 1):
        return False
    has_index = len(cells) > 2 and cells[0].isdecimal() and not table.header
    return _is_lst(rules.name) or (rules.delimiter == "\t" and has_index)


def _has_aligned_flag(table: Table[PathRules]) -> bool:
    """Return whether this is insightface's .lst, whose rows start with 1 for an aligned image."""
    rules, cells = table.rules, table.example
    has_flag = _is_lst(rules.name) and rules.column % len(cells) == 1 and cells[0] in ("0", "1")
    return has_flag and table.header is None and len(cells) in _INSIGHTFACE_WIDTHS


def _choose_label_columns(
    table: Table[PathRules], landmarks: LandmarkColumns | None
) -> list[int] | None:
    """Return the columns that hold labels, or None for all that a row has besides its path."""
    rules, cells = table.rules, table.example
    if table.header is None:
        return [2] if _has_aligned_flag(table) else None
    taken = {rules.column % len(cells), *(landmarks.used if landmarks else ())}
    titles = {column: title for column, title in enumerate(table.header) if column not in taken}
    if columns := headers.find_label_columns(titles):
        return columns
    others = [column for column, title in titles.items() if not headers.is_id_title(title)]
    if len(others) > 1:
        log.warning("No column of %s is called label, so no labels are kept.", rules.name)
    return others if len(others) == 1 else []
