"""Helpers for the detection operators. Boxes are (..., 4), and tables (images, rows, columns)."""

import math

import numpy as np

from mxinspect.ops.base import check_supported
from mxinspect.program.builder import Value
from mxinspect.types import Array


def list_cells(height: int, width: int) -> Array:
    """Return the x and y of each cell of a feature map, row by row, as (cells, 1, 2)."""
    return np.indices((height, width))[::-1].reshape(2, -1, 1).transpose(1, 2, 0)


def get_column(table: Value, index: int) -> Value:
    return table.gather(table.builder.integers(index), -1)


def as_column(values: Value) -> Value:
    """Add a last axis of size 1."""
    return values.reshape((*values.shape, 1))


def split_halves(boxes: Value) -> tuple[Value, Value]:
    """Split boxes into their two corners, or into their centre and size."""
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)


def join_columns(*parts: Value) -> Value:
    return parts[0].builder.concat(parts, -1)


def to_corners(centre: Value, size: Value) -> Value:
    return join_columns(centre - size / 2, centre + size / 2)


def to_centre_and_size(boxes: Value) -> tuple[Value, Value]:
    low, high = split_halves(boxes)
    return (low + high) / 2, high - low


def decode_offsets(offsets: Value, centre: Value, size: Value, clip: float = math.inf) -> Value:
    """Return the corners of anchors moved by a fraction of their size and scaled by exp(offset)."""
    shift, growth = split_halves(offsets)
    if clip < math.inf:
        growth = growth.op("Min", clip)
    return to_corners(shift * size + centre, growth.op("Exp") * size)


def find_top_k(scores: Value, count: int) -> tuple[Value, Value]:
    """Return each image's highest scores and their positions. Equal scores keep their order."""
    values, positions = scores.builder.multi_op("TopK", 2, scores, [count], axis=1)
    return values.shaped((scores.shape[0], count)), positions.shaped((scores.shape[0], count))


def gather_rows(table: Value, positions: Value) -> Value:
    """Return the rows at `positions` from each image's table."""
    taken = table.op("GatherND", as_column(positions), batch_dims=1)
    return taken.shaped((*positions.shape, table.shape[2]))


def compact_rows(table: Value, kept: Value) -> Value:
    """Move the kept rows to the front, in order, and fill the other rows with −1."""
    flags, positions = find_top_k(kept.cast(np.float32), kept.shape[1])
    return as_column(flags > 0).where(gather_rows(table, positions), -1)


def pad_rows(table: Value, count: int) -> Value:
    """Pad each image's table to `count` rows with −1."""
    images, rows, width = table.shape
    return table.op("Pad", [0, 0, 0, 0, count - rows, 0], -1).shaped((images, count, width))


def find_survivors(
    boxes: Value, valid: Value, overlap: float, classes: Value | None = None, limit: int = 0
) -> Value:
    """Return a mask of the boxes, given best first, that non-maximum suppression keeps.

    A box is removed if its IoU with a better surviving box of its class is above `overlap`.
    """
    check_supported(overlap >= 0, "a negative overlap threshold")
    builder, (images, count) = boxes.builder, valid.shape
    # ONNX would swap the corners of an inverted box. In MXNet such a box overlaps nothing.
    low, high = split_halves(boxes)
    boxes = join_columns(low, high.op("Max", low))

    # Ranks replace the scores, so that the runtime has no ties to break.
    ranks = (builder.integers(count) - builder.arange(count)).cast(np.float32)
    ranks = (valid.cast(np.float32) * ranks).reshape((images, 1, count))
    if classes is not None:
        present = classes.op("Unique").op("Reshape", [-1, 1])
        ranks = ranks * classes.reshape((images, 1, count)).op("Equal", present).cast(np.float32)
    chosen = boxes.op("NonMaxSuppression", ranks, [limit or count], min(overlap, 1), 0)

    places = chosen.op("Gather", [0, 2], axis=1)  # each is an image, a class and a box
    marks = chosen.op("Gather", builder.integers(2), axis=1) + 1
    marked = builder.full(valid.shape, 0, np.int64).op("ScatterND", places, marks)
    return marked.shaped(valid.shape) > 0
