"""Joining the parts of a job into the output that a single run would have written."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.names import Names
from mxinspect.store.copying import read_batches, write_copy
from mxinspect.store.finishing import finish_output
from mxinspect.store.formats import choose_writer, read_record
from mxinspect.store.locking import FileWatch
from mxinspect.store.part_files import PartFile, read_version
from mxinspect.store.paths import OutputPaths
from mxinspect.store.replacing import replace_output
from mxinspect.store.table_state import describe_old_table
from mxinspect.store.tables import check_table


class Merge:
    """The output that all the parts of a job make. It is their Listing too."""

    def __init__(self, parts: Sequence[PartFile], paths: OutputPaths) -> None:
        self._parts = parts
        first = next((each for each in parts if each.ids), parts[0])  # an empty part ran no engine
        paths.check_layers(first.row_shapes)
        with read_record(first.paths) as file:
            self.classes, details = file.classes or None, tuple(file.details)
        self.ids = Names(chain.from_iterable(each.ids for each in parts))
        labels = [each.labels for each in parts if each.labels is not None]
        self.labels = np.concatenate(labels, dtype=labels[0].dtype) if labels else None
        self._info = replace(
            first.info,
            part=None,
            inputs_listing=first.part["inputs_listing"],
            decoder_revision=min(each.info.decoder_revision for each in parts),
        )
        self.writer = choose_writer(
            paths, len(self.ids), first.row_shapes, first.info.dtype, details
        )
        check_table(self.writer)

    def read_batches(self) -> Generator[RowBatch, None, None]:
        """Yield the results of all the inputs, with one part open at a time."""
        start = 0
        for part in self._parts:
            origins = np.arange(len(part.ids))
            with read_record(part.paths) as file:
                _refuse_changed(part)
                yield from read_batches(file, origins, self.writer, start + origins, file.stamps)
            _refuse_changed(part)
            start += len(origins)

    def write(self, batches: Iterable[RowBatch], lock: FileWatch) -> None:
        """Store the batches of `read_batches`. Any existing output stays until all are copied."""
        writer, paths = self.writer, self.writer.paths
        writer.check_free_space(self, sum(each.rows for each in self._parts))
        with replace_output(paths) as staged:
            write_copy(
                writer.moved_to(staged), self, self._info, describe_old_table(paths), batches
            )
            lock.check()
            if paths.is_table:
                paths.path.unlink(missing_ok=True)
        finish_output(writer)


def _refuse_changed(part: PartFile) -> None:
    if read_version(part.paths) != part.version:
        raise OutputError(f"{part} changed during the merge. Merge when its run has ended.")
