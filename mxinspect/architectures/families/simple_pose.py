"""Simple Pose (Xiao et al., "Simple Baselines for Human Pose Estimation and Tracking", 2018)."""

from functools import partial

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families.resnet_v1b import BACKBONES, Backbone
from mxinspect.architectures.heads import (
    add_output,
    add_predictor,
    count_classes,
    mark_backbone_end,
)
from mxinspect.findings.role.meanings import Meaning

_PUBLISHED = ("18_v1b", "50_v1b", "101_v1b", "152_v1b", "50_v1d", "101_v1d", "152_v1d")


def build_simple_pose(net: Block, x: Map, backbone: Backbone) -> Map:
    x = backbone.add(net["resnet"].with_owner(backbone.owner), x)[-1]
    mark_backbone_end(net, x)
    layers, last = net["deconv_layers"], net["final_layer"]
    for _ in range(3):
        for add_layer in (_add_deconvolution, Block.batch_norm, Block.relu):
            x = add_layer(next(layers), x)
    return add_output(net, add_predictor(last, x, count_classes(last)), Meaning.HEAT_MAPS)


def _add_deconvolution(block: Block, x: Map) -> Map:
    """Add a transposed convolution that doubles the sides of the maps."""
    sketch, key = block.sketch, f"{block.claim_key_prefix('conv')}weight"
    width = sketch.get_stored_size(key, 1, 256)
    sketch.other_widths += sketch.measure_deviation(width, 256)
    sketch.require_array(key, (x.channels, width, 4, 4))
    attrs = {
        "num_filter": width,
        "kernel": (4, 4),
        "stride": (2, 2),
        "pad": (1, 1),
        "no_bias": True,
    }
    return block.append_step("Deconvolution", (x.name, key), attrs, width)


NETWORKS = [
    Architecture(
        f"simple_pose_resnet{name}",
        partial(build_simple_pose, backbone=BACKBONES[f"resnet{name}"]),
        256,
        width=192,
        remark="Each image must be cropped to one person.",
    )
    for name in _PUBLISHED
]
