"""What the titles of a table's columns mean, and whether a row consists of titles."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LABEL = re.compile(r"labels?[ _-]?\d*")
_CLASS = re.compile(r"(class|category|target)([ _-]?(id|name|index))?|.*label")
_PREDICTED = re.compile(r"pred|pseudo|guess")
_ID = re.compile(r"|#|id|idx|index|no\.?|row|unnamed: 0|__index_level_0__")
_IMAGE = re.compile(r"im(age|g)|photo|picture|\bpics?\b|foto|bild|图|圖|画像|изображ|фото")
_FILE = re.compile(
    r"path|file|name|ur[il]|location|source|datei|pfad|fichier|chemin|archivo|ruta"
    r"|文件|路径|ファイル|файл|путь"
)
_DERIVED = re.compile(r"mask|seg|label|annot|truth|\bgt|_gt|depth|thumb|target|trimap|matte")


class Roles(NamedTuple):
    """The columns of a table of numbers, by what is done with them."""

    ids: list[int]
    labels: list[int]
    fed: list[int]


def assign_roles(titles: Mapping[int, str]) -> Roles:
    """Return which columns of a table of numbers hold ids or labels. The others are fed."""
    lower = {title.lower(): column for column, title in titles.items()}
    y = [lower["y"]] if "y" in lower and "x" not in lower else []  # beside an x, it is a coordinate
    labels = find_label_columns(titles) or y
    ids = [column for column, title in titles.items() if is_id_title(title.lstrip("# "))]
    return Roles(ids, labels, [c for c in titles if c not in labels and c not in ids])


def is_id_title(title: str) -> bool:
    return _ID.fullmatch(title.lower()) is not None


def find_label_columns(titles: Mapping[int, str]) -> list[int]:
    """Return all the columns titled `label`, `label1`, ..., or else the first like `class`.

    A title such as `predicted_label` comes last.
    """
    labels = [column for column, title in titles.items() if _LABEL.fullmatch(title.lower())]
    classes = [column for column, title in titles.items() if _CLASS.fullmatch(title.lower())]
    classes.sort(key=lambda column: bool(_PREDICTED.search(titles[column].lower())))
    return labels or classes[:1]


def has_id_or_label_title(cells: Sequence[str]) -> bool:
    has_id = any(map(is_id_title, filter(None, cells)))
    return has_id or bool(find_label_columns(dict(enumerate(cells))))


def is_path_title(cell: str) -> bool:
    """Return whether a cell is a title such as `image_path`, and not a path such as `image_001`."""
    title = cell.lower()
    is_known = _IMAGE.search(title) or _FILE.search(title) or is_id_title(title) or title == "x"
    return bool(is_known) and not re.search(r"[\d/\\]", title)


def is_column_numbering(cells: Sequence[str]) -> bool:
    """Return whether the cells are 0, 1, 2, ..., which pandas writes for unnamed columns."""
    titles = [cell for cell in cells if cell]
    return titles == [str(column) for column in range(len(titles))]


def rank_image_title(title: str) -> int:
    """Return 2 for a title that names images, 0 for masks and the like, and 1 for any other."""
    if _DERIVED.search(title.lower()):
        return 0
    return 2 if _IMAGE.search(title.lower()) else 1
