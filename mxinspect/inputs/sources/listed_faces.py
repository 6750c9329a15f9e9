"""Image files, each with the landmarks of a face that a list supplies."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mxinspect.inputs.checksums import stat_samples
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import ListedFace
from mxinspect.types import Array


class ListedFaces(Source):
    """The files of another source, each with its landmarks, which are (N, 5, 2).

    `crops` has the rows whose images the list marks as aligned already.
    """

    def __init__(self, images: Source, landmarks: Array, crops: set[int]) -> None:
        self._images, self._landmarks, self._crops = images, landmarks, crops
        self.ids, self.labels, self.classes = images.ids, images.labels, images.classes

    def samples(self, rows: Sequence[int]) -> Iterator[ListedFace]:
        return map(ListedFace, self._images.samples(rows), map(self._get_landmarks, rows))

    def files(self, rows: Sequence[int]) -> Iterator[tuple[int, Path]]:
        return self._images.files(rows)

    def stat_all(self) -> Array:
        return stat_samples(self.samples(range(len(self))))

    def root(self) -> Path:
        return self._images.root()

    def paths(self) -> list[Path]:
        return self._images.paths()

    def _get_landmarks(self, row: int) -> Array | None:
        return None if row in self._crops else self._landmarks[row]
