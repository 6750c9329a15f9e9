"""Checksums of inputs, taken as a run reads them or when their files look changed."""

import hashlib
import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64, xxh3_64_digest

from mxinspect.inputs.reading import find_file, read_file
from mxinspect.inputs.sources.memory import content_of
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAT, FileStat, Stamp, stat_file
from mxinspect.inputs.types import BadSample, Encoded, ListedFace, Sample, failure_to_read
from mxinspect.types import Array

_Checksums = TypeVar("_Checksums", int, Array)


def checksum(sample: Sample) -> int:
    """Return the checksum of a sample's content, or NO_CHECKSUM if it cannot be read."""
    if isinstance(sample, ListedFace):
        found = checksum(sample.image)
        return found if found == NO_CHECKSUM else found ^ _hash_landmarks(sample)
    try:
        if isinstance(sample, str | Path):
            with open(find_file(str(sample)), "rb") as file:  # noqa: PTH123
                return _digest_to_int64(hashlib.file_digest(file, xxh3_64))
        if isinstance(sample, Encoded):
            return _checksum_bytes(sample.read(), sample.is_record)
    except (BadSample, OSError):
        return NO_CHECKSUM
    digest = xxh3_64()
    for part in content_of(sample):
        digest.update(part)
    return _digest_to_int64(digest)


def strip_landmarks(checksums: _Checksums) -> _Checksums:
    """Return the part of checksums that depends on the image alone, and not on listed landmarks."""
    return checksums >> 32


def stamp_file(path: Path) -> Stamp:
    """Return the stamp of a file, such as a video, without holding it in memory."""
    return *stat_file(path), checksum(path)


def stat_samples(samples: Iterable[Sample]) -> Array:
    """Return a FileStat for each of these samples, which are files of their own."""
    stats = chain.from_iterable(map(_stat_sample, samples))
    return np.fromiter(stats, np.int64).reshape(-1, len(NO_STAT))


def read_and_stamp(sample: Sample, known: Stamp) -> tuple[Sample, Stamp]:
    """Read a sample into memory, and complete its stamp from the same bytes that will be decoded.

    Raises BadSample if it cannot be read.
    """
    if isinstance(sample, ListedFace):
        image, stamp = read_and_stamp(sample.image, known)
        mark = _hash_landmarks(sample)
        marked = *_mark_stat(stamp[:-1], mark), stamp[-1] ^ mark
        return ListedFace(image, sample.landmarks), marked
    try:
        if isinstance(sample, str | Path):
            data, found = read_file(str(sample))
            return data, (*found, _checksum_bytes(data))
        if isinstance(sample, Encoded):
            data = sample.read()
            held = Encoded(bytes, (data,), sample.is_record)
            return held, (*known[:-1], _checksum_bytes(data, sample.is_record))
    except (OSError, MemoryError) as error:
        raise failure_to_read(error) from None
    return sample, (*known[:-1], checksum(sample))


def _stat_sample(sample: Sample) -> FileStat:
    if isinstance(sample, ListedFace):
        return _mark_stat(_stat_sample(sample.image), _hash_landmarks(sample))
    return stat_file(sample) if isinstance(sample, str | Path) else NO_STAT


def _hash_landmarks(face: ListedFace) -> int:
    """Return the 32 bits by which listed landmarks change the stamp of their image."""
    return 0 if face.landmarks is None else zlib.crc32(face.landmarks.tobytes())


def _mark_stat(stat: FileStat, mark: int) -> FileStat:
    """Return a FileStat with `mark` mixed into its inode, so that a new mark changes it."""
    size, modified, changed, inode = stat
    return stat if stat == NO_STAT else (size, modified, changed, inode ^ mark)


def _checksum_bytes(data: bytes, is_record: bool = False) -> int:
    # The same bytes give another row as a record, whose orientation is ignored.
    return int.from_bytes(xxh3_64_digest(data, is_record), signed=True)


def _digest_to_int64(digest: xxh3_64) -> int:
    return int.from_bytes(digest.digest(), signed=True)
