"""Joining the parts of a job into the output that a single run would have written."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.names import Names
from mxinspect.store.copying import read_batches, write_copy
from mxinspect.store.formats import choose_writer, read_record
from mxinspect.store.locking import FileWatch
from mxinspect.store.part_files import PartFile
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import split_into_blocks
from mxinspect.store.replacing import replace_output
from mxinspect.store.table_state import describe_old_table
from mxinspect.store.tables import check_table


class Merge:
    """Writes the parts of a job as one output. It holds the ids, labels and classes of all."""

    def __init__(self, parts: Sequence[PartFile], paths: OutputPaths) -> None:
        self._parts = parts
        # A part that began empty never chose an engine.
        first = next((each for each in parts if each.info.engine != "auto"), parts[0])
        paths.check_layers(first.row_shapes)
        with first.open() as file:
            self.classes, details = file.classes or None, tuple(file.details)
        self.ids, labels = Names(), []
        for part in parts:
            with part.open() as file:
                for block in split_into_blocks(part.inputs):
                    for name in file.read_input_ids(np.arange(block.start, block.stop)):
                        self.ids.append(name)
                if (own := file.input_labels) is not None:
                    labels.append(own)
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

    def lacks_only_table(self) -> bool:
        """Tell whether a merge of the same rows was stopped while it converted them to a table."""
        paths = self.writer.paths
        if not paths.is_table or paths.path.exists():
            return False
        with suppress(OutputError), read_record(paths) as file:
            if file.info != replace(self._info, others=file.info.others):
                return False
            stamps, status, start = file.stamps, file.input_status, 0
            for part in self._parts:
                own = slice(start, start + part.inputs)
                with part.open() as other:
                    has_same_content = np.array_equal(other.stamps, stamps[own])
                    if not (has_same_content and np.array_equal(other.input_status, status[own])):
                        return False
                start = own.stop
            return True
        return False

    def read_batches(self) -> Generator[RowBatch, None, None]:
        """Yield the results of all the inputs, with one part open at a time."""
        start = 0
        for part in self._parts:
            origins = np.arange(part.inputs)
            with part.open() as file:
                yield from read_batches(file, origins, self.writer, start + origins, file.stamps)
            start += part.inputs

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
