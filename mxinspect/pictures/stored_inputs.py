"""Finding the inputs that an output's rows were computed from."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import MxinspectError
from mxinspect.inputs.checksums import checksum, strip_landmarks
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.names import Names
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.reading import read_file
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import ImageFiles, exists, is_file
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAMP, NO_STAT, Stamp, stat_file
from mxinspect.inputs.tables.addresses import find_local_file, is_address
from mxinspect.inputs.types import BadSample, Sample
from mxinspect.neighbours.records import prefer_record
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.types import Array, Arrays


class RowOrigin(NamedTuple):
    """What an output stores about the input of one row."""

    input_id: str
    stamp: Stamp
    """NO_STAMP if the output has none."""
    details: Arrays
    """The box or time that identifies the row's face or frame."""
    has_landmarks: bool
    """Whether the stamp's checksum also covers landmarks from a list."""


def read_origins(file: RowReader, rows: Array) -> list[RowOrigin]:
    """Return the origin of each of these rows."""
    names, stamps, details = file.read_ids(rows), _read_stamps(file, rows).tolist(), file.details
    has_landmarks = bool(file.info.face_alignment)
    return [
        RowOrigin(
            file.to_input_id(name),
            tuple(stamp),
            {k: x[row] for k, x in details.items()},
            has_landmarks,
        )
        for row, name, stamp in zip(rows, names, stamps, strict=True)
    ]


def list_input_files(file: RowReader, root: Path) -> Source:
    """Return every file that the output's ids name, so that the guard can protect them."""
    names = map(file.to_input_id, file.read_ids(np.arange(len(file.status))))
    return ImageFiles(
        root, Names(str(find_local_file(x, root)) if is_address(x) else x for x in names)
    )


def find_samples(origins: Iterable[RowOrigin], root: Path) -> Iterator[Sample | None]:
    """Yield the input of each origin, or None if it is missing or has changed since the run.

    An id is a path that may lead into an archive. The origins should be in the order of their
    rows, so that each archive is opened once and read forwards.
    """
    root = root.absolute()

    def find_existing_part(origin: RowOrigin) -> Path:
        path = find_local_file(origin.input_id, root)
        return next(filter(exists, (path, *path.parents)), path)

    for existing, group in groupby(origins, find_existing_part):
        inputs = [(find_local_file(x.input_id, root), x.stamp, x.has_landmarks) for x in group]
        source, rows = _open_container(existing, {path for path, _, _ in inputs} - {existing})
        for (path, stamp, has_landmarks), repeats in groupby(inputs):  # a video has many rows
            sample: Sample | None = path if path == existing else None
            if source and path in rows:
                with suppress(MxinspectError):
                    sample = next(source.samples([rows[path]]))
            is_valid = sample is not None and _is_unchanged(sample, stamp, has_landmarks)
            yield from (sample if is_valid else None for _ in repeats)


def _open_container(path: Path, members: set[Path]) -> tuple[Source | None, dict[Path, int]]:
    """Open an archive or a similar file, and return the rows of those members that it has."""
    if members and is_file(path):
        wanted = {member.relative_to(path).as_posix() for member in members}
        with suppress(MxinspectError):
            source = open_source(path)
            return source, {path / x: row for row, x in enumerate(source.ids) if x in wanted}
    return None, {}


def _is_unchanged(sample: Sample, stamp: Stamp, has_landmarks: bool) -> bool:
    """Return whether a sample is what the run read. It is True if no checksum was stored."""
    has_same_stat = isinstance(sample, str | Path) and stat_file(sample) == stamp[:-1] != NO_STAT
    if has_same_stat or stamp[-1] == NO_CHECKSUM:
        return True
    stored, found = stamp[-1], checksum(sample)
    if has_landmarks:
        stored, found = strip_landmarks(stored), strip_landmarks(found)
    if stored == found:
        return True
    if isinstance(sample, str | Path) and not is_video(sample):
        with suppress(BadSample, OSError):  # if unpacked from a .tar.gz, it was stamped as bytes
            return stamp[-1] == checksum(read_file(str(sample))[0])
    return False


def _read_stamps(file: RowReader, rows: Array) -> Array:
    """Return the stamp of each row's input. A Parquet table has them in the record beside it."""
    with prefer_record(file) as found:
        # The first release stored none.
        if isinstance(found, RecordReader) and "stamps" in found.input_datasets:
            return np.asarray(found.stamps[found.owners[rows]])
    return np.tile(NO_STAMP, (len(rows), 1))
