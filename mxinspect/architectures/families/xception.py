"""Xception-65 and -71, the aligned forms from DeepLab v3+ (Chen et al., 2018)."""

from collections.abc import Sequence
from functools import partial

from mxinspect.architectures.blocks import CLASSES, DEPTHWISE, Architecture, Block, Map


def build_xception(net: Block, x: Map, layers: int) -> Map:
    x = net["relu1"].relu(net["bn1"].batch_norm(net["conv1"].conv(x, 32, 3, 2)))
    x = net["relu2"].relu(net["bn2"].batch_norm(net["conv2"].conv(x, 64, 3)))
    x = net["block1_relu"].relu(_add_block(net["block1"], x, [128] * 3, 2, activates=False))
    if layers == 71:
        for index, (widths, stride) in enumerate([([256] * 2, 1), ([256] * 3, 2), ([728] * 3, 2)]):
            x = _add_block(net["block2"][index], x, widths, stride, activates=False)
    else:
        x = _add_block(net["block2"], x, [256] * 3, 2, activates=False)
    x = _add_block(net["block3"], x, [728] * 3, 2)
    for index in range(16):
        x = _add_block(net["midflow"][index], x, [728] * 3, projects=False)
    x = net["block20_relu"].relu(_add_block(net["block20"], x, [728, 1024, 1024], 2))
    for number, width in enumerate((1536, 1536, 2048), 3):
        x = net[f"bn{number}"].batch_norm(_add_separable_conv(net[f"conv{number}"], x, width))
        x = net[f"relu{number}"].relu(x)
    return net["fc"].dense(net["flat"].flatten(net["avgpool"].global_avg_pool(x)), CLASSES)


def _add_block(
    block: Block,
    x: Map,
    widths: Sequence[int],
    stride: int = 1,
    *,
    activates: bool = True,
    projects: bool = True,
) -> Map:
    """Add a residual block of separable convolutions. `activates` puts a ReLU before the first."""
    body, skipped = block["rep"], x
    if projects:
        skipped = block["skipbn"].batch_norm(block["skip"].conv(x, widths[-1], 1, stride))
    for number, width in enumerate(widths, 1):
        if activates or number > 1:
            x = next(body).relu(x)
        x = _add_separable_conv(next(body), x, width, stride if number == len(widths) else 1)
        x = next(body).batch_norm(x)
    return block.add(x, skipped)


def _add_separable_conv(block: Block, x: Map, width: int, stride: int = 1) -> Map:
    x = block["bn"].batch_norm(block["conv1"].conv(x, x.channels, 3, stride, groups=DEPTHWISE))
    return block["pointwise"].conv(x, width, 1)


NETWORKS = [
    Architecture("xception", partial(build_xception, layers=65), 299),
    Architecture("xception71", partial(build_xception, layers=71), 299),
]
