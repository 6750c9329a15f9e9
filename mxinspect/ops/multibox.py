"""The operators of MXNet's own SSD, which is SageMaker's detector."""

import math

import numpy as np

from mxinspect.ops import boxes
from mxinspect.ops.attributes import Floats
from mxinspect.ops.base import Operator, Target, operator
from mxinspect.ops.shapes import require, unify
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


@operator("_contrib_MultiBoxPrior", "_npx_multibox_prior")
class MultiBoxPrior(Operator):
    sizes: Floats = (1.0,)
    ratios: Floats = (1.0,)
    clip: bool = False
    steps: Floats = (-1.0, -1.0)
    offsets: Floats = (0.5, 0.5)

    shape_only_inputs = ("data",)
    summary_attrs = ("sizes", "ratios")

    def infer_shape(self, data: Shape) -> Shape:
        return 1, data[2] * data[3] * (len(self.sizes) + len(self.ratios) - 1), 4

    def lower(self, out: Target, data: Value) -> Value:
        height, width = data.shape[2:4]
        step_y, step_x = self.steps if min(self.steps) > 0 else (1 / height, 1 / width)
        centres = (boxes.list_cells(height, width) + self.offsets[::-1]) * (step_x, step_y)
        kinds = [(size, self.ratios[0]) for size in self.sizes]
        kinds += [(self.sizes[0], ratio) for ratio in self.ratios[1:]]
        sizes = [(s * math.sqrt(r) * height / width, s / math.sqrt(r)) for s, r in kinds]
        half = np.array(sizes) / 2
        anchors = np.concatenate([centres - half, centres + half], -1).reshape(out.shape)
        return data.like(anchors.clip(0, 1) if self.clip else anchors)


@operator("_contrib_MultiBoxTarget", "_npx_multibox_target")
class MultiBoxTarget(Operator):
    overlap_threshold: float = 0.5
    ignore_label: float = -1.0
    negative_mining_ratio: float = -1.0
    negative_mining_thresh: float = 0.5
    minimum_negative_samples: int = 0
    variances: Floats = _VARIANCES

    inputs = ("anchor", "label", "cls_pred")
    outputs = ("loc_target", "loc_mask", "cls_target")

    def infer_shape(self, anchor: Shape, label: Shape, scores: Shape) -> list[Shape]:
        unify([anchor, (1, scores[2], 4)])
        rows, count = label[0], anchor[1]
        return [(rows, 4 * count), (rows, 4 * count), (rows, count)]


@operator("_contrib_MultiBoxDetection", "_npx_multibox_detection")
class MultiBoxDetection(Operator):
    """Outputs rows of a class, a score and a box. A suppressed row gets the class −1."""

    clip: bool = True
    threshold: float = 0.01
    background_id: int = 0  # MXNet ignores this, and always uses class 0
    nms_threshold: float = 0.5
    force_suppress: bool = False
    variances: Floats = _VARIANCES
    nms_topk: int = -1

    inputs = ("cls_prob", "loc_pred", "anchor")
    summary_attrs = ("nms_threshold", "nms_topk")
    is_row_wise = True

    def infer_shape(self, scores: Shape, offsets: Shape, anchor: Shape) -> Shape:
        rows, _classes, count = scores
        require(anchor[1:] == (count, 4) and offsets[1:] == (4 * count,), "the anchors differ")
        return rows, count, 6

    def lower(self, out: Target, scores: Value, offsets: Value, anchors: Value) -> Value:
        images, count, _ = out.shape
        scores = scores.slice(1, 1, None)
        classes = scores.op("ArgMax", axis=1, keepdims=0).shaped((images, count)).cast(np.float32)
        scores = scores.reduce("ReduceMax", [1]).reshape((images, count))
        offsets = offsets.reshape((images, count, 4)) * offsets.like(self.variances)
        found = boxes.decode_offsets(offsets, *boxes.to_centre_and_size(anchors))
        found = found.op("Clip", 0, 1) if self.clip else found
        table = boxes.join_columns(boxes.as_column(classes), boxes.as_column(scores), found)

        valid = scores >= self.threshold
        unsorted = boxes.compact_rows(table, valid)
        if not 0 < self.nms_threshold <= 1:
            return unsorted
        considered = min(count, self.nms_topk) if self.nms_topk > 0 else count
        scores, order = boxes.find_top_k(valid.where(scores, -math.inf), considered)
        valid = scores > -math.inf
        table = boxes.as_column(valid).where(boxes.gather_rows(table, order), -1)
        classes = boxes.get_column(table, 0)
        # Here an overlap that equals the threshold also suppresses a box.
        overlap = float(np.nextafter(np.float32(self.nms_threshold), np.float32(0)))
        corners = table.slice(2, 2, 6)
        groups = None if self.force_suppress else classes.cast(np.int64)
        kept = boxes.find_survivors(corners, valid, overlap, groups)
        # MXNet writes the sorted best rows at the front, and leaves the unsorted rows after them.
        rest = out.builder.concat([table, unsorted.slice(1, considered, None)], 1).slice(2, 1, 6)
        classes = boxes.pad_rows(boxes.as_column(kept.where(classes, -1)), count)
        return boxes.join_columns(classes, rest)
