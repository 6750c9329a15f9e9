"""Collecting labels as arrays: numbers, or indices into class names."""

import unicodedata
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.types import Array

NO_CLASS = -1


class NumericLabels:
    """Collects the labels of each row, which may have any count of them."""

    def __init__(self) -> None:
        self._values = array("d")
        self._counts = array("i")

    def append(self, values: Sequence[float]) -> None:
        self._values.extend(values)
        self._counts.append(len(values))

    def to_array(self, dtype: DTypeLike) -> Array | None:
        """Return an (N,) or (N, k) array padded with NaN, or None if no row has a label."""
        if not self._values:
            return None
        counts = np.asarray(self._counts)
        table = np.full((len(counts), counts.max()), np.nan, dtype)
        table[np.arange(table.shape[1]) < counts[:, None]] = self._values
        return table[:, 0] if table.shape[1] == 1 else table


def encode_classes(names: Iterable[str]) -> tuple[Array, list[str]] | tuple[None, None]:
    """Return each name's class index, and the sorted class names. An empty name has no class."""
    codes: dict[str, int] = {}
    coded = np.fromiter((codes.setdefault(name, len(codes)) for name in names), np.int32)
    composed = [unicodedata.normalize("NFC", name) for name in codes]  # macOS decomposes accents
    classes = sorted(set(composed) - {""})
    if not classes:
        return None, None
    ranks = {name: rank for rank, name in enumerate(classes)}
    return np.array([ranks.get(name, NO_CLASS) for name in composed], np.int64)[coded], classes


def find_class_numbers(
    labels: Array | None, classes: Sequence[str] | None, count: int, signs: bool | None = None
) -> Array:
    """Return the class number of each of `count` rows, or NaN for a row that has no class.

    The class is a row's first label, provided that all those are whole numbers. As in Hugging Face
    and scikit-learn, -1 means no class, except among binary labels that are written as -1 and +1.
    `signs` says whether they are, for labels that are only a part of a data set.
    """
    unlabelled = np.full(count, np.nan)
    if labels is None or not labels.size:
        return unlabelled
    first = _get_first_labels(labels)
    first[np.isinf(first)] = np.nan
    if classes or not (are_signs([labels]) if signs is None else signs):
        first[first == NO_CLASS] = np.nan
    return first if np.array_equal(first, np.round(first), equal_nan=True) else unlabelled


def are_signs(parts: Iterable[Array | None]) -> bool:
    """Return whether these arrays of labels together have exactly the classes -1 and +1."""
    firsts = [_get_first_labels(x) for x in parts if x is not None and x.size]
    found = np.unique(np.concatenate([[], *firsts]))
    return bool(found[np.isfinite(found)].tolist() == [-1, 1])


def _get_first_labels(labels: Array) -> Array:
    return labels.reshape(len(labels), -1)[:, 0].astype(np.float64)


def get_top_folder(name: str) -> str:
    """Return the first folder of a relative path, which is the file's class, or an empty string."""
    folder, slash, _ = name.partition("/")
    return folder if slash else ""
