"""The paths of the files that `--crops` writes."""

import os
from pathlib import Path

import numpy as np

from mxinspect.inputs.labels import find_class_numbers
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.part import Part
from mxinspect.running.picture_folder import split_into_safe_names


class CropNames:
    """Gives each row a path of its own: its label's folder, and then the id of its input.

    Where the paths of several inputs would be equal, the later ones get `~` and their position.
    The parts of a split job compare all the inputs, so that they can share one folder.
    """

    def __init__(self, source: Source) -> None:
        whole, self._start = (
            (source.whole, source.start) if isinstance(source, Part) else (source, 0)
        )
        self._ids, self._classes = whole.ids, whole.classes
        self._labels = find_class_numbers(whole.labels, whole.classes, len(whole))
        stems = (self._make_stem(position).casefold() for position in range(len(whole)))
        self._is_first = np.zeros(len(whole), bool)
        self._is_first[np.unique(np.fromiter(map(hash, stems), np.int64), return_index=True)[1]] = (
            True
        )

    def make_path(self, position: int, row_number: int | None) -> Path:
        """Return the path for an input's only row, or for one of its faces or frames."""
        position += self._start
        repeat = "" if self._is_first[position] else f"~{position}"
        number = "" if row_number is None else f"_{row_number}"
        return Path(f"{self._make_stem(position)}{repeat}{number}.png")

    def _make_stem(self, position: int) -> str:
        parts = split_into_safe_names(self._ids[position])
        if not np.isnan(label := self._labels[position]):
            name = self._classes[int(label)] if self._classes else str(int(label))
            folder = "_".join(split_into_safe_names(name))
            parts = [folder, *(parts[parts.index(folder) + 1 :] if folder in parts[:-1] else parts)]
        stem, suffix = os.path.splitext("/".join(parts).replace("~", "_"))  # noqa: PTH122 (faster)
        return stem if suffix[1:2].isalpha() else stem + suffix
