"""The file of shards, to which a run of format 2 appends until it is compacted.

A shard is a header, an entry for each input that it speaks of, the details of its rows, and their
features. The file ends at the first shard whose checksum fails, such as one that a kill cut off.
"""

import os
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mxinspect.inputs.batches import DETAILS, RowBatch, Span
from mxinspect.store.layout import IDENTIFYING, Layout
from mxinspect.types import Array, Arrays

_CHECKSUM, _COUNTS = struct.Struct("<I"), struct.Struct("<II")
_ENTRY = np.dtype(
    [("input", "<i8"), ("rows", "<i8"), ("since", "<f8"), ("until", "<f8"), ("reason", "u1")]
)
"""`since` and `until` are its Span's. An `until` of NaN ends the input."""


class Found(NamedTuple):
    """What the whole shards of a file hold, in the order in which it was written."""

    entries: Array
    details: Array
    offsets: Array
    """Where each row's features lie."""
    size: int


class ShardFormat:
    """Checksums start from the output's attributes, so that another run's shards never pass."""

    def __init__(self, layout: Layout, attrs: Mapping[str, Any]) -> None:
        stored = layout.dtype.newbyteorder("<")
        self.features = np.dtype([(x, stored, shape) for x, shape in layout.row_shapes.items()])
        self.details = np.dtype([(name, DETAILS[name]) for name in layout.details])
        self._seed = zlib.crc32("".join(attrs.get(name, "") for name in IDENTIFYING).encode())

    def encode(self, batch: RowBatch, features: Arrays) -> bytes:
        counts = Counter(batch.owners)
        entries = []
        for position in batch.inputs:
            since, until = batch.spans.get(position, Span())
            reason = batch.failures.get(position, 0)
            entries.append((position, counts[position], since, until, reason))
        rows = np.empty(len(batch.owners), self.features)
        for layer, values in features.items():
            rows[layer] = values
        details = np.empty(len(rows), self.details)
        for name, values in batch.details.items():
            details[name] = values
        parts = np.array(entries, _ENTRY), details, rows
        body = b"".join([_COUNTS.pack(len(entries), len(rows)), *(x.tobytes() for x in parts)])
        return _CHECKSUM.pack(zlib.crc32(body, self._seed)) + body

    def scan(self, file: BinaryIO | None) -> Found:
        entries, details, offsets, size = bytearray(), bytearray(), list[int](), 0
        step = self.features.itemsize
        for size, own_entries, own_details, rows in self._shards(file) if file else ():
            entries += own_entries
            details += own_details
            offsets += [size - step * row for row in range(rows, 0, -1)]
        tables = np.frombuffer(entries, _ENTRY), np.frombuffer(details, self.details)
        return Found(*tables, np.array(offsets, np.int64), size)

    def read(self, file: BinaryIO, offsets: Array) -> Array:
        """The features at these offsets, with one read for each run of neighbours."""
        step, data = self.features.itemsize, bytearray()
        for run in np.split(offsets, np.flatnonzero(np.diff(offsets) != step) + 1):
            file.seek(run[0])
            data += file.read(len(run) * step)
        return np.frombuffer(data, self.features)

    def _shards(self, file: BinaryIO) -> Iterator[tuple[int, bytes, bytes, int]]:
        """For each: where it ends, its entries, its details, and how many rows it has."""
        size, header_size = os.fstat(file.fileno()).st_size, _CHECKSUM.size + _COUNTS.size
        while len(header := file.read(header_size)) == header_size:
            (checksum,), counts = _CHECKSUM.unpack_from(header), header[_CHECKSUM.size :]
            inputs, rows = _COUNTS.unpack(counts)
            details_at = inputs * _ENTRY.itemsize
            features_at = details_at + rows * self.details.itemsize
            length = features_at + rows * self.features.itemsize
            if length > size - file.tell():
                return
            body = file.read(length)
            if zlib.crc32(body, zlib.crc32(counts, self._seed)) != checksum:
                return
            yield file.tell(), body[:details_at], body[details_at:features_at], rows
