"""Copying stored rows into a new output, as an update and a merge do."""

from collections.abc import Iterable, Iterator

import numpy as np

from mxinspect.inputs.batches import DETAILS, RowBatch, Span
from mxinspect.inputs.types import Reason
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status, read_rows, split_into_blocks
from mxinspect.store.run_info import RunInfo
from mxinspect.store.writer import Listing, RowWriter
from mxinspect.types import Array

_BLOCK_BYTES, _BLOCK_ROWS = 8 << 20, 16_384


def write_copy(
    new: RowWriter, listing: Listing, info: RunInfo, old_table: Array, batches: Iterable[RowBatch]
) -> None:
    """Create a new output and store these batches in it. Its paths must be temporary ones."""
    new.create_files(listing, info, old_table)
    with new.open():
        for batch in batches:
            new.write(batch)
    new.finish()


def read_batches(
    old: RecordReader, origins: Array, new: RowWriter, positions: Array, stamps: Array
) -> Iterator[RowBatch]:
    """Yield the results of some inputs that are done or failed, as if they were just computed.

    The inputs at `origins` in the old output go to the ascending `positions` of the new one, with
    these stamps.
    """
    owners, is_done = old.owners, old.status == Status.DONE
    reasons = np.where(old.input_status == Status.FAILED, old.input_reasons, Reason.NONE)[origins]
    # If the output takes video only from now on, its photos get times of 0.
    stored = {"times": np.zeros(len(owners), DETAILS["times"])} | old.details
    starts = np.searchsorted(owners, origins, "left")
    counts = np.searchsorted(owners, origins, "right") - starts
    # Each row has a slot, and so has each input without rows. A long video fills several blocks.
    bounds = np.append(0, np.cumsum(np.maximum(counts, 1)))
    slots_at_once = min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, new.row_bytes) + 1)
    for block in split_into_blocks(bounds[-1], slots_at_once):
        slots = np.arange(block.start, block.stop)
        inputs = np.searchsorted(bounds, slots, "right") - 1
        numbers, first, last = slots - bounds[inputs], inputs[0], inputs[-1]
        rows, has_row = starts[inputs] + numbers, numbers < counts[inputs]
        has_row[has_row] = is_done[rows[has_row]]
        rows, covered = rows[has_row], slice(first, last + 1)
        places = positions[covered].tolist()
        batch = RowBatch(
            dict.fromkeys(places, ""),
            {p: Reason(x) for p, x in zip(places, reasons[covered].tolist(), strict=True) if x},
            stamps=dict(zip(places, stamps[covered].tolist(), strict=True)),
            owners=positions[inputs[has_row]].tolist(),
            features={layer: read_rows(old.open_layer(layer), rows) for layer in old.info.layers},
            details={name: stored[name][rows] for name in new.details},
        )
        # In a copy, spans only need to be consecutive, so these count rows and not seconds.
        if numbers[0]:
            batch.extend_span(places[0], Span(since=numbers[0]))
        if block.stop < bounds[last + 1]:
            batch.extend_span(places[-1], Span(until=numbers[-1] + 1))
        yield batch
