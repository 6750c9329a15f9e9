"""Checksums of inputs, taken as a run reads them or when their files look changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from xxhash import xxh3_64

from mxinspect.inputs.batches import Input
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.sources.folders import find_file, is_path, read_file
from mxinspect.inputs.sources.memory import content_of
from mxinspect.inputs.stamps import NO_CHECKSUM, Stamp, look_at
from mxinspect.inputs.types import BadSample, Encoded, Sample


def checksum(sample: Sample) -> int:
    """NO_CHECKSUM if it cannot be read."""
    try:
        if is_path(sample):
            with open(find_file(os.fspath(sample)), "rb") as file:  # noqa: PTH123
                return _signed(hashlib.file_digest(file, xxh3_64))
        if isinstance(sample, Encoded):
            return _of_encoded(sample.read(), sample.is_record)
    except (BadSample, OSError):
        return NO_CHECKSUM
    digest = xxh3_64()
    for part in content_of(sample):
        digest.update(part)
    return _signed(digest)


def stamp_of(path: str | os.PathLike[str]) -> Stamp:
    """For a file that is too large to be decoded from memory. Take it before reading the file."""
    return *look_at(os.fspath(path)), checksum(path)


def with_videos_stamped(inputs: Iterable[Input], begun: Mapping[int, float]) -> Iterator[Input]:
    """They go on in parts, of which none has the file's bytes. One that is begun has its stamp."""
    for each in inputs:
        is_due = is_video(each.sample) and not begun.get(each.position)
        yield each._replace(stamp=stamp_of(each.sample)) if is_due else each


class Stamping:
    """`inputs` fill in `stamps` as they are decoded, from the very bytes that make their rows."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.stamps: dict[int, Stamp] = {}
        self.inputs = [each._replace(sample=self._watched(each)) for each in inputs]

    def _watched(self, each: Input) -> Sample:
        if each.stamp[-1] != NO_CHECKSUM:
            self.stamps[each.position] = each.stamp
        elif each.span.since or each.sample is None or is_video(each.sample):
            pass
        elif is_path(each.sample):
            return Encoded(partial(self._read_file, each))
        elif isinstance(each.sample, Encoded):
            return Encoded(partial(self._read_encoded, each), each.sample.is_record)
        else:
            self.stamps[each.position] = *each.stamp[:-1], checksum(each.sample)
        return each.sample

    def _read_file(self, each: Input) -> bytes:
        path = os.fspath(each.sample)
        look, data = look_at(path), read_file(path)  # a change between the two shows later
        self.stamps[each.position] = *look, _of_encoded(data)
        return data

    def _read_encoded(self, each: Input) -> bytes:
        data: bytes = each.sample.read()
        self.stamps[each.position] = *each.stamp[:-1], _of_encoded(data, each.sample.is_record)
        return data


def _of_encoded(data: bytes, is_record: bool = False) -> int:
    """The same bytes give another row as a record, whose orientation is ignored."""
    return _signed(xxh3_64(data, seed=is_record))


def _signed(digest: Any) -> int:
    return int.from_bytes(digest.digest(), signed=True)
