"""YOLO v3 (Redmon and Farhadi, 2018), on Darknet-53 or MobileNet v1."""

from collections.abc import Callable, Sequence
from functools import partial

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families.darknet import add_darknet53, add_darknet_conv
from mxinspect.architectures.families.mobilenet import add_mobilenet_v1
from mxinspect.architectures.heads import (
    SUPPRESSION,
    add_candidates,
    add_predictor,
    add_slice,
    add_suppression,
    count_classes,
    mark_backbone_end,
    require_constant,
)

_STRIDES = (32, 16, 8)
_Backbone = Callable[[Sequence[Block], Map], list[Map]]
# The backbone, its prefix in the older keys, and the width of each level.
_VARIANTS: dict[str, tuple[_Backbone, str, Sequence[int]]] = {
    "darknet53": (add_darknet53, "darknetv3#_", (512, 256, 128)),
    "mobilenet1.0": (partial(add_mobilenet_v1, multiplier=1), "mobilenet#_", (512, 256, 128)),
    "mobilenet0.25": (partial(add_mobilenet_v1, multiplier=0.25), "mobilenet#_", (256, 128, 128)),
}


def build_yolo3(net: Block, x: Map, variant: str) -> Map:
    add_backbone, owner, widths = _VARIANTS[variant]
    routes = add_backbone([net["stages"][n].with_owner(owner) for n in range(3)], x)
    x, tables = routes.pop(), []
    mark_backbone_end(net, x)
    for level, width in enumerate(widths):
        if level:
            transition = net["transitions"][level - 1]
            x = _join_route(transition, add_darknet_conv(transition, x, width, 1), routes.pop())
        block = net["yolo_blocks"][level].with_owner(f"yolodetectionblockv3{level}_")
        for number, (factor, kernel) in enumerate([(1, 1), (2, 3), (1, 1), (2, 3), (1, 1)]):
            x = add_darknet_conv(block["body"][number], x, factor * width, kernel)
        tip = add_darknet_conv(block["tip"], x, 2 * width, 3)
        output = net["yolo_outputs"][level].with_owner(f"yolooutputv3{level}_")
        tables.append(_add_decoder(output, tip, level))
    return add_suppression(net, net["candidates"].concat(*tables))


def _join_route(block: Block, x: Map, route: Map) -> Map:
    """Double the sides of `x`, and join it to the backbone's finer maps, whose sides may be odd."""
    x = block["upsample"].op("UpSampling", x, scale=2, sample_type="nearest", num_args=1)
    return block["concat"].concat(block["crop"].op("slice_like", x, route, axes=(2, 3)), route)


def _add_decoder(block: Block, x: Map, level: int) -> Map:
    """Predict one level's boxes, and decode them with the file's own anchors and grid."""
    anchors, shape = require_constant(block["anchors"], f"anchor_{level}", (1, 1, 3, 2), free={2})
    grid, _ = require_constant(
        block["offsets"], f"offset_{level}", (1, 1, 128, 128, 2), free={2, 3}
    )
    count = shape[2]
    each = 5 + count_classes(block["prediction"], count, others=5)
    maps = add_predictor(block["prediction"], x, count * each)
    raw = block["by_cell"].op("transpose", maps, axes=(0, 2, 3, 1))
    raw = block["by_anchor"].op("Reshape", raw, shape=(0, -1, count, each))

    def add_part(name: str, op: str, begin: int, end: int | None) -> Map:
        return block[name].op(op, add_slice(block[f"raw_{name}"], raw, begin, end))

    grid = block["grid"].op("slice_like", grid, x, axes=(2, 3))
    grid = block["cells"].op("Reshape", grid, shape=(1, -1, 1, 2))
    centres = block["in_cells"].op("broadcast_add", add_part("shifts", "sigmoid", 0, 2), grid)
    centres = block["centres"].op("_mul_scalar", centres, scalar=_STRIDES[level])
    sizes = block["sizes"].op("broadcast_mul", add_part("scales", "exp", 2, 4), anchors)
    half = block["half_sizes"].op("_div_scalar", sizes, scalar=2)
    ends = [
        block["top_left"].op("elemwise_sub", centres, half),
        block["bottom_right"].add(centres, half),
    ]
    corners = block["boxes"].op("Reshape", block["corners"].concat(*ends, axis=3), shape=(0, -1, 4))

    factors = add_part("classes", "sigmoid", 5, None), add_part("objectness", "sigmoid", 4, 5)
    scores = block["class_scores"].op("broadcast_mul", *factors)
    return add_candidates(
        block, block["scores"].op("Reshape", scores, shape=(0, -1, each - 5)), corners
    )


NETWORKS = [
    Architecture(
        f"yolo3_{variant}",
        partial(build_yolo3, variant=variant),
        416,
        tuple(f"yolo3_{variant}_{dataset}" for dataset in ("voc", "coco", "custom")),
        remark=SUPPRESSION,
    )
    for variant in _VARIANTS
]
