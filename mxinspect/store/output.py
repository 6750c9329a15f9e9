"""`Output`: what can be read from an output, whatever its format."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mxinspect.errors import LayerError, abridge
from mxinspect.types import Array, Arrays


class Progress(NamedTuple):
    """Counts of inputs."""

    done: int
    pending: int
    failures: dict[str, int]
    """By reason."""


class Output(ABC):
    """Use it as a context manager."""

    path: Path
    attrs: dict[str, Any]
    is_ragged: bool

    @property
    @abstractmethod
    def status(self) -> Array: ...

    @property
    @abstractmethod
    def labels(self) -> Array | None: ...

    @property
    @abstractmethod
    def classes(self) -> list[str]: ...

    @property
    @abstractmethod
    def details(self) -> Arrays:
        """The rows' boxes, landmarks, scores and times, as far as it has them."""

    @abstractmethod
    def ids(self, rows: Array) -> list[str]:
        """Of some ascending rows."""

    @abstractmethod
    def features(self, layer: str) -> Any:
        """Its rows, left on the disk: an HDF5 dataset, or what is sliced like one."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def close(self) -> None: ...

    @property
    def layers(self) -> list[str]:
        return list(json.loads(self.attrs["layers"]))

    def find(self, layer: str | None) -> str:
        """The full name of a stored layer, or with None of the only one."""
        layers = self.layers
        matching = [name for name in layers if layer in (None, name, name.removesuffix("_output"))]
        if len(matching) != 1:
            raise LayerError(f"{self.path} holds {abridge(layers)}. Choose one with --layer.")
        return matching[0]

    def input_of(self, row_id: str) -> str:
        """The id of the input that gave a row."""
        return row_id.rpartition("#")[0] if self.is_ragged else row_id

    def class_numbers(self) -> Array:
        """Each row's first label, if the labels are classes rather than measurements; else NaN."""
        unlabelled = np.full(len(self.status), np.nan)
        if (labels := self.labels) is None or not labels.size:
            return unlabelled
        first = labels.reshape(len(labels), -1)[:, 0].astype(np.float64)
        if self.classes:
            first[first < 0] = np.nan
        return first if np.array_equal(first, np.round(first), equal_nan=True) else unlabelled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
