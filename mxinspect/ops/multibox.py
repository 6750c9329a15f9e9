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

    shape_only = ("data",)
    shown = ("sizes", "ratios")

    def infer(self, data: Shape) -> Shape:
        return 1, data[2] * data[3] * (len(self.sizes) + len(self.ratios) - 1), 4

    def lower(self, out: Target, data: Value) -> Value:
        height, width = data.shape[2:4]
        step_y, step_x = self.steps if min(self.steps) > 0 else (1 / height, 1 / width)
        centres = (boxes.cells(height, width) + self.offsets[::-1]) * (step_x, step_y)
        kinds = [(size, self.ratios[0]) for size in self.sizes]
        kinds += [(self.sizes[0], ratio) for ratio in self.ratios[1:]]
        sizes = [(s * math.sqrt(r) * height / width, s / math.sqrt(r)) for s, r in kinds]
        reach = np.array(sizes) / 2
        anchors = np.concatenate([centres - reach, centres + reach], -1).reshape(out.shape)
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

    def infer(self, anchor: Shape, label: Shape, scores: Shape) -> list[Shape]:
        unify([anchor, (1, scores[2], 4)])
        rows, count = label[0], anchor[1]
        return [(rows, 4 * count), (rows, 4 * count), (rows, count)]


@operator("_contrib_MultiBoxDetection", "_npx_multibox_detection")
class MultiBoxDetection(Operator):
    """Its rows are a class, a score and a box. A suppressed row loses only its class."""

    clip: bool = True
    threshold: float = 0.01
    background_id: int = 0  # MXNet takes the first class, whatever this says
    nms_threshold: float = 0.5
    force_suppress: bool = False
    variances: Floats = _VARIANCES
    nms_topk: int = -1

    inputs = ("cls_prob", "loc_pred", "anchor")
    shown = ("nms_threshold", "nms_topk")
    keeps_rows = True

    def infer(self, scores: Shape, offsets: Shape, anchor: Shape) -> Shape:
        rows, _classes, count = scores
        require(anchor[1:] == (count, 4) and offsets[1:] == (4 * count,), "the anchors differ")
        return rows, count, 6

    def lower(self, out: Target, scores: Value, offsets: Value, anchors: Value) -> Value:
        images, count, _ = out.shape
        scores = scores.slice(1, 1, None)
        classes = scores.op("ArgMax", axis=1, keepdims=0).shaped((images, count)).cast(np.float32)
        scores = scores.reduce("ReduceMax", [1]).reshape((images, count))
        offsets = offsets.reshape((images, count, 4)) * offsets.like(self.variances)
        found = boxes.decoded(offsets, *boxes.centre_and_size(anchors))
        found = found.op("Clip", 0, 1) if self.clip else found
        table = boxes.joined(boxes.as_column(classes), boxes.as_column(scores), found)

        valid = scores >= self.threshold
        unsorted = boxes.compacted(table, valid)
        if not 0 < self.nms_threshold <= 1:
            return unsorted
        considered = min(count, self.nms_topk) if self.nms_topk > 0 else count
        scores, order = boxes.best(valid.where(scores, -math.inf), considered)
        valid = scores > -math.inf
        table = boxes.as_column(valid).where(boxes.rows_at(table, order), -1)
        classes = boxes.column(table, 0)
        kept = boxes.surviving(
            table.slice(2, 2, 6),
            valid,
            float(
                np.nextafter(np.float32(self.nms_threshold), np.float32(0))
            ),  # reaching it counts
            None if self.force_suppress else classes.cast(np.int64),
        )
        # MXNet sorts the best rows into place, and leaves what was there behind them.
        rest = out.builder.concat([table, unsorted.slice(1, considered, None)], 1).slice(2, 1, 6)
        return boxes.joined(boxes.padded(boxes.as_column(kept.where(classes, -1)), count), rest)
