"""MXNet's RecordIO files of images, as written by im2rec and by insightface."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.labels import NumericLabels
from mxinspect.inputs.names import Names, select_ids
from mxinspect.inputs.reading import read_member
from mxinspect.inputs.source import Container
from mxinspect.inputs.types import MAX_BYTES, BadSample, Encoded, Reason
from mxinspect.notices import log
from mxinspect.signatures import IMAGE_SIGNATURE_BYTES, RECORDIO, has_image_signature
from mxinspect.text import format_count
from mxinspect.types import Array

_FRAME = struct.Struct("<4sI")  # magic; the part's kind in 3 bits, then its length in 29
_HEADER = struct.Struct("<IfQ8x")  # count of labels that follow, or else the one label; id
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_UNKNOWN_ID = 2**64 - 1
_PEEK_BYTES = 256  # enough for the header and the labels of most records


class RecordFile(Container):
    """The images of a .rec file, in its order. An .idx file is optional, and supplies the ids."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        scan = _RecordScan(path)
        if not scan.has_image and scan.is_cut and len(scan.offsets) < 2:
            raise InputError(
                f"{path} holds no images: it is cut off within its first image. Copy it again."
            )
        if not scan.has_image:
            raise InputError(
                f"{path} holds no images: there is no encoded image in its "
                f"{format_count(len(scan.offsets), 'record')}. If it holds tensors, as "
                "SageMaker's RecordIO-protobuf does, convert them to .npy or .npz."
            )
        keys, lost = _read_index(path, scan)
        if scan.is_cut or lost:
            log.warning(
                "%s is cut off at byte %d. Copy it again to get the rest.", path, scan.file_size
            )
        for _ in range(lost):
            scan.add(scan.file_size)

        records = np.flatnonzero(scan.is_image)
        if others := len(scan.offsets) - len(records):
            log.warning(
                "Left out %s of %s. Such records describe identities and hold no image.",
                format_count(others, "record"),
                path,
            )
        self._offsets = np.asarray(scan.offsets)[records]
        if keys:
            self.ids = Names(select_ids(keys, records.data)) if others else keys
        else:
            self.ids = Names(map(str, scan.choose_ids(records).data))
        self.labels = scan.labels.to_array(np.float32)
        if others and self.labels is not None and self.labels.ndim > 1:
            self.labels = self.labels[:, 0].copy()  # insightface's class

    def origins(self) -> list[Path]:
        return [self.path, *_find_index_files(self.path)]

    def samples(self, rows: Sequence[int]) -> Iterator[Encoded]:
        path, offsets = str(self.path), self._offsets.data
        for row in rows:
            yield Encoded(read_member, (path, offsets[row], _read_image), is_record=True)

    def sample_content(self) -> Iterator[bytes]:
        yield from super().sample_content()
        yield self._offsets.tobytes()


def read_record(file: IO[bytes], most: int = MAX_BYTES) -> tuple[bytes, int]:
    """Read the next record, and return its first `most` bytes and its whole length.

    The file is left at the record after it. Raises BadSample.
    """
    kind, data, total = _read_part(file, most, (_WHOLE, _FIRST))
    if kind == _WHOLE:
        return data, total
    parts = [data]
    while kind != _LAST:
        total += len(RECORDIO)  # the writer cut the record here and dropped these bytes
        kind, data, length = _read_part(file, max(0, most - total), (_MIDDLE, _LAST))
        parts.append(data)
        total += length
    return RECORDIO.join(parts)[:most], total


def _read_part(file: IO[bytes], most: int, kinds: tuple[int, int]) -> tuple[int, bytes, int]:
    """Read a part of a record, and return its kind, its first `most` bytes and its length."""
    if len(frame := file.read(_FRAME.size)) < _FRAME.size:
        raise BadSample(Reason.TRUNCATED)
    magic, word = _FRAME.unpack(frame)
    kind, length = word >> 29, word & 2**29 - 1
    if magic != RECORDIO or kind not in kinds:
        raise BadSample(Reason.CORRUPT)
    wanted = length if length < most else most
    if len(data := file.read(wanted)) < wanted:
        raise BadSample(Reason.TRUNCATED)
    file.seek(length - wanted + -length % 4, 1)
    return kind, data, length


def _find_image_start(record: bytes) -> int:
    """Return the offset within a record at which its header and labels end."""
    return _HEADER.size + 4 * int.from_bytes(record[:4], "little")


def _read_image(file: IO[bytes]) -> bytes:
    record, length = read_record(file)
    if length > MAX_BYTES:
        raise BadSample(Reason.TOO_LARGE)
    return record[_find_image_start(record) :]


class _RecordScan:
    """The offset and header of every record in a file. `labels` has rows for the images only."""

    def __init__(self, path: Path) -> None:
        self.offsets, self.header_ids, self.is_image = array("q"), array("Q"), array("b")
        self.labels = NumericLabels()
        self.has_image = self.is_cut = False
        self.file_size = path.stat().st_size
        with path.open("rb") as file:
            while (offset := file.tell()) < self.file_size and not self.is_cut:
                try:
                    self._scan_record(file, offset)
                except BadSample as error:
                    if error.reason is not Reason.TRUNCATED:
                        raise InputError(
                            f"{path} is damaged or is not RecordIO: after "
                            f"{format_count(len(self.offsets), 'record')}, no valid record starts "
                            f"at byte {offset}. Copy or pack it again."
                        ) from None
                    self.is_cut = True
                    self.add(offset)
            self.is_cut |= file.tell() > self.file_size

    def add(self, offset: int, header_id: int = _UNKNOWN_ID, labels: Sequence[float] = ()) -> None:
        """Add a record that gets a row: an image, or a damaged record that will fail."""
        self.offsets.append(offset)
        self.header_ids.append(header_id)
        self.is_image.append(True)
        self.labels.append(labels)

    def choose_ids(self, records: Array) -> Array:
        """Return the ids that im2rec wrote into the headers, or record numbers if ids repeat."""
        found = np.asarray(self.header_ids)[records]
        if self.is_cut and found[-1] == _UNKNOWN_ID and len(found) > 1:
            found[-1] = found[:-1].max() + np.uint64(1)
        ordered = np.sort(found)
        return records if (ordered[1:] == ordered[:-1]).any() else found

    def _scan_record(self, file: IO[bytes], offset: int) -> None:
        """Read the header and labels of the record at `offset`, and add it to the scan."""
        record, length = read_record(file, _PEEK_BYTES)
        start = _find_image_start(record)
        if start > length:  # too short for the header that it declares
            self.add(offset)
            return
        if start + IMAGE_SIGNATURE_BYTES > _PEEK_BYTES:
            file.seek(offset)
            record, _ = read_record(file, start + IMAGE_SIGNATURE_BYTES)
        count, label, header_id = _HEADER.unpack_from(record)
        if count == 2 and start == length:  # insightface: a range of records, and no image
            self.offsets.append(offset)
            self.header_ids.append(header_id)
            self.is_image.append(False)
            return
        labels = struct.unpack_from(f"<{count}f", record, _HEADER.size) if count else (label,)
        self.add(offset, header_id, labels)
        self.has_image = self.has_image or has_image_signature(record[start:])


def _find_index_files(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, map(path.with_suffix, (".idx", ".IDX")))


def _read_index(path: Path, scan: _RecordScan) -> tuple[Names | None, int]:
    """Return the keys in a matching .idx file, and the number of records lost from the end."""
    index = next(_find_index_files(path), None)
    if index is None:
        return None, 0
    keys, listed = Names(), array("q")
    try:
        with index.open(encoding="utf-8-sig") as lines:
            for line in filter(str.strip, lines):
                key, offset = line.rsplit(maxsplit=1)
                keys.append(key.strip())
                listed.append(int(offset))
    except (OSError, ValueError, OverflowError):
        log.warning("%s is not an index of keys and offsets, so it is ignored.", index)
        return None, 0
    order = np.argsort(listed, kind="stable")
    within, beyond = np.split(np.asarray(listed)[order], [len(scan.offsets)])
    if not np.array_equal(within, scan.offsets) or (beyond < scan.file_size).any():
        log.warning("%s is out of date: it does not match %s, so it is ignored.", index, path.name)
        return None, 0
    is_sorted = (np.diff(order) > 0).all()
    return keys if is_sorted else Names(keys.iterate_exact(order.data)), len(beyond)
