"""Finding the columns of a list that hold a face's five landmarks, by their geometry."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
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

_PARTS = ("eye", "nose", "mouth")
_find_words = re.compile(r"[^\s,;\[\]()]+").findall  # CELL_SEPARATOR counts as a space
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
    score: int | None = None
    """The column of a detector's score."""

    @property
    def used(self) -> Sequence[int]:
        """All the columns that describe the face, and so hold no labels."""
        return self.columns if self.score is None else [*self.columns, self.score]

    def read(self, cells: Cells) -> list[float]:
        """Return a row's x1, y1, ..., x5, y5, with NaN for what it lacks."""
        words = [cells[column] for column in self.columns if column < len(cells)]
        if len(self.columns) < _NUMBERS:
            words = _find_words(" ".join(words))
        has_score = len(self.columns) == 1 and len(words) == _NUMBERS + 1
        if len(words) != _NUMBERS and not has_score:
            return _MISSING
        numbers = [_parse_coordinate(word) for word in words[:_NUMBERS]]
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
    after = max(best.columns) + 1
    is_score = after in titles and _are_scores([cells[after] for cells in rows if cells[after:]])
    return replace(best, score=after) if is_score else best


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
    for start in sorted(titles)[:_COLUMNS_EXAMINED]:
        for width in _WIDTHS:
            if all(column in titles for column in range(start, start + width)):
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


def _parse_coordinate(word: str) -> float:
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return math.nan


def _are_scores(cells: Cells) -> bool:
    """Return whether a column has fractions, or only 1.0, and so holds no class numbers."""
    texts = (cell.replace(",", ".") for cell in cells)
    numbers = {float(text) for text in texts if "." in text and is_number(text)}
    return numbers == {1} or any(number % 1 for number in numbers)
