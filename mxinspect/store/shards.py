"""The file of shards, to which a run of format 2 appends its rows.

A shard is a header, an entry and a stamp for each input that it covers, the details of its rows,
and their features. The file ends at the first shard whose checksum fails, such as one that a kill
cut off.
"""

import os
import struct
import zlib
from array import array
from collections import Counter
from functools import cached_property
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from mxinspect.inputs.batches import DETAILS, RowBatch
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAMP, STAMP
from mxinspect.store.migrate import make_shard_seed
from mxinspect.store.record import Status, read_rows
from mxinspect.store.run_info import RunInfo
from mxinspect.types import Array, Arrays

_CHECKSUM, _COUNTS = struct.Struct("<I"), struct.Struct("<II")
_ENTRY = np.dtype(
    [("input", "<i8"), ("rows", "<i8"), ("since", "<f8"), ("until", "<f8"), ("reason", "u1")]
)
"""`since` and `until` are those of the input's Span. An `until` of NaN ends the input."""
_HAS_STAMPS = 1 << 31
"""This bit is set in the count of inputs, except by the releases whose shards had no stamps."""


class ShardIndex(NamedTuple):
    """What the complete shards of a file hold, in the order in which it was written."""

    entries: Array
    stamps: Array
    details: Array
    offsets: Array
    """Where each row's features lie in the file."""
    size: int


class ShardFormat:
    """Encodes and reads the shards of one record. Those of another run fail its checksums."""

    def __init__(self, record: h5py.File, info: RunInfo) -> None:
        stored = np.dtype(info.dtype).newbyteorder("<")
        shapes = {layer: record[f"features/{layer}"].shape[1:] for layer in info.layers}
        self.features = np.dtype([(layer, stored, shape) for layer, shape in shapes.items()])
        self.details = np.dtype([(name, x) for name, x in DETAILS.items() if name in record])
        self._seed = make_shard_seed(record.attrs)

    def encode_shard(self, batch: RowBatch, features: Arrays) -> bytes:
        counts = Counter(batch.owners)
        entries = [
            (p, counts[p], *batch.span_of(p), batch.failures.get(p, 0)) for p in batch.inputs
        ]
        stamps = [batch.stamps.get(position, NO_STAMP) for position in batch.inputs]
        parts = [np.array(entries, _ENTRY), np.array(stamps, "<i8")]
        for dtype, columns in ((self.details, batch.details), (self.features, features)):
            parts.append(np.empty(len(batch.owners), dtype))
            for name, values in columns.items():
                parts[-1][name] = values
        body = _COUNTS.pack(len(entries) | _HAS_STAMPS, len(batch.owners))
        body += b"".join(part.tobytes() for part in parts)
        return _CHECKSUM.pack(zlib.crc32(body, self._seed)) + body

    def index_shards(self, file: BinaryIO | None) -> ShardIndex:
        """Read a file of shards up to the first one that is damaged."""
        entries, stamps, details = bytearray(), bytearray(), bytearray()
        offsets, end = array("q"), 0
        step, header_size = self.features.itemsize, _CHECKSUM.size + _COUNTS.size
        size = os.fstat(file.fileno()).st_size if file else 0
        while file and len(header := file.read(header_size)) == header_size:
            (checksum,), counts = _CHECKSUM.unpack_from(header), header[_CHECKSUM.size :]
            inputs, rows = _COUNTS.unpack(counts)
            has_stamps, inputs = divmod(inputs, _HAS_STAMPS)
            stamps_at, stamps_size = inputs * _ENTRY.itemsize, inputs * STAMP.itemsize
            details_at = stamps_at + (stamps_size if has_stamps else 0)
            features_at = details_at + rows * self.details.itemsize
            if (length := features_at + rows * step) > size - file.tell():
                break
            body = file.read(length)
            if zlib.crc32(body, zlib.crc32(counts, self._seed)) != checksum:
                break
            entries += body[:stamps_at]
            stamps += body[stamps_at:details_at] if has_stamps else bytes(stamps_size)
            details += body[details_at:features_at]
            end = file.tell()
            offsets.extend(end - step * row for row in range(rows, 0, -1))
        return ShardIndex(
            np.frombuffer(entries, _ENTRY),
            np.frombuffer(stamps, "<i8").reshape(-1, len(NO_STAMP)),
            np.frombuffer(details, self.details),
            np.frombuffer(offsets, np.int64),
            end,
        )

    def read_features(self, file: BinaryIO, offsets: Array) -> Array:
        """Return the features at these offsets, with one read for each run of neighbours."""
        step, data = self.features.itemsize, bytearray()
        for run in np.split(offsets, np.flatnonzero(np.diff(offsets) != step) + 1):
            file.seek(run[0])
            data += file.read(len(run) * step)
        return np.frombuffer(data, self.features)


class ShardOverlay:
    """The rows of a record and of its shards together, in the order of their inputs.

    An input that the shards begin again loses its earlier rows. `status` and `reasons` start as the
    record's own.
    """

    def __init__(
        self,
        record: h5py.File,
        shard_format: ShardFormat,
        file: BinaryIO | None,
        status: Array,
        reasons: Array,
    ) -> None:
        self.status, self.reasons = status, reasons
        self._record, self._file, self.format = record, file, shard_format
        self._index = shard_format.index_shards(file)
        self.shard_bytes = self._index.size

        entries, stored = self._index.entries, record["input"][:]
        inputs, numbers = entries["input"], np.arange(len(entries))
        begun_at = np.full(len(record["inputs/ids"]), -1)
        np.maximum.at(begun_at, inputs, np.where(entries["since"] == 0, numbers, -1))
        self._is_live = is_live = (numbers >= begun_at[inputs]) & _follows_without_gap(entries)
        self._apply_entries(entries[is_live])

        owners = np.concatenate([stored, inputs.repeat(entries["rows"])])
        kept = np.flatnonzero(np.append(begun_at[stored] < 0, is_live.repeat(entries["rows"])))
        # Each row's number, counted through the record's rows and then those of the shards.
        self._places = kept[np.argsort(owners[kept], kind="stable")]
        self._stored = len(stored)
        self.owners: Array = owners[self._places]

    @cached_property
    def details(self) -> Arrays:
        return {name: self.read_detail(name) for name in self.format.details.names or ()}

    def read_detail(self, name: str) -> Array:
        """Return one column of `details`, without keeping it in memory."""
        added = self._index.details[name]
        both = np.concatenate([self._record[name], added]) if self._stored else added
        return np.asarray(both[self._places])

    def apply_stamps(self, stamps: Array) -> Array:
        """Put the stamps that the shards have into those of the record, and return these."""
        is_stamped = self._is_live & (self._index.stamps[:, -1] != NO_CHECKSUM)
        inputs = self._index.entries["input"][is_stamped]
        for field in range(len(NO_STAMP)):  # one at a time, to save memory
            stamps[inputs, field] = self._index.stamps[is_stamped, field]
        return stamps

    def matches_record(self) -> bool:
        """Tell whether the shards add nothing to what the record says by itself."""
        return (
            np.array_equal(self._places, np.arange(self._stored))
            and np.array_equal(self.status, self._record["inputs/status"])
            and np.array_equal(self.reasons, self._record["inputs/reason"])
        )

    def read_features(self, layer: str, rows: Array) -> Array:
        places, stored = self._places[rows], self._record[f"features/{layer}"]
        values = np.empty((len(places), *stored.shape[1:]), stored.dtype)
        if (is_stored := places < self._stored).any():
            values[is_stored] = read_rows(stored, places[is_stored])
        if self._file and not is_stored.all():
            offsets = self._index.offsets[places[~is_stored] - self._stored]
            values[~is_stored] = self.format.read_features(self._file, offsets)[layer]
        return values

    def _apply_entries(self, entries: Array) -> None:
        """Set each input's status and failure reason, and where each unfinished video goes on."""
        # An input's last entry says whether it ended. It failed if any of its entries did.
        inputs, from_end = np.unique(entries["input"][::-1], return_index=True)
        until = entries["until"][::-1][from_end]
        self.reasons[inputs] = 0
        np.maximum.at(self.reasons, entries["input"], entries["reason"])
        self.status[inputs] = np.where(self.reasons[inputs], Status.FAILED, Status.DONE)
        is_open = ~np.isnan(until)
        self.status[inputs[is_open]] = Status.PENDING
        self.begun = dict(zip(inputs[is_open].tolist(), until[is_open].tolist(), strict=True))


def _follows_without_gap(entries: Array) -> Array:
    """Tell which entries start an input, or continue it exactly where it last stopped.

    Others can only come from two runs that wrote at once, and would double or skip some rows.
    """
    follows, reached = np.ones(len(entries), bool), dict[int, float]()
    parts = np.flatnonzero(np.isin(entries["input"], entries["input"][entries["since"] != 0]))
    for number, (position, _, since, until, _) in zip(parts, entries[parts].tolist(), strict=True):
        follows[number] = since in (0, reached.get(position))
        if follows[number]:
            reached[position] = until
    return follows
