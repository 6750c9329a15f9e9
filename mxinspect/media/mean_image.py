"""`MeanImage`: a mean for each pixel, as the early ImageNet and Caffe models subtract."""

import hashlib
import os
from pathlib import Path

import numpy as np

from mxinspect.errors import InputError, UsageError, abridge
from mxinspect.files import expand_home
from mxinspect.ndarrays.casting import fits_dtype
from mxinspect.spelling import option
from mxinspect.types import Array, PathLike


class MeanImage:
    """A mean for each pixel, from an array or a file. Two are equal if their values are."""

    def __init__(self, given: PathLike | Array) -> None:
        self.path: Path | None = None
        if isinstance(given, np.ndarray):
            values = given
        else:
            self.path = expand_home(given)
            values = _read_mean_file(self.path)
        if values.ndim == 4 and len(values) == 1:
            values = values[0]
        is_finite = np.isfinite(values).all() and fits_dtype(values, np.float32)
        if values.ndim not in (2, 3) or not is_finite:
            raise UsageError(
                f"Cannot use {self} as a mean image. It must hold a finite number for each pixel "
                f"and channel, and its shape is {values.shape}."
            )
        self.values = np.array(values[None] if values.ndim == 2 else values, "<f4", order="C")
        content = repr(self.values.shape).encode() + self.values.tobytes()
        self.sha256 = hashlib.sha256(content).hexdigest()

    def fit_to_input(self, channels: int, height: int, width: int, resize: int | None) -> Array:
        """Return the mean as channels × height × width, or raise UsageError if it does not fit.

        A mean of the square before cropping is cropped as the images are.
        """
        side = resize or 0
        for values in (self.values, self.values.transpose(2, 0, 1)):
            if values.shape == (channels, height, width):
                return values
            if values.shape == (channels, side, side) and side >= max(height, width):
                top, left = (side - height) // 2, (side - width) // 2
                return values[:, top : top + height, left : left + width]
        raise UsageError(
            f"The mean image ({self}) has the shape {self.values.shape}, but images are fed as "
            f"{(channels, height, width)}. Set {option('--size')} to the size of the mean image. "
            f"If it is the mean before cropping, set {option('--resize')} to its side instead."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MeanImage) and other.sha256 == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __repr__(self) -> str:
        return os.fspath(self.path or "the given array")


def _read_mean_file(path: Path) -> Array:
    from mxinspect.inputs.sources.arrays import read_arrays

    if not path.is_file():
        raise UsageError(
            f"{option('--mean')} must be numbers or a mean image, but there is no file {path}."
        )
    arrays = read_arrays(path)
    if len(arrays) != 1:
        raise InputError(f"{path} must hold one mean image, but has {abridge(arrays) or 'none'}.")
    return arrays.popitem()[1]
