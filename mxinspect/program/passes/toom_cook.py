"""The matrices of Winograd's F(m, 3), which gives m outputs of a 3-tap filter in m + 2 products.

With `inward` applied to m + 2 pixels and `kernel` to the taps, `outward` turns their products into
the outputs. A 3×3 filter takes this along each axis in turn.
"""

import math
from dataclasses import dataclass

import numpy as np

from mxinspect.types import Array

# These amplify rounding least, far less than the customary 0, ±1 and ±2. Each larger tile would
# multiply the error by 2.5.
_POINTS = {4: (0, 2 / 3, -2 / 3, 1.5, -1.5), 5: (0.3125, -0.3125, 0.875, -0.875, 1.625, -1.625)}


@dataclass(frozen=True)
class Tiling:
    """An axis of `length` pixels, cut into tiles of `side`. The last may overhang."""

    length: int
    side: int

    @classmethod
    def cheapest(cls, length: int) -> "Tiling":
        return min((cls(length, side) for side in _POINTS), key=lambda x: x.tiles * x.points)

    @property
    def tiles(self) -> int:
        return math.ceil(self.length / self.side)

    @property
    def points(self) -> int:
        return self.side + 2

    @property
    def inward(self) -> Array:
        """Points × pixels of a tile and its border."""
        return np.linalg.inv(self._evaluation(self.points)).T

    @property
    def kernel(self) -> Array:
        return self._evaluation(3)

    @property
    def outward(self) -> Array:
        """Pixels of a tile × points."""
        return self._evaluation(self.side).T

    @property
    def whole_inward(self) -> Array:
        """Tiles × points × pixels of the axis. It needs no padding, whose terms are left out."""
        padded = np.zeros((self.tiles, self.points, self.tiles * self.side + 2))
        for tile, start in enumerate(range(0, self.length, self.side)):
            padded[tile, :, start : start + self.points] = self.inward
        return padded[..., 1 : self.length + 1]

    @property
    def whole_outward(self) -> Array:
        """Pixels of the axis × tiles × points."""
        blocks = np.kron(np.eye(self.tiles), self.outward)
        return blocks[: self.length].reshape(self.length, self.tiles, self.points)

    def _evaluation(self, terms: int) -> Array:
        """Of a polynomial with so many terms, at each point and at infinity."""
        return np.vstack([np.vander(_POINTS[self.side], terms, increasing=True), np.eye(terms)[-1]])
