"""Checksums of inputs, taken as a run reads them or when their files look changed."""

import hashlib
from pathlib import Path

from xxhash import xxh3_64

from mxinspect.inputs.sources.folders import find_file, read_file
from mxinspect.inputs.sources.memory import content_of
from mxinspect.inputs.stamps import NO_CHECKSUM, Stamp, stat_file
from mxinspect.inputs.types import BadSample, Encoded, Sample, failure_to_read


def checksum(sample: Sample) -> int:
    """Return the checksum of a sample's content, or NO_CHECKSUM if it cannot be read."""
    try:
        if isinstance(sample, Path):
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


def stamp_file(path: Path) -> Stamp:
    """Return the stamp of a file, such as a video, without holding it in memory."""
    return *stat_file(path), checksum(path)


def read_and_stamp(sample: Sample, known: Stamp) -> tuple[Sample, Stamp]:
    """Read a sample into memory, and complete its stamp from the very bytes that will be decoded.

    Raises BadSample if it cannot be read.
    """
    try:
        if isinstance(sample, Path):
            path = str(sample)
            found, data = stat_file(path), read_file(path)  # a change between the two shows later
            return data, (*found, _checksum_bytes(data))
        if isinstance(sample, Encoded):
            data = sample.read()
            held = Encoded(lambda: data, sample.is_record)
            return held, (*known[:-1], _checksum_bytes(data, sample.is_record))
    except (OSError, MemoryError) as error:
        raise failure_to_read(error) from None
    return sample, (*known[:-1], checksum(sample))


def _checksum_bytes(data: bytes, is_record: bool = False) -> int:
    # The same bytes give another row as a record, whose orientation is ignored.
    return _digest_to_int64(xxh3_64(data, seed=is_record))


def _digest_to_int64(digest: xxh3_64) -> int:
    return int.from_bytes(digest.digest(), signed=True)
