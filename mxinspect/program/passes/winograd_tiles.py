"""The matrices of Winograd's F(m, 3), which gives m outputs of a 3-tap filter in m + 2 products.

The input matrix transforms m + 2 pixels, the kernel matrix transforms the taps, and the output
matrix turns their products into the outputs. A 3×3 filter does this along each axis in turn.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mxinspect.types import Array

# The interpolation points for each tile size. They amplify rounding errors far less than the usual
# 0, ±1 and ±2. Each larger tile size would multiply the error by 2.5.
_POINTS = {4: (0, 2 / 3, -2 / 3, 1.5, -1.5), 5: (0.3125, -0.3125, 0.875, -0.875, 1.625, -1.625)}


class Transforms(NamedTuple):
    """The input and output matrices of one axis."""

    inward: Array
    outward: Array


@dataclass(frozen=True)
class Tiling:
    """An axis of `length` pixels, cut into tiles of `side`. The last may overhang."""

    length: int
    side: int

    @classmethod
    def choose_cheapest(cls, length: int) -> "Tiling":
        """Return the tiling of an axis that needs the fewest products."""
        tilings = (cls(length, side) for side in _POINTS)
        return min(tilings, key=lambda tiling: tiling.tile_count * tiling.point_count)

    @property
    def tile_count(self) -> int:
        return math.ceil(self.length / self.side)

    @property
    def point_count(self) -> int:
        """The number of interpolation points, and so of products, for one tile."""
        return self.side + 2

    @property
    def kernel_matrix(self) -> Array:
        return self._build_vandermonde(3)

    @property
    def for_one_tile(self) -> Transforms:
        """From the pixels of a tile and its border to the points, and from those to its pixels."""
        inward = np.linalg.inv(self._build_vandermonde(self.point_count)).T
        return Transforms(inward, self._build_vandermonde(self.side).T)

    @property
    def for_whole_axis(self) -> Transforms:
        """From the pixels of the unpadded axis to each point of each tile, and back."""
        (inward, outward), tiles, points = self.for_one_tile, self.tile_count, self.point_count
        spread = np.zeros((points, tiles, tiles * self.side + 2))
        gathered = np.zeros((tiles * self.side, points, tiles))
        for tile, start in enumerate(range(0, self.length, self.side)):
            spread[:, tile, start : start + points] = inward
            gathered[start : start + self.side, :, tile] = outward
        unpadded = spread[..., 1 : self.length + 1].reshape(-1, self.length)
        return Transforms(unpadded, gathered[: self.length].reshape(self.length, -1))

    def _build_vandermonde(self, terms: int) -> Array:
        """Return the matrix that evaluates a polynomial at each point and at infinity."""
        return np.vstack([np.vander(_POINTS[self.side], terms, increasing=True), np.eye(terms)[-1]])
