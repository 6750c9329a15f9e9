"""What the titles of a table's columns mean, and whether a row consists of titles."""

import re
from collections.abc import Mapping, Sequence

_LABELS = (r"labels?[ _-]?\d*", r"(class|category|target)([ _-]?(id|name|index))?|.*label")
_INDEX = re.compile(r"|#|id|idx|index|no\.?|row|unnamed: 0")
_IMAGE = re.compile(r"im(age|g)|photo|picture|\bpics?\b|foto|bild|图|圖|画像|изображ|фото")
_FILE = re.compile(
    r"path|file|name|ur[il]|location|source|datei|pfad|fichier|chemin|archivo|ruta"
    r"|文件|路径|ファイル|файл|путь"
)
_DERIVED = re.compile(r"mask|seg|label|annot|truth|\bgt|_gt|depth|thumb|target|trimap|matte")


def is_index(title: str) -> bool:
    return _INDEX.fullmatch(title.lower()) is not None


def label_columns(titles: Mapping[int, str]) -> list[int]:
    for rank, pattern in enumerate(_LABELS):
        if columns := [c for c, title in titles.items() if re.fullmatch(pattern, title.lower())]:
            return columns[:1] if rank else columns
    return []


def names_paths(title: str) -> bool:
    """`image_path` does, but `image_001` and `images/a` are paths themselves."""
    title = title.lower()
    is_known = _IMAGE.search(title) or _FILE.search(title) or is_index(title) or title == "x"
    return bool(is_known) and not re.search(r"[\d/\\]", title)


def is_numbering(cells: Sequence[str]) -> bool:
    """pandas titles the columns 0, 1, 2, ... if they have no names."""
    titles = [cell for cell in cells if cell]
    return titles == [str(column) for column in range(len(titles))]


def image_rank(title: str) -> int:
    """Highest for the pictures themselves, and lowest for their masks and the like."""
    return 0 if _DERIVED.search(title.lower()) else 1 + bool(_IMAGE.search(title.lower()))
