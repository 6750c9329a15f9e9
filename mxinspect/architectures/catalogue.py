"""Every network that can be built, and laying one over a file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mxinspect.architectures.blocks import Architecture, draw
from mxinspect.architectures.families import (
    darknet,
    densenet,
    inception,
    mobilenet,
    resnet,
    resnet_v1b,
    resnext,
    squeezenet,
    vgg,
    xception,
)
from mxinspect.architectures.keys import Keys
from mxinspect.architectures.sketch import Leeway, Misfit, Sketch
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
ARCHITECTURES = [network for family in _FAMILIES for network in family.NETWORKS]
NAMES = list(dict.fromkeys(name for each in ARCHITECTURES for name in (each.name, *each.aliases)))


class Fit(NamedTuple):
    architecture: Architecture
    sketch: Sketch


def named(name: str) -> list[Architecture]:
    """There are two where the zoos give one name to different networks."""
    if name not in NAMES:
        raise UsageError(f"There is no network {name}.{did_you_mean(str(name), NAMES)}")
    return [each for each in ARCHITECTURES if name in (each.name, *each.aliases)]


def fits(architectures: Iterable[Architecture], keys: Keys, leeway: Leeway) -> Iterator[Fit]:
    """Those that the file fits. Short of any leeway, that means with no array left over."""
    for architecture in architectures:
        sketch = Sketch(keys, leeway)
        try:
            draw(architecture, sketch)
        except Misfit:
            continue
        if leeway is Leeway.ANY or not sketch.unused:
            yield Fit(architecture, sketch)
