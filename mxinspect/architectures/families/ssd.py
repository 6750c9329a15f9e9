"""SSD (Liu et al., 2016), on the backbones of `ssd_features.py`."""

from collections.abc import Callable
from functools import partial

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families.ssd_features import (
    add_atrous_vgg16,
    add_mobilenet,
    add_resnet,
    add_resnet34_v1b,
)
from mxinspect.architectures.heads import (
    SUPPRESSION,
    add_candidates,
    add_predictor,
    add_slice,
    add_suppression,
    count_classes,
    require_constant,
)

_Features = Callable[[Block, Map], list[Map]]
_DEVIATIONS = {"std0": 0.1, "std1": 0.1, "std2": 0.2, "std3": 0.2}
_ALL = "voc coco custom"


def build_ssd(net: Block, x: Map, add_features: _Features, is_lite: bool) -> Map:
    kernel = 1 if is_lite else 3
    scores, offsets, anchors = [], [], []
    for level, maps in enumerate(add_features(net["features"], x)):
        owner = f"{'lite' if is_lite else 'ssd'}anchorgenerator{level}_"
        generator = net["anchor_generators"][level].with_owner(owner)
        # The anchors of the largest map that was allowed for: four numbers for each in a cell.
        stored, shape = require_constant(
            generator["anchors"], f"anchor_{level}", (1, 1, 128, 128, 16), free={2, 3, 4}
        )
        if shape[4] % 4:
            net.sketch.add_fault(stored.name, "does not have four numbers for each anchor")
        stored = generator["cells"].op("slice_like", stored, maps, axes=(2, 3))
        anchors.append(generator.op("Reshape", stored, shape=(1, -1, 4)))

        count = max(shape[4] // 4, 1)
        classifier = net["class_predictors"][level].with_owner(f"convpredictor{2 * level}_")
        regressor = net["box_predictors"][level].with_owner(f"convpredictor{2 * level + 1}_")
        classes = count_classes(classifier["predictor"], count, others=1)
        scores.append(_add_rows(classifier, maps, count, classes + 1, kernel))
        offsets.append(_add_rows(regressor, maps, count, 4, kernel))

    coded = net["box_preds"].concat(*offsets), net["anchors"].concat(*anchors)
    corners = net["bbox_decoder"].op("_contrib_box_decode", *coded, **_DEVIATIONS)
    shares = net["softmax"].op("softmax", net["cls_preds"].concat(*scores), axis=-1)
    foreground = add_slice(net["cls_decoder"], shares, 1, None)
    return add_suppression(net, add_candidates(net["candidates"], foreground, corners))


def _add_rows(block: Block, x: Map, anchors: int, width: int, kernel: int) -> Map:
    """Predict a row of `width` numbers for each anchor of each cell."""
    x = add_predictor(block["predictor"], x, anchors * width, kernel)
    x = block["by_cell"].op("transpose", x, axes=(0, 2, 3, 1))
    return block.op("Reshape", x, shape=(0, -1, width))


def _define(size: int, name: str, datasets: str, features: _Features) -> Architecture:
    name = f"ssd_{size}_{name}"
    build = partial(build_ssd, add_features=features, is_lite=name.endswith("lite"))
    aliases = tuple(f"{name}_{dataset}" for dataset in datasets.split())
    return Architecture(name, build, size, aliases, remark=SUPPRESSION)


NETWORKS = [
    *(_define(n, "vgg16_atrous", _ALL, partial(add_atrous_vgg16, size=n)) for n in (300, 512)),
    _define(512, "resnet18_v1", "voc coco", partial(add_resnet, layers=18)),
    _define(512, "resnet50_v1", _ALL, partial(add_resnet, layers=50)),
    _define(512, "resnet101_v2", "voc", partial(add_resnet, layers=101)),
    _define(512, "resnet152_v2", "voc", partial(add_resnet, layers=152)),
    _define(300, "resnet34_v1b", _ALL, add_resnet34_v1b),
    _define(512, "mobilenet1.0", _ALL, partial(add_mobilenet, multiplier=1)),
    _define(300, "mobilenet0.25", _ALL, partial(add_mobilenet, multiplier=0.25)),
    _define(300, "mobilenet1.0_lite", "coco", partial(add_mobilenet, multiplier=1, is_lite=True)),
]
