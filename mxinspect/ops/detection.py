"""Operators on boxes. Those that only training uses have shape rules but no translation."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from mxinspect.ops import boxes
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import require
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_BoxFormat = Literal["corner", "center"]


def _as_corners(given: Value, form: _BoxFormat) -> Value:
    return given if form == "corner" else boxes.to_corners(*boxes.split_halves(given))


@operator("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
class BoxSuppression(Operator):
    overlap_thresh: float = 0.5
    valid_thresh: float = 0.0
    topk: int = -1
    coord_start: int = 2
    score_index: int = 1
    id_index: int = -1
    background_id: int = -1
    force_suppress: bool = False
    in_format: _BoxFormat = "corner"
    out_format: _BoxFormat = "corner"

    outputs = ("output0",)
    hidden_outputs = ("output1",)
    summary_attrs = ("overlap_thresh", "topk")

    def is_row_wise_at(self, rank: int) -> bool:
        return rank > 2

    def infer_shape(self, data: Shape) -> list[Shape]:
        *_, _count, width = data
        require(0 <= self.coord_start <= width - 4, "coord_start is out of range")
        require(0 <= self.score_index < width, "score_index is out of range")
        require(self.id_index < width, "id_index is out of range")
        return [data, (*data[:-1], 1)]

    def lower(self, out: Target, data: Value) -> Value:
        if self.topk == 0:
            return data
        *leading, count, width = data.shape
        table = data.reshape((math.prod(leading), count, width))
        scores = boxes.get_column(table, self.score_index)
        valid = scores > self.valid_thresh
        if self.id_index >= 0:
            is_background = boxes.get_column(table, self.id_index).op("Equal", self.background_id)
            valid = valid.op("And", is_background.op("Not"))
        considered = count if self.topk < 0 else min(count, self.topk)
        scores, order = boxes.find_top_k(valid.where(scores, -math.inf), considered)
        table = boxes.gather_rows(table, order)

        by_class = self.id_index >= 0 and not self.force_suppress
        kept = boxes.find_survivors(
            _as_corners(self._get_coordinates(table), self.in_format),
            scores > -math.inf,
            self.overlap_thresh,
            boxes.get_column(table, self.id_index).cast(np.int64) if by_class else None,
        )
        table = self._convert_box_format(boxes.compact_rows(table, kept))
        return boxes.pad_rows(table, count).reshape(out.shape)

    def _get_coordinates(self, table: Value) -> Value:
        return table.slice(2, self.coord_start, self.coord_start + 4)

    def _convert_box_format(self, table: Value) -> Value:
        if self.in_format == self.out_format:
            return table
        old = self._get_coordinates(table)
        if self.out_format == "corner":
            new = _as_corners(old, self.in_format)
        else:
            new = boxes.join_columns(*boxes.to_centre_and_size(old))
        # MXNet treats any box that starts with a negative number as padding.
        parts = (
            table.slice(2, 0, self.coord_start),
            (old.slice(2, 0, 1) < 0).where(old, new),
            table.slice(2, self.coord_start + 4, None),
        )
        return boxes.join_columns(*(part for part in parts if part.shape[2]))


@operator("_contrib_box_iou")
class BoxOverlap(Operator):
    format: _BoxFormat = "corner"

    inputs = ("lhs", "rhs")

    def infer_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        require(lhs[-1] == rhs[-1] == 4, "a box has four coordinates")
        return lhs[:-1] + rhs[:-1]

    def lower(self, out: Target, lhs: Value, rhs: Value) -> Value:
        def compute_area(low: Value, high: Value) -> Value:
            return (high - low).op("Relu").reduce("ReduceProd", [-1])

        lhs = lhs.reshape((math.prod(lhs.shape[:-1]), 1, 4))
        rhs = rhs.reshape((1, math.prod(rhs.shape[:-1]), 4))
        left, right = (boxes.split_halves(_as_corners(side, self.format)) for side in (lhs, rhs))
        shared = compute_area(left[0].op("Max", right[0]), left[1].op("Min", right[1]))
        union = compute_area(*left) + compute_area(*right) - shared
        return (shared > 0).where(shared / union, 0).reshape(out.shape)


@operator("_contrib_box_decode")
class BoxDecode(Operator):
    std0: float = 1.0
    std1: float = 1.0
    std2: float = 1.0
    std3: float = 1.0
    clip: float = -1.0
    format: _BoxFormat = "center"

    inputs = ("data", "anchors")
    is_row_wise = True

    def infer_shape(self, data: Shape, anchors: Shape) -> Shape:
        _rows, count, width = data
        require(width == anchors[-1] == 4, "a box has four coordinates")
        require(math.prod(anchors) == 4 * count, f"it needs one set of {count} anchors")
        return data

    def lower(self, out: Target, data: Value, anchors: Value) -> Value:
        anchors = anchors.reshape((1, *data.shape[1:]))
        split = boxes.to_centre_and_size if self.format == "corner" else boxes.split_halves
        offsets = data * data.like([self.std0, self.std1, self.std2, self.std3])
        clip = self.clip if self.clip > 0 else math.inf
        return boxes.decode_offsets(offsets, *split(anchors), clip)


@operator("_contrib_bipartite_matching")
class BipartiteMatching(Operator):
    threshold: float
    is_ascend: bool = False
    topk: int = -1

    outputs = ("output0", "output1")

    def infer_shape(self, data: Shape) -> list[Shape]:
        return [data[:-1], (*data[:-2], data[-1])]


@operator("_contrib_box_encode")
class BoxEncode(Operator):
    inputs = ("samples", "matches", "anchors", "refs", "means", "stds")
    outputs = ("output0", "output1")

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape | None]:
        return None, None, None, (4,), (4,)

    def infer_shape(self, *inputs: Shape) -> list[Shape]:
        return [inputs[2]] * 2  # the shape of the anchors
