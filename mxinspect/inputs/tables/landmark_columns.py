"""Finding the columns of a list that hold a face's five landmarks, by their geometry."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.inputs.landmarks import measure_face_fit
from mxinspect.inputs.tables.cells import Cells, is_number
from mxinspect.types import Array

_NUMBERS = 10
_MISSING = [math.nan] * _NUMBERS
_WIDTHS = (10, 5, 2, 1)  # a column for each number, point or axis, or one for them all
# Five random points fit the template to 0.7 once in 37 times, and to 0.85 once in 300.
# No ten labels of 0 and 1 reach 0.85.
_LIKELY_FIT, _CLEAR_FIT = 0.7, 0.85
_MANY_ROWS = 5
_COLUMNS_EXAMINED = 64  # so that a list of a thousand labels opens quickly
# A list seems meant to have landmarks if its first rows typically have so many numbers above 1.
_FEWEST_COORDINATES, _ROWS_COUNTED = 8, 20

_PARTS = ("eye", "nose", "mouth")
# A cell may be printed by Python, as in `{'nose': (np.float32(1.5), nan), ...`. A date or a time
# counts as one number.
_find_numbers = re.compile(
    r"(?<![\w.])(?<!\d[-:/])[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan|NaN|None)(?!\w)"
).findall
_is_landmark_title = re.compile(r"landmarks|key_?points|kps", re.IGNORECASE).search
_is_right = re.compile(r"right|(?<![a-z])r(?![a-z])|^r(eye|mouth)").search
_is_numbered_coordinate = re.compile(r"\D*([xy][\W_]?\d|\d[\W_]?[xy])").fullmatch


@dataclass(frozen=True)
class LandmarkColumns:
    """Where the rows of a list have their landmarks."""

    columns: Sequence[int]
    has_x_first: bool
    """Whether all the x come before all the y. Otherwise each x is followed by its y."""
    width: int
    """The usual number of cells in a row."""
    used: Sequence[int] = ()
    """All the columns that describe the face, with its box and score. They hold no labels."""

    def read(self, cells: Cells) -> list[float]:
        """Return a row's x1, y1, ..., x5, y5, with NaN for what it lacks."""
        numbers = _read_numbers(cells, self.columns, _NUMBERS)
        if self.has_x_first:
            numbers[::2], numbers[1::2] = numbers[:5], numbers[5:]
        # In a row that is shorter or longer than the others, the numbers may have shifted.
        if len(cells) != self.width and measure_face_fit(np.reshape(numbers, (5, 2))) < _CLEAR_FIT:
            return _MISSING
        return numbers


def find_landmark_columns(
    rows: Sequence[Cells], titles: Mapping[int, str]
) -> LandmarkColumns | None:
    """Return the columns in which these rows have the landmarks of faces, if there are any.

    `titles` has the columns that may hold them, each with its title or an empty string.
    """
    widths = list(map(len, rows))
    width = max(set(widths), key=widths.count)
    found = (
        LandmarkColumns(columns, has_x_first, width)
        for columns in _list_candidates(titles)
        for has_x_first in (False, True)
    )
    fits = {each: _measure_columns(each, rows) for each in found}
    best = max(fits, key=fits.__getitem__, default=None)
    if best is None or not fits[best]:
        return None
    box = _find_box(best, rows, titles.keys() - best.columns)
    following = {max(columns) + 1 for columns in (best.columns, box) if columns}
    scores = [column for column in following & titles.keys() if _holds_scores(rows, column)]
    return replace(best, used=(*best.columns, *box, *scores))


def suggests_landmarks(rows: Sequence[Cells], titles: Mapping[int, str]) -> bool:
    """Return whether these columns are titled as landmarks, or hold many coordinates."""
    texts = (" ".join(cells[c] for c in titles if c < len(cells)) for cells in rows[:_ROWS_COUNTED])
    counts = [sum(_parse_coordinate(x) > 1 for x in _find_numbers(text)) for text in texts]
    has_title = any(map(_is_landmark_title, titles.values()))
    return has_title or float(np.median(counts)) >= _FEWEST_COORDINATES


def _list_candidates(titles: Mapping[int, str]) -> Iterator[tuple[int, ...]]:
    """Yield the columns that the titles suggest, and then every run of adjacent columns."""
    lower = {column: title.lower() for column, title in titles.items()}
    numbered = [column for column, title in lower.items() if _is_numbered_coordinate(title)]
    if len(numbered) == _NUMBERS:
        yield tuple(sorted(numbered, key=lower.__getitem__))
    named = [column for column, title in lower.items() if any(x in title for x in _PARTS)]
    if len(named) in _WIDTHS:
        for is_mirrored in (False, True):  # "left" may be the picture's or the person's
            ranks = {column: _rank_title(lower[column], is_mirrored) for column in named}
            yield tuple(sorted(named, key=ranks.__getitem__))
    yield from _list_adjacent_columns(titles, _WIDTHS)


def _list_adjacent_columns(
    columns: Collection[int], widths: Sequence[int]
) -> Iterator[tuple[int, ...]]:
    for start in sorted(columns)[:_COLUMNS_EXAMINED]:
        for width in widths:
            if all(column in columns for column in range(start, start + width)):
                yield tuple(range(start, start + width))


def _rank_title(title: str, is_mirrored: bool) -> tuple[int, bool, str]:
    """Return a key that sorts titles such as `lefteye_x` into the order of the template."""
    part = next(index for index, name in enumerate(_PARTS) if name in title)
    return part, bool(_is_right(title)) != is_mirrored, title


def _measure_columns(found: LandmarkColumns, rows: Sequence[Cells]) -> float:
    """Return how well the typical row fits a face in these columns, or 0 if it could be chance."""
    distinct = {tuple(found.read(cells)) for cells in rows}
    points = np.reshape(list(distinct), (-1, 5, 2))
    # Mirrored points are landmarks too, so that they fail instead of passing for labels.
    return _measure_typical_fit(points) or _measure_typical_fit(points[..., ::-1]) / 2


def _measure_typical_fit(points: Array) -> float:
    fits = measure_face_fit(points)
    fits = fits[np.isfinite(fits)]
    typical = float(np.median(fits)) if len(fits) else 0
    return typical if typical >= (_LIKELY_FIT if len(fits) >= _MANY_ROWS else _CLEAR_FIT) else 0


def _find_box(found: LandmarkColumns, rows: Sequence[Cells], free: set[int]) -> Sequence[int]:
    """Return the columns of a box around the landmarks: two corners, or one and the size."""
    points = np.reshape([found.read(cells) for cells in rows], (-1, 5, 2))
    errors: dict[Sequence[int], float] = {}
    for columns in _list_adjacent_columns(free, (4, 1)):
        boxes = np.array([_read_numbers(cells, columns, 4) for cells in rows])
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        errors[columns] = min(_measure_box_error(x, points) for x in (boxes, corners))
    best = min(errors, key=errors.__getitem__, default=())
    return best if best and errors[best] < 1 else ()


def _measure_box_error(boxes: Array, points: Array) -> float:
    """Return how far the typical box is from where a face's would be, in spans of its landmarks."""
    with np.errstate(all="ignore"):
        centres, spans = points.mean(axis=1), np.ptp(points, axis=1).max(axis=1, keepdims=True)
        errors = (abs(boxes - np.hstack([centres - spans, centres + spans])) / spans).max(axis=1)
    errors = errors[np.isfinite(errors)]
    return float(np.median(errors)) if len(errors) else math.inf


def _read_numbers(cells: Cells, columns: Sequence[int], count: int) -> list[float]:
    """Return `count` numbers, of which each column holds an equal share, or else as many NaN.

    If one cell holds them all, a score may follow them.
    """
    share = count // len(columns)
    allowed = (count, count + 1) if len(columns) == 1 else (share,)
    numbers: list[float] = []
    for column in columns:
        cell = cells[column] if column < len(cells) else ""
        words = [cell] if share == 1 else _find_numbers(cell)
        if len(words) not in allowed:
            return [math.nan] * count
        numbers += map(_parse_coordinate, words[:share])
    return numbers


def _parse_coordinate(word: str) -> float:
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return math.nan


def _holds_scores(rows: Sequence[Cells], column: int) -> bool:
    """Return whether a column has fractions, or only 1.0, and so holds no class numbers."""
    texts = (cells[column].replace(",", ".") for cells in rows if column < len(cells))
    numbers = {float(text) for text in texts if "." in text and is_number(text)}
    return numbers == {1} or any(number % 1 for number in numbers)
