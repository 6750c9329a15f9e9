"""Distinguishing the rows of a list of images from its header, titles and comments."""

import re
from collections import Counter
from pathlib import Path

from mxinspect.inputs.file_names import has_image_suffix
from mxinspect.inputs.sources.folders import exists
from mxinspect.inputs.tables import headers
from mxinspect.inputs.tables.addresses import is_address
from mxinspect.inputs.tables.cells import Cells, is_number, is_value
from mxinspect.inputs.tables.text_table import LINES_EXAMINED, CellRules, Text

_is_spreadsheet_error = re.compile(r"#(N/A|[A-Z]+(/0)?[!?])").fullmatch
_could_be_path = re.compile(r"\S+|[^\s/]*/.*").fullmatch


def fix_slashes(path: str, base: Path) -> str:
    """Replace Windows' backslashes by slashes, unless a file really has that name."""
    return path.replace("\\", "/") if "\\" in path and not exists(base / path) else path


class PathRules(CellRules):
    """The rules for a list of images: a row is data if its path column names an image."""

    def __init__(self, text: Text, delimiter: str, base: Path) -> None:
        super().__init__(text, delimiter)
        self.base, self.is_lst = base.absolute(), self.name.lower().endswith(".lst")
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
        path = self.base / fix_slashes(cell, self.base)
        if exists(path) and path.is_file():
            return LINES_EXAMINED + 1 + has_image_suffix(cell)
        return has_image_suffix(cell) or bool(is_address(cell))

    def list_first_rows(self) -> list[Cells]:
        return list(filter(self.is_data, self._head))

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
        if first.startswith("# ") or (self.is_lst and path != first):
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
