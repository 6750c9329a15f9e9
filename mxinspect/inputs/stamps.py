"""Stamps, by which a later run knows whether an input has changed.

A stamp is the input's FileStat, which is cheap to get, and a checksum of its content, which
decides whenever the FileStat has changed.
"""

import os
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np

from mxinspect.types import Array

STAMP = np.dtype([(name, "<i8") for name in ("size", "mtime_ns", "ctime_ns", "place", "checksum")])
"""The type in which outputs store a stamp. In memory, a stamp is a tuple or a row of int64."""

Stamp: TypeAlias = tuple[int, int, int, int, int]

FileStat: TypeAlias = tuple[int, int, int, int]
"""A file's size, its two times, and its inode, which in a container is offset for each input."""

NO_STAT: FileStat = (0, 0, 0, 0)
NO_CHECKSUM = 0
NO_STAMP: Stamp = (*NO_STAT, NO_CHECKSUM)

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 20, 2 * _SECOND
_LOW_BITS = 2**62 - 1


def stat_files(paths: Iterable[str | bytes | Path]) -> Array:
    """Return the FileStat of each file as a row, with NO_STAT where it cannot be trusted."""
    now = time.time_ns()
    stats = np.fromiter(chain.from_iterable(map(_stat, paths)), np.int64).reshape(-1, len(NO_STAT))
    # A file that was written within this tick of its clock may change again and keep its times.
    times = stats[:, 1:3]
    stats[(abs(times - now) < np.where(times % _SECOND, _TICK, _COARSE_TICK)).any(axis=1)] = 0
    return stats


def stat_file(path: str | Path) -> FileStat:
    """Return the FileStat of one file, or NO_STAT if it is missing or was written just now."""
    return _distrust_if_recent(_stat(path))


def convert_stat(found: os.stat_result) -> FileStat:
    """Convert the result of `os.stat`. Return NO_STAT if the file was written just now."""
    return _distrust_if_recent(_select_fields(found))


def _distrust_if_recent(found: FileStat) -> FileStat:
    now = time.time_ns()
    for moment in found[1:3]:
        if abs(moment - now) < (_TICK if moment % _SECOND else _COARSE_TICK):
            return NO_STAT
    return found


def _stat(path: str | bytes | Path) -> FileStat:
    try:
        return _select_fields(os.stat(path))  # noqa: PTH116 (faster)
    except (OSError, ValueError):  # a listed name may be anything
        return NO_STAT


def _select_fields(found: os.stat_result) -> FileStat:
    low = _LOW_BITS
    return found.st_size, found.st_mtime_ns & low, found.st_ctime_ns & low, found.st_ino & low
