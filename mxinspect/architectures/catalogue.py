"""The list of networks that can be built, and matching them against a file."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.families import (
    darknet,
    densenet,
    inception,
    mobilenet,
    resnet,
    resnet_v1b,
    resnext,
    segmenters,
    simple_pose,
    squeezenet,
    ssd,
    vgg,
    xception,
    yolo,
)
from mxinspect.architectures.keys import Keys
from mxinspect.architectures.sketch import INPUT, MismatchError, Sketch, Tolerance
from mxinspect.errors import UsageError, did_you_mean

_FAMILIES = (
    resnet,
    resnet_v1b,
    resnext,
    mobilenet,
    densenet,
    inception,
    xception,
    darknet,
    squeezenet,
    vgg,
)
# The families that put a head on a classifier's backbone, each with what its keys contain.
_HEADS = {
    yolo: "yolo_?output",
    ssd: "convpredictor|class_predictors",
    segmenters: r"head\.block\.|_(fcn|psp|deeplab)head",
    simple_pose: "deconv_layers|cudnnoff",
}
CLASSIFIERS = [network for family in _FAMILIES for network in family.NETWORKS]
"""The networks that may be another's backbone."""
ARCHITECTURES = [
    *CLASSIFIERS,
    *(network for family in _HEADS for network in family.NETWORKS),
]
NAMES = list(dict.fromkeys(name for each in ARCHITECTURES for name in (each.name, *each.aliases)))


class Fit(NamedTuple):
    architecture: Architecture
    sketch: Sketch


def list_candidates(keys: Iterable[str]) -> list[Architecture]:
    """Return the networks worth trying: the classifiers, and those whose head the keys suggest."""
    text = "\n".join(keys)
    families = (family for family, pattern in _HEADS.items() if re.search(pattern, text))
    return CLASSIFIERS + [network for family in families for network in family.NETWORKS]


def find_by_name(name: str) -> list[Architecture]:
    """Return the networks of this name. There are two where the zoos use one name for both."""
    if name not in NAMES:
        raise UsageError(f"There is no network {name}.{did_you_mean(str(name), NAMES)}")
    return [each for each in ARCHITECTURES if name in (each.name, *each.aliases)]


def find_fits(
    architectures: Iterable[Architecture], keys: Keys, tolerance: Tolerance
) -> Iterator[Fit]:
    """Yield the architectures that a file fits, with no array left over unless tolerance is ANY."""
    for architecture in architectures:
        sketch = Sketch(keys, tolerance)
        try:
            architecture.build(Block(sketch), Map(INPUT, sketch.channels))
        except MismatchError:
            continue
        if tolerance is Tolerance.ANY or not sketch.unused_keys:
            yield Fit(architecture, sketch)
