"""Lists of image files with their labels: `.txt`, im2rec's `.lst`, CSV, JSON and Parquet."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.landmarks import LandmarkUse
from mxinspect.inputs.names import Names
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.sources.listed_faces import ListedFaces
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import find_local_copies
from mxinspect.inputs.tables.cells import CELL_SEPARATOR, Cells, Row
from mxinspect.inputs.tables.label_columns import parse_labels
from mxinspect.inputs.tables.landmark_columns import (
    LandmarkColumns,
    find_landmark_columns,
    suggests_landmarks,
)
from mxinspect.inputs.tables.path_rules import PathRules, fix_slashes
from mxinspect.inputs.tables.text_table import Table
from mxinspect.notices import log
from mxinspect.spelling import has_option, option

_INSIGHTFACE_WIDTHS = (3, 7, 17)  # aligned, path, label; then a box; then five landmarks


class PathList(ImageFiles):
    """One input for each file that a table lists. Its id is its path or address as listed."""

    def __init__(self, table: Table[PathRules], landmarks: LandmarkColumns | None) -> None:
        rules, is_im2rec = table.rules, _is_im2rec_list(table)
        columns = None if is_im2rec else _choose_label_columns(table, landmarks)
        ids, labels = Names(), Names()
        for number, cells in table.rows:
            path = rules.get_path(cells)
            if not path or "\n" in path:
                raise InputError(f"{rules.unit} {number} has no path in the column of paths")
            if CELL_SEPARATOR in path:
                raise InputError(f"{rules.unit} {number} has a list of paths instead of one path")
            ids.append(fix_slashes(path, rules.base))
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
    if not (found := _choose_landmark_columns(table, choose_use)):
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
    hint = ""
    if has_option("--crop"):
        hint = f" To feed the whole images instead, pass {option('--crop', 'none')}."
    log.warning("Aligning each face on its five landmarks in %s.%s", rules.name, hint)
    return ListedFaces(images, np.frombuffer(points, np.float32).reshape(-1, 5, 2), crops)


def _choose_landmark_columns(
    table: Table[PathRules], choose_use: Callable[[], LandmarkUse]
) -> LandmarkColumns | None:
    """Return the landmark columns if the run aligns on them, and warn if it ignores them."""
    rules, titles = table.rules, dict(enumerate(table.header or ()))
    rows = rules.list_first_rows() or [table.example]
    taken = {rules.column % len(table.example), *headers.find_label_columns(titles)}
    width = max(len(titles), *map(len, rows))
    free = {column: titles.get(column, "") for column in range(width) if column not in taken}
    if found := find_landmark_columns(rows, free):
        use = choose_use()
        if use.why_not:
            log.warning("The landmarks in %s are not used, because %s.", rules.name, use.why_not)
        return found if use.aligns else None
    if suggests_landmarks(rows, free) and choose_use().aligns:
        other = f", or pass a detector with {option('--faces')}" if has_option("--faces") else ""
        log.warning(
            "The faces in %s are not aligned. The file seems to list landmarks, but its first "
            "rows have no five points that form a face. Unless the images are aligned crops "
            "already, list x and y for just the eyes, the nose and the corners of the mouth%s.",
            rules.name,
            other,
        )
    return None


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
            "%d columns of %s name files, and column %d is read. To choose another, give only "
            "that column the title image.",
            len(columns),
            rules.name,
            best + 1,
        )
    return rules.column if best == found else best


def _is_im2rec_list(table: Table[PathRules]) -> bool:
    """Return whether each row holds an index, then any labels, then the path."""
    rules, cells = table.rules, table.example
    if len(cells) == 1 or rules.column not in (-1, len(cells) - 1):
        return False
    has_index = len(cells) > 2 and cells[0].isdecimal() and not table.header
    return rules.is_lst or (rules.delimiter == "\t" and has_index)


def _has_aligned_flag(table: Table[PathRules]) -> bool:
    """Return whether this is insightface's .lst, whose rows start with 1 for an aligned image."""
    rules, cells = table.rules, table.example
    has_flag = rules.is_lst and rules.column % len(cells) == 1 and cells[0] in ("0", "1")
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
