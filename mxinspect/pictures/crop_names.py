"""The paths of the files that `--crops` writes."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mxinspect.inputs.labels import find_class_numbers
from mxinspect.inputs.source import Source
from mxinspect.running.picture_folder import shorten_name, split_into_safe_names
from mxinspect.types import Array


class CropNames:
    """Gives each row a path of its own: its label's folder, and then the id of its input.

    Where several labels would get the same folder, the later ones get `~` and their class number.
    Where several inputs would get the same path, the later ones get `~` and their position.
    """

    def __init__(self, source: Source) -> None:
        self._ids, classes = source.ids, source.classes
        self._labels = find_class_numbers(source.labels, classes, len(source))
        numbers = [int(x) for x in np.unique(self._labels[np.isfinite(self._labels)])]
        names = [_flatten(classes[x]) if classes else str(x) for x in numbers]
        self._folders = {
            number: name if is_first else f"{name}~{number}"
            for number, name, is_first in zip(numbers, names, _mark_firsts(names), strict=True)
        }
        self._is_first = _mark_firsts(map(self._make_stem, range(len(source))))

    def make_path(self, position: int, row_number: int | None) -> Path:
        """Return the path for an input's only row, or for one of its faces or frames."""
        repeat = "" if self._is_first[position] else f"~{position}"
        number = "" if row_number is None else f"_{row_number}"
        return Path(f"{self._make_stem(position)}{repeat}{number}.png")

    def _make_stem(self, position: int) -> str:
        name = self._ids[position]
        if folder := self._folders.get(self._labels[position]):
            parts, own = _split(name), folder.partition("~")[0]
            parts = [folder, *(parts[parts.index(own) + 1 :] if own in parts[:-1] else parts)]
        else:  # an input without a label must not land in the folder of a label
            parts = [_flatten(name)] if self._folders else _split(name)
        stem, suffix = os.path.splitext("/".join(parts))  # noqa: PTH122 (faster)
        return stem if suffix[1:2].isalpha() else stem + suffix


def _split(text: str) -> list[str]:
    """Split text into safe names without `~`, which marks repeated names."""
    return split_into_safe_names(text.replace("~", "_"))


def _flatten(text: str) -> str:
    return shorten_name("_".join(_split(text)))


def _mark_firsts(names: Iterable[str]) -> Array:
    """Return for each name whether this is its first occurrence, ignoring case."""
    hashes = np.fromiter((hash(name.casefold()) for name in names), np.int64)
    is_first = np.zeros(len(hashes), bool)
    is_first[np.unique(hashes, return_index=True)[1]] = True
    return is_first
