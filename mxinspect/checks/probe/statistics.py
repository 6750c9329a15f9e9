"""Statistics of a layer's channels, which can be added up over any number of inputs."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mxinspect.findings.pixels.misfit import Moments
from mxinspect.types import Array

# Weight decay leaves channels that vary by 1e-38 or so. They are as dead as constant ones.
_NO_VARIATION = 1e-20


@dataclass(frozen=True)
class ChannelStatistics:
    """Each array has one entry for each channel, and describes its finite values."""

    count: Array
    mean: Array
    squares: Array
    """The sum of the squared distances from the mean."""
    lowest: Array
    highest: Array
    not_finite: int

    @classmethod
    @np.errstate(all="ignore")
    def measure(cls, values: Array, axis: int | None) -> Self:
        """Measure an array whose channels lie along `axis`. With None it is one channel."""
        channels = 1 if axis is None else values.shape[axis]
        outer = 1 if axis is None else math.prod(values.shape[:axis])
        split = values.reshape(outer, channels, values.size // max(1, outer * channels))
        if values.dtype == np.float32 and values.size:
            count = values.size // channels
            mean = split.sum(axis=2).sum(axis=0, dtype=float) / count
            centred = split - mean.astype(np.float32)[:, None]
            squares = np.einsum("ocp,ocp->oc", centred, centred).sum(axis=0, dtype=float)
            if np.isfinite(squares).all():
                lowest, highest = split.min(axis=(0, 2)), split.max(axis=(0, 2))
                return cls(np.full(channels, count), mean, squares, lowest, highest, not_finite=0)
        return cls._measure_in_float64(split.astype(float))

    @classmethod
    def _measure_in_float64(cls, split: Array) -> Self:
        """Measure values that may be huge or not finite, which is several times slower."""
        finite = np.isfinite(split)
        count = finite.sum(axis=(0, 2))
        mean = split.sum(axis=(0, 2), where=finite) / np.maximum(count, 1)
        squares = np.square(split - mean[:, None]).sum(axis=(0, 2), where=finite)
        lowest = split.min(axis=(0, 2), where=finite, initial=np.inf)
        highest = split.max(axis=(0, 2), where=finite, initial=-np.inf)
        return cls(count, mean, squares, lowest, highest, split.size - int(count.sum()))

    def __add__(self, other: "ChannelStatistics") -> "ChannelStatistics":
        """Return the statistics of both sets of values, by Chan's formula for the variance."""
        if self.count.shape != other.count.shape:  # the channels follow the size of the input
            return self.merge_channels() + other.merge_channels()
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return ChannelStatistics(
            count,
            self.mean + gap * share,
            self.squares + other.squares + gap * gap * self.count * share,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.not_finite + other.not_finite,
        )

    def merge_channels(self) -> "ChannelStatistics":
        """Return the statistics of all the values, as a single channel."""
        count = self.count.sum(keepdims=True)
        mean = (self.mean * self.count).sum() / np.maximum(count, 1)
        squares = (self.squares + self.count * np.square(self.mean - mean)).sum(keepdims=True)
        lowest = self.lowest.min(keepdims=True, initial=np.inf)
        highest = self.highest.max(keepdims=True, initial=-np.inf)
        return ChannelStatistics(count, mean, squares, lowest, highest, self.not_finite)

    @property
    def moments(self) -> Moments:
        return Moments(self.mean, np.sqrt(self.squares / np.maximum(self.count, 1)))

    @property
    def is_dead(self) -> Array:
        """For each channel, whether it had the same value everywhere."""
        return np.asarray(
            (self.count > 0) & (self.highest.astype(float) - self.lowest <= _NO_VARIATION)
        )
