"""The region proposals of the original Faster R-CNN. A box includes its last pixel."""

from collections.abc import Sequence

import numpy as np

from mxinspect.ops import boxes
from mxinspect.ops.attributes import Floats
from mxinspect.ops.base import Operator, Target, check_supported, operator
from mxinspect.ops.shapes import require
from mxinspect.program.builder import Value
from mxinspect.types import Array, Shape

_LAST_PIXEL = (0, 0, 1, 1)


@operator("_contrib_MultiProposal")
class MultiProposal(Operator):
    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    threshold: float = 0.7
    rpn_min_size: int = 16
    scales: Floats = (4.0, 8.0, 16.0, 32.0)
    ratios: Floats = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    output_score: bool = False
    iou_loss: bool = False

    inputs = ("cls_prob", "bbox_pred", "im_info")
    summary_attrs = ("rpn_post_nms_top_n", "threshold")

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", "score") if self.output_score else ("output",)

    @property
    def hidden_outputs(self) -> Sequence[str]:
        return () if self.output_score else ("score",)

    def infer_parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        rows, channels, height, width = data
        return (rows, 2 * channels, height, width), (rows, 3)

    def infer_shape(self, scores: Shape, *_: Shape) -> list[Shape]:
        return [(scores[0] * self.rpn_post_nms_top_n, width) for width in (5, 1)]

    def lower(self, out: Target, scores: Value, offsets: Value, info: Value) -> list[Value]:
        table = self._decode_candidates(scores, offsets, info)
        images, count, _ = table.shape
        count = min(count, self.rpn_pre_nms_top_n) if self.rpn_pre_nms_top_n > 0 else count
        table = boxes.gather_rows(table, boxes.find_top_k(boxes.get_column(table, 4), count)[1])

        wanted = self.rpn_post_nms_top_n
        every = out.builder.full((images, count), 1, np.float32)
        whole = table.slice(2, 0, 4) + table.like(_LAST_PIXEL)
        kept = boxes.find_survivors(whole, every, self.threshold, limit=wanted)
        # If too few boxes survive, they are repeated from the start.
        positions = out.builder.arange(wanted)
        positions = positions.op("Mod", kept.cast(np.int64).reduce("ReduceSum", [1]))
        table = boxes.gather_rows(boxes.compact_rows(table, kept), positions)

        image = out.builder.arange(images).cast(np.float32).reshape((images, 1, 1))
        regions = boxes.join_columns(image.expand((images, wanted, 1)), table.slice(2, 0, 4))
        return [regions.reshape(out.shape), table.slice(2, 4, 5).reshape(out.shapes[1])]

    def _decode_candidates(self, scores: Value, offsets: Value, info: Value) -> Value:
        """Return a box and a score for each anchor. A box too small or off the image scores −1."""
        images, channels, height, width = scores.shape
        kinds = len(self.scales) * len(self.ratios)
        require(channels == 2 * kinds, f"the scales and ratios need {2 * kinds} channels")
        count = height * width * kinds
        scores = scores.slice(1, kinds, None).moveaxis(1, -1).reshape((images, count, 1))
        offsets = offsets.moveaxis(1, -1).reshape((images, count, 4))
        cells = boxes.list_cells(height, width).repeat(kinds, 1).reshape(count, 2)
        centres = offsets.like((cells + 0.5) * self.feature_stride)
        sizes = offsets.like(np.tile(self._compute_anchor_sizes(), (height * width, 1)))
        if self.iou_loss:
            found = boxes.to_corners(centres, sizes) + offsets
        else:
            found = boxes.decode_offsets(offsets, centres, sizes)

        info = info.reshape((images, 1, 3))  # height, width and scale
        extent = info.gather(info.builder.integers([1, 0]), 2)
        found = (found - found.like(_LAST_PIXEL)).op("Min", boxes.join_columns(extent, extent) - 1)
        found = found.op("Relu")
        low, high = boxes.split_halves(found)
        min_size = info.slice(2, 2, 3) * self.rpn_min_size
        small = _is_either_true(high - low + 1 < min_size)
        outside = _is_either_true(offsets.like(cells) >= (extent / self.feature_stride).op("Floor"))
        found = small.where(found + min_size * found.like([-0.5, -0.5, 0.5, 0.5]), found)
        return boxes.join_columns(found, small.op("Or", outside).where(-1, scores))

    def _compute_anchor_sizes(self) -> Array:
        ratios = np.array(self.ratios, np.float32)
        check_supported((ratios > 0).all(), "a ratio that is not positive")
        widths = np.floor(np.sqrt(np.floor(np.float32(self.feature_stride) ** 2 / ratios)) + 0.5)
        sizes = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)
        return np.asarray(sizes[:, None] * np.array(self.scales)[:, None]).reshape(-1, 2)


@operator("_contrib_Proposal")
class Proposal(MultiProposal):
    def infer_shape(self, scores: Shape, *_: Shape) -> list[Shape]:
        require(scores[0] == 1, "it takes one image at a time")
        return super().infer_shape(scores)


def _is_either_true(pairs: Value) -> Value:
    """Return whether either of the two flags on the last axis is true."""
    return pairs.slice(2, 0, 1).op("Or", pairs.slice(2, 1, 2))
