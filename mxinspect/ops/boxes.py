"""What the detection operators share. Boxes are (..., 4), and tables (images, rows, columns)."""

import math

import numpy as np

from mxinspect.ops.base import supported
from mxinspect.program.builder import Value
from mxinspect.types import Array


def cells(height: int, width: int) -> Array:
    """The x and y of each cell of a map, row by row, as (cells, 1, 2)."""
    return np.indices((height, width))[::-1].reshape(2, -1, 1).transpose(1, 2, 0)


def column(table: Value, index: int) -> Value:
    return table.gather(table.builder.integers(index), -1)


def as_column(values: Value) -> Value:
    """With a last axis of size 1."""
    return values.reshape((*values.shape, 1))


def halves(boxes: Value) -> tuple[Value, Value]:
    """The two corners, or the centre and the size."""
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)


def joined(*parts: Value) -> Value:
    return parts[0].builder.concat(parts, -1)


def corners(centre: Value, size: Value) -> Value:
    return joined(centre - size / 2, centre + size / 2)


def centre_and_size(boxes: Value) -> tuple[Value, Value]:
    low, high = halves(boxes)
    return (low + high) / 2, high - low


def decoded(offsets: Value, centre: Value, size: Value, most_growth: float = math.inf) -> Value:
    """The corners of anchors that are moved by a share of their size, and grown by a logarithm."""
    shift, growth = halves(offsets)
    if most_growth < math.inf:
        growth = growth.op("Min", most_growth)
    return corners(shift * size + centre, growth.op("Exp") * size)


def best(scores: Value, count: int) -> tuple[Value, Value]:
    """Each image's highest scores and their positions. The first of equals comes first."""
    values, positions = scores.builder.multi_op("TopK", 2, scores, [count], axis=1)
    return values.shaped((scores.shape[0], count)), positions.shaped((scores.shape[0], count))


def rows_at(table: Value, positions: Value) -> Value:
    taken = table.op("GatherND", as_column(positions), batch_dims=1)
    return taken.shaped((*positions.shape, table.shape[2]))


def compacted(table: Value, kept: Value) -> Value:
    """The kept rows in their order, then rows of −1."""
    flags, positions = best(kept.cast(np.float32), kept.shape[1])
    return as_column(flags > 0).where(rows_at(table, positions), -1)


def padded(table: Value, count: int) -> Value:
    """Filled up to `count` rows with −1."""
    images, rows, width = table.shape
    return table.op("Pad", [0, 0, 0, 0, count - rows, 0], -1).shaped((images, count, width))


def surviving(
    boxes: Value, valid: Value, overlap: float, classes: Value | None = None, most: int = 0
) -> Value:
    """Which of each image's boxes, given best first, are left by non-maximum suppression.

    A box goes if its IoU with a better survivor of its class is above `overlap`.
    """
    supported(overlap >= 0, "a negative overlap threshold")
    builder, (images, count) = boxes.builder, valid.shape
    # ONNX would turn an inside-out box round. In MXNet it overlaps nothing.
    low, high = halves(boxes)
    boxes = joined(low, high.op("Max", low))

    # Ranks stand in for the scores, which leaves a runtime no ties to break.
    ranks = (builder.integers(count) - builder.arange(count)).cast(np.float32)
    ranks = (valid.cast(np.float32) * ranks).reshape((images, 1, count))
    if classes is not None:
        present = classes.op("Unique").op("Reshape", [-1, 1])
        ranks = ranks * classes.reshape((images, 1, count)).op("Equal", present).cast(np.float32)
    chosen = boxes.op("NonMaxSuppression", ranks, [most or count], min(overlap, 1), 0)

    places = chosen.op("Gather", [0, 2], axis=1)  # each is an image, a class and a box
    marks = chosen.op("Gather", builder.integers(2), axis=1) + 1
    marked = builder.full(valid.shape, 0, np.int64).op("ScatterND", places, marks)
    return marked.shaped(valid.shape) > 0
