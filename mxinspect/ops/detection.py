"""Detection operators: their names and shapes. Only MXNet computes them."""

from collections.abc import Sequence
from typing import Literal

from mxinspect.ops.attributes import Floats, Ints
from mxinspect.ops.base import Operator, operator
from mxinspect.ops.shapes import require, unify
from mxinspect.types import Shape

_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_BoxFormat = Literal["corner", "center"]


class OnRegions(Operator):
    spatial_scale: float

    shown = ("pooled_size",)
    channel_axis = 1

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "rois")


class RegionPooling(OnRegions):
    pooled_size: Ints

    def channels(self, data: Shape) -> int:
        return data[1]

    def infer(self, data: Shape, rois: Shape) -> list[Shape]:
        require(len(data) == 4 and len(rois) == 2, "it needs images and a table of regions")
        height, width = self.pooled_size
        return [(rois[0], self.channels(data), height, width)] * 2


@operator("ROIPooling", "_npx_roi_pooling")
class RoiPooling(RegionPooling):
    hidden = ("maxidx",)


@operator("_contrib_ROIAlign")
class RoiAlign(RegionPooling):
    sample_ratio: int = -1
    position_sensitive: bool = False
    aligned: bool = False

    def channels(self, data: Shape) -> int:
        height, width = self.pooled_size
        return data[1] // (height * width) if self.position_sensitive else data[1]


@operator("_contrib_RROIAlign")
class RotatedRoiAlign(RegionPooling):
    sampling_ratio: int = -1


@operator("_contrib_PSROIPooling")
class PositionSensitivePooling(OnRegions):
    output_dim: int
    pooled_size: int
    group_size: int = 0

    def infer(self, _data: Shape, rois: Shape, *_: Shape) -> list[Shape]:
        return [(rois[0], self.output_dim, self.pooled_size, self.pooled_size)] * 2


@operator("_contrib_DeformablePSROIPooling")
class DeformablePooling(PositionSensitivePooling):
    part_size: int = 0
    sample_per_part: int = 1
    trans_std: float = 0.0
    no_trans: bool = False

    hidden = ("top_count",)

    @property
    def inputs(self) -> Sequence[str]:
        return ("data", "rois") if self.no_trans else ("data", "rois", "trans")


@operator("_contrib_MultiBoxPrior", "_npx_multibox_prior")
class MultiBoxPrior(Operator):
    sizes: Floats = (1.0,)
    ratios: Floats = (1.0,)
    clip: bool = False
    steps: Floats = (-1.0, -1.0)
    offsets: Floats = (0.5, 0.5)

    def infer(self, data: Shape) -> Shape:
        return 1, data[2] * data[3] * (len(self.sizes) + len(self.ratios) - 1), 4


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
    clip: bool = True
    threshold: float = 0.01
    background_id: int = 0
    nms_threshold: float = 0.5
    force_suppress: bool = False
    variances: Floats = _VARIANCES
    nms_topk: int = -1

    inputs = ("cls_prob", "loc_pred", "anchor")

    def infer(self, scores: Shape, offsets: Shape, anchor: Shape) -> Shape:
        rows, _classes, count = scores
        require(anchor[1:] == (count, 4) and offsets[1:] == (4 * count,), "the anchors differ")
        return rows, count, 6


@operator("_contrib_Proposal")
class Proposal(Operator):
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

    @property
    def outputs(self) -> Sequence[str]:
        return ("output", "score") if self.output_score else ("output",)

    @property
    def hidden(self) -> Sequence[str]:
        return () if self.output_score else ("score",)

    def parameter_shapes(self, data: Shape) -> Sequence[Shape]:
        rows, channels, height, width = data
        return (rows, 2 * channels, height, width), (rows, 3)

    def infer(self, scores: Shape, *_: Shape) -> list[Shape]:
        return [(self.rpn_post_nms_top_n, width) for width in (5, 1)]


@operator("_contrib_MultiProposal")
class MultiProposal(Proposal):
    def infer(self, scores: Shape, *_: Shape) -> list[Shape]:
        return [(scores[0] * self.rpn_post_nms_top_n, width) for width in (5, 1)]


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
    hidden = ("output1",)

    def infer(self, data: Shape) -> list[Shape]:
        return [data, (*data[:-1], 1)]


@operator("_contrib_box_iou")
class BoxOverlap(Operator):
    format: _BoxFormat = "corner"

    inputs = ("lhs", "rhs")

    def infer(self, lhs: Shape, rhs: Shape) -> Shape:
        require(lhs[-1] == rhs[-1] == 4, "a box has four coordinates")
        return lhs[:-1] + rhs[:-1]


@operator("_contrib_bipartite_matching")
class BipartiteMatching(Operator):
    threshold: float
    is_ascend: bool = False
    topk: int = -1

    outputs = ("output0", "output1")

    def infer(self, data: Shape) -> list[Shape]:
        return [data[:-1], (*data[:-2], data[-1])]


@operator("_contrib_box_encode")
class BoxEncode(Operator):
    inputs = ("samples", "matches", "anchors", "refs", "means", "stds")
    outputs = ("output0", "output1")

    def parameter_shapes(self, data: Shape) -> Sequence[Shape | None]:
        return None, None, None, (4,), (4,)

    def infer(self, _samples: Shape, _matches: Shape, anchors: Shape, *_: Shape) -> list[Shape]:
        return [anchors, anchors]


@operator("_contrib_box_decode")
class BoxDecode(Operator):
    std0: float = 1.0
    std1: float = 1.0
    std2: float = 1.0
    std3: float = 1.0
    clip: float = -1.0
    format: _BoxFormat = "center"

    inputs = ("data", "anchors")

    def infer(self, data: Shape, _anchors: Shape) -> Shape:
        return data
