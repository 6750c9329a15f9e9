"""FCN (Long et al., 2015), PSPNet (Zhao et al., 2017) and DeepLab v3 (Chen et al., 2017).

Each resize takes its size from the maps or the image that it must match. So any image size works,
as in GluonCV's `predict`, and the `crop_size` of training gives the numbers of GluonCV's export.
"""

from functools import partial

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families.resnet_v1b import BACKBONES, PARTS
from mxinspect.architectures.heads import (
    add_output,
    add_predictor,
    count_classes,
    mark_backbone_end,
)
from mxinspect.findings.role.meanings import Meaning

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


def build_segmenter(net: Block, image: Map, head: str, backbone: str) -> Map:
    resnet = BACKBONES.get(f"{backbone}_v1s") or BACKBONES[backbone]
    parts = (net[part].with_owner(resnet.owner) for part in PARTS)
    *_, third, x = resnet.add(parts, image, strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))
    mark_backbone_end(net, x)
    scores = {"scores": _HEADS[head](net["head"], x)}
    auxiliary = _get_fcn_block(net["auxlayer"], 1 if head == "fcn" else 0)
    if auxiliary.is_stored("conv"):
        scores["aux_scores"] = _add_classifier(auxiliary, third, 256)
    for name, maps in scores.items():
        x = add_output(net, _add_resize(net[name], maps, image), Meaning.SEGMENTATION)
    return x


def _add_fcn_head(head: Block, x: Map) -> Map:
    return _add_classifier(_get_fcn_block(head, 0), x, 512)


def _add_psp_head(head: Block, x: Map) -> Map:
    branches = [x]
    for number, cells in enumerate((1, 2, 3, 6)):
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


_HEADS = {"fcn": _add_fcn_head, "psp": _add_psp_head, "deeplab": _add_deeplab_head}
NETWORKS = [
    Architecture(
        f"{head}_{backbone}",
        partial(build_segmenter, head=head, backbone=backbone),
        480,
        tuple(f"{head}_{backbone}_{dataset}" for dataset in datasets.split()),
        remark="Its backbone is dilated to a stride of 8.",
    )
    for head, backbones in _PUBLISHED.items()
    for backbone, datasets in backbones.items()
]
