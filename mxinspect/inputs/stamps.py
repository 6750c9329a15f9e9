"""Stamps, by which a later run knows that an input is as it was.

A stamp is a look at the input's file, which is cheap, and a checksum of the input, which decides
whenever the look has changed.
"""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np

from mxinspect.types import Array

STAMP = np.dtype([(name, "<i8") for name in ("size", "mtime_ns", "ctime_ns", "place", "checksum")])
"""As outputs store it. In memory, a stamp is a tuple or a row of int64."""

Stamp: TypeAlias = tuple[int, int, int, int, int]

FileStat: TypeAlias = tuple[int, int, int, int]
"""A file's size, its two times, and its inode, which in a container is offset for each input."""

NO_STAT: FileStat = (0, 0, 0, 0)
NO_CHECKSUM = 0
NO_STAMP: Stamp = (*NO_STAT, NO_CHECKSUM)

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 20, 2 * _SECOND
_LOW_BITS = 2**62 - 1


def looks_at(paths: Iterable[str | bytes | Path]) -> Array:
    """One that cannot vouch for its file is NO_STAT."""
    now = time.time_ns()
    looks = np.fromiter(chain.from_iterable(_stats(paths)), np.int64).reshape(-1, len(NO_STAT))
    # A file that was written within this tick of its clock may change again and keep its times.
    times = looks[:, 1:3]
    looks[(abs(times - now) < np.where(times % _SECOND, _TICK, _COARSE_TICK)).any(axis=1)] = 0
    return looks


def look_at(path: str | Path) -> FileStat:
    """`looks_at` for one file, without the cost of an array."""
    now, (look,) = time.time_ns(), _stats([path])
    is_fresh = any(abs(t - now) < (_TICK if t % _SECOND else _COARSE_TICK) for t in look[1:3])
    return NO_STAT if is_fresh else look


def _stats(paths: Iterable[str | bytes | Path]) -> Iterator[FileStat]:
    stat, low = os.stat, _LOW_BITS
    for path in paths:
        try:
            found = stat(path)
        except (OSError, ValueError):  # a listed name may be anything
            yield NO_STAT
        else:
            yield (
                found.st_size,
                found.st_mtime_ns & low,
                found.st_ctime_ns & low,
                found.st_ino & low,
            )
