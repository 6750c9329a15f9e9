"""Applying Changes to an output: in place, or by copying its valid rows to new files."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from mxinspect.errors import OutputError, abridge
from mxinspect.files import writing
from mxinspect.inputs.batches import DETAILS, RowBatch
from mxinspect.inputs.source import Source
from mxinspect.store.changes import Changes
from mxinspect.store.formats import read_record
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status, read_rows
from mxinspect.store.run_info import RunInfo
from mxinspect.store.writer import RowWriter

_OUR_NAMES = {"features", "ids", "labels", "classes", "status", "reason", "stamps", "table"}
_OUR_NAMES |= {"input", "inputs", *DETAILS}
_BLOCK_BYTES, _BLOCK_INPUTS = 8 << 20, 16_384


def amend_in_place(writer: RowWriter, changes: Changes) -> None:
    """Mark the changed inputs as pending, and refresh the stamps of the others."""
    if len(stale := changes.stale):
        with writer.open():
            writer.mark_pending(stale.tolist())
    if len(restamped := changes.restamped):
        # This only spares the next run some reading, so a read-only output is no error.
        with suppress(OutputError), writer.open_statuses() as statuses:
            statuses.write_stamps(changes.select_stamps(restamped))


def refuse_added_datasets(file: RecordReader) -> None:
    """Raise if a user has put datasets in the record, which `rewrite_output` would lose."""
    if added := sorted(file.record.keys() - _OUR_NAMES):
        raise OutputError(
            f"{file.paths.record} has been given {abridge(added)}, which an update would "
            "lose. Move that out, or add --overwrite."
        )


def rewrite_output(writer: RowWriter, source: Source, info: RunInfo, changes: Changes) -> None:
    """Replace the output with one for today's inputs that has all the valid rows.

    The new files are made in a hidden folder. Once that is renamed, they count as the output.
    """
    paths, new = writer.paths, _make_staging_writer(writer, "draft")
    try:
        with writing(paths.path):
            new.paths.path.parent.mkdir()
        with read_record(paths) as old:
            writer.check_free_space(source, len(old.owners))
            new.create(source, info)
            with new.open():
                for batch in _read_valid_rows(old, changes, writer.row_bytes):
                    new.write(batch)
        new.finish()
        with writing(paths.path):
            for made, replaced in zip(new.paths.created, paths.created, strict=True):
                shutil.copymode(replaced, made)
            new.paths.path.parent.rename(paths.replacement)
    finally:
        finish_replacing(writer)


def finish_replacing(writer: RowWriter) -> None:
    """Move a finished rewrite into place, or delete an unfinished one. It needs the lock."""
    paths, ready = writer.paths, _make_staging_writer(writer, "ready").paths
    with writing(paths.path):
        shutil.rmtree(paths.replacement.with_suffix(".draft"), ignore_errors=True)
        if paths.replacement.exists():
            for new, old in zip(ready.created, paths.created, strict=True):
                with suppress(FileNotFoundError):  # it was moved before a kill
                    new.replace(old)
            paths.shards.unlink(missing_ok=True)
            shutil.rmtree(paths.replacement)


def _make_staging_writer(writer: RowWriter, stage: str) -> RowWriter:
    """Return a writer for the output's copy in the hidden folder of this stage."""
    paths = writer.paths
    suffix = ".h5" if paths.file_type == "hdf5" else paths.path.suffix
    return writer.moved_to(paths.replacement.with_suffix(f".{stage}") / f"rows{suffix}")


def _read_valid_rows(old: RecordReader, changes: Changes, row_bytes: int) -> Iterator[RowBatch]:
    """Yield the valid rows as if they had just been computed. A half-done video starts again."""
    kept = changes.kept[old.input_status[changes.origins[changes.kept]] == Status.DONE]
    owners, details = old.owners, old.details
    starts, stops = (np.searchsorted(owners, changes.origins[kept], x) for x in ("left", "right"))
    sizes = np.cumsum(np.maximum((stops - starts) * row_bytes, _BLOCK_BYTES // _BLOCK_INPUTS))
    for part in np.split(np.arange(len(kept)), np.flatnonzero(np.diff(sizes // _BLOCK_BYTES)) + 1):
        if not len(part):
            continue
        positions, counts = kept[part], stops[part] - starts[part]
        rows = np.arange(counts.sum()) + (starts[part] - counts.cumsum() + counts).repeat(counts)
        yield RowBatch(
            dict.fromkeys(positions.tolist(), ""),
            stamps=changes.select_stamps(positions),
            owners=positions.repeat(counts).tolist(),
            features={layer: read_rows(old.open_layer(layer), rows) for layer in old.info.layers},
            details={name: values[rows] for name, values in details.items()},
        )
