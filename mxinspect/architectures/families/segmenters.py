"""FCN (Long et al., 2015), PSPNet (Zhao et al., 2017) and DeepLab v3 (Chen et al., 2017).

Each resize takes its size from the maps or the image that it must match. So any image size works,
as in GluonCV's `predict`, and the `crop_size` of training gives the numbers of GluonCV's export.
"""

from collections.abc import Callable
from functools import partial

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families.resnet_v1b import BACKBONES, PARTS
from mxinspect.architectures.heads import (
    add_output,
    add_predictor,
    count_classes,
    mark_backbone_end,
)
from mxinspect.architectures.keys import Address, Keys, PrefixedKeys
from mxinspect.findings.role.meanings import Meaning

_Head = Callable[[Block, Map], Map]
GRID4 = "_grid4"
"""Ends the name of a PSPNet of GluonCV 0.3, whose finest grid has 4×4 cells and not 6×6."""
_STEM_OF_0_3 = Address("", "conv", 0, "resnetv1b#_")

# The data sets of each head's published networks, by backbone.
_PUBLISHED = {
    "fcn": {"resnet50": "voc ade", "resnet101": "voc coco ade"},
    "psp": {"resnet50": "ade", "resnet101": "voc coco ade citys"},
    "deeplab": {
        "resnet50": "ade citys",
        "resnet101": "voc coco ade citys",
        "resnet152": "voc coco",
        **{f"resnest{layers}": "ade" for layers in (50, 101, 200, 269)},
    },
}


def build_segmenter(net: Block, image: Map, add_head: _Head, backbone: str) -> Map:
    resnet = BACKBONES.get(f"{backbone}_v1s") or BACKBONES[backbone]
    owner = _STEM_OF_0_3.owner if has_keys_of_0_3(net.sketch.keys) else resnet.owner
    parts = (net[part].with_owner(owner) for part in PARTS)
    *_, third, x = resnet.add(parts, image, strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))
    mark_backbone_end(net, x)
    scores = {"scores": add_head(net["head"], x)}
    auxiliary = _get_fcn_block(net["auxlayer"], 1 if add_head is _add_fcn_head else 0)
    if auxiliary.is_stored("conv"):
        scores["aux_scores"] = _add_classifier(auxiliary, third, 256)
    for name, maps in scores.items():
        x = add_output(net, _add_resize(net[name], maps, image), Meaning.SEGMENTATION)
    return x


def has_keys_of_0_3(keys: Keys) -> bool:
    """Return whether a file has GluonCV 0.3's older keys, which call a ResNet v1s a v1b."""
    return isinstance(keys, PrefixedKeys) and keys.has_block(_STEM_OF_0_3)


def _add_fcn_head(head: Block, x: Map) -> Map:
    return _add_classifier(_get_fcn_block(head, 0), x, 512)


def _add_psp_head(head: Block, x: Map, finest: int = 6) -> Map:
    branches = [x]
    for number, cells in enumerate((1, 2, 3, finest)):
        block = head["psp"][f"conv{number + 1}"]
        block = block.with_owner(f"_pyramidpooling0_hybridsequential{number}_")
        y = block["pool"].op("_contrib_AdaptiveAvgPooling2D", x, output_size=(cells, cells))
        branches.append(_add_resize(block, block.conv_bn_act(y, 512, 1), x))
    return _add_classifier(
        head["block"].with_owner("_psphead0_"), head["psp"].concat(*branches), 512
    )


def _add_deeplab_head(head: Block, x: Map) -> Map:
    head = head.with_owner("_deeplabhead0_")
    concurrent = head["aspp"]["concurent"]  # as GluonCV spells it
    blocks = [*(concurrent[n] for n in range(4)), concurrent[4]["gap"], head["aspp"]["project"]]
    first, *atrous, gap, project = (
        block.with_scope(f"hybridsequential{number}_") for number, block in enumerate(blocks)
    )
    branches = [first.conv_bn_act(x, 256, 1)]
    for block, rate in zip(atrous, (12, 24, 36), strict=True):
        branches.append(block.conv_bn_act(x, 256, 3, dilation=rate))
    pooled = gap.conv_bn_act(next(gap).global_avg_pool(x), 256, 1)
    branches.append(_add_resize(concurrent[4], pooled, x))
    x = project.conv_bn_act(concurrent.concat(*branches), 256, 1)
    return _add_classifier(head["block"], next(project).dropout(x), 256)


def _get_fcn_block(head: Block, number: int) -> Block:
    return head["block"].with_owner(f"_fcnhead{number}_hybridsequential0_")


def _add_classifier(block: Block, x: Map, width: int) -> Map:
    x = block.conv_bn_act(x, width, 3)
    x, last = next(block).dropout(x, 0.1), next(block)
    return add_predictor(last, x, count_classes(last))


def _add_resize(block: Block, x: Map, like: Map) -> Map:
    return block.op("_contrib_BilinearResize2D", x, like, mode="like")


_HEADS: dict[str, _Head] = {
    "fcn": _add_fcn_head,
    "psp": _add_psp_head,
    "deeplab": _add_deeplab_head,
}
_DILATED = "Its backbone is dilated to a stride of 8."
_GRID6 = (
    f" Its finest grid has 6×6 cells. If it was trained with GluonCV 0.3, add {GRID4} to the "
    "network's name."
)
NETWORKS = [
    Architecture(
        f"{head}_{backbone}",
        partial(build_segmenter, add_head=_HEADS[head], backbone=backbone),
        480,
        tuple(f"{head}_{backbone}_{dataset}" for dataset in datasets.split()),
        remark=_DILATED + (_GRID6 if head == "psp" else ""),
    )
    for head, backbones in _PUBLISHED.items()
    for backbone, datasets in backbones.items()
] + [
    Architecture(
        f"psp_{backbone}{GRID4}",
        partial(build_segmenter, add_head=partial(_add_psp_head, finest=4), backbone=backbone),
        480,
        remark=f"{_DILATED} Its finest grid has 4×4 cells, as in GluonCV 0.3.",
    )
    for backbone in _PUBLISHED["psp"]
]
