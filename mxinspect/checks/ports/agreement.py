"""Finding, for each layer of a model, the values of a port that equal it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mxinspect.inspection.distance import Distance
from mxinspect.types import Array, Arrays

_SAMPLES = 64
_AXIS_MOVES = (-1, 1), (1, -1), (0, 1)  # from channels last, to channels last, and from time first


@dataclass
class Agreement:
    """The values of a port that have agreed with each layer for all the inputs so far.

    Names are never used, since a port may rename, fuse or split layers as it likes.
    """

    tolerance: float
    matches: dict[str, dict[str, Distance]] = field(default_factory=dict)

    @np.errstate(all="ignore")
    def add_batch(self, ours: Arrays, theirs: Arrays) -> None:
        by_size = defaultdict[int, Arrays](dict)
        for name, array in theirs.items():
            by_size[array.size][name] = array
        for layer, array in ours.items():
            earlier, found = self.matches.get(layer), {}
            # A few values rule most candidates out quickly.
            places = np.linspace(0, array.size - 1, min(_SAMPLES, array.size), dtype=int)
            largest = np.abs(array, dtype=float).max(initial=0, where=np.isfinite(array))
            samples, limit = array.flat[places], self.tolerance * (largest or 1)
            for name, other in _list_candidates(array, by_size[array.size]):
                is_candidate = earlier is None or name in earlier
                if is_candidate and np.allclose(samples, other.flat[places], rtol=0, atol=limit):
                    distance = Distance.measure(array, other)
                    if distance.error <= self.tolerance:
                        found[name] = earlier[name] + distance if earlier else distance
            # Agreeing on NaN proves nothing.
            self.matches[layer] = {} if found and np.isnan(array).any() else found

    def get_closest(self, layer: str) -> tuple[str, Distance]:
        """Return the first of the values that are nearest to a layer which has a match."""
        return min(self.matches[layer].items(), key=lambda item: item[1].error)


def find_nearest(layer: list[Array], values: list[Arrays]) -> tuple[str | None, Distance]:
    """Return the port's value that is most like a layer, given both for each input."""
    totals = defaultdict[str | None, Distance](Distance)
    for array, theirs in zip(layer, values, strict=True):
        for name, other in _list_candidates(array, theirs):
            totals[name] += Distance.measure(array, other)
    return max(totals.items(), key=lambda item: item[1].cosine, default=(None, Distance(math.inf)))


def _list_candidates(layer: Array, values: Arrays) -> Iterator[tuple[str, Array]]:
    """Yield the numeric values of a layer's size, in its shape."""
    for name, array in values.items():
        if array.size == layer.size and array.dtype.kind in "biuf":
            moved = (np.moveaxis(array, *axes) for axes in _AXIS_MOVES if array.ndim > 2)
            fitting = (view for view in (array, *moved) if view.shape == layer.shape)
            yield name, next(fitting, array.reshape(layer.shape))
