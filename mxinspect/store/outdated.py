"""Finding the rows of an earlier release that this one would compute differently."""

import numpy as np

from mxinspect.inputs.source import Source
from mxinspect.media.revisions import DECODER_REVISION, may_decode_differently
from mxinspect.notices import log
from mxinspect.store.changes import MANY_INPUTS, Changes
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status, reading, split_into_row_blocks
from mxinspect.types import Array


def find_outdated_inputs(file: RecordReader, source: Source, changes: Changes) -> Array:
    """Return the positions of unchanged inputs whose rows this release may compute differently."""
    kept = changes.kept[~changes.is_unreadable[changes.kept]]
    if file.info.decoder_revision >= DECODER_REVISION or not len(kept):
        return np.empty(0, np.int64)
    if len(kept) > MANY_INPUTS:
        log.info("Checking once which rows of %s this release computes differently.", file.path)
    is_outdated = np.isin(changes.origins[kept], _find_owners_of_nan(file))
    if "height" in (settings := file.info.preprocessing):
        samples, exif = source.samples(kept.data), settings.get("exif", True)
        is_outdated |= np.fromiter((may_decode_differently(x, exif) for x in samples), bool)
    return np.asarray(kept[is_outdated])


def _find_owners_of_nan(file: RecordReader) -> Array:
    """Return the inputs with a row that holds NaN or infinity, which now counts as a failure."""
    is_finite = np.ones(len(file.owners), bool)
    with reading(file.rows_path):
        for rows in map(file.open_layer, file.info.layers):
            for block in split_into_row_blocks(rows):
                values = rows[block]
                is_finite[block] &= np.isfinite(values).reshape(len(values), -1).all(axis=1)
    return np.asarray(file.owners[~is_finite & (file.status == Status.DONE)])
