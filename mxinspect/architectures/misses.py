"""Saying what a file is when it is no network that can be built."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mxinspect.architectures.blocks import Architecture
from mxinspect.architectures.catalogue import fits
from mxinspect.architectures.keys import Keys, keys_of
from mxinspect.architectures.sketch import Leeway, Sketch
from mxinspect.errors import abridge
from mxinspect.types import Shape

_EXPORT = """To run it, load the weights into the network in Gluon, and export that:
    net.hybridize()
    net(mx.nd.zeros((1, 3, 224, 224)))  # or its own input size
    net.export("model")"""
_NEAR = 0.8
"""The share of a network's arrays that a file must have, to be said to hold it."""


def describe_miss(candidates: Sequence[Architecture], keys: Keys, insists: bool) -> str | None:
    """The end of a sentence on the file. None if it is like no candidate, unless one `insists`."""
    architecture, sketch = min(
        fits(candidates, keys, Leeway.ANY),
        key=lambda fit: (len(fit.sketch.faults) + len(fit.sketch.unused), fit.sketch.distance),
    )
    name, differences = architecture.name, _differences(sketch)
    if insists:
        finding = f"is not {name}: {differences}"
    elif sketch.unused and sketch.faults.keys() <= sketch.classifier:
        finding = f"is a custom network whose backbone is {name}: {differences}"
    elif len(sketch.faults) + len(sketch.unused) <= (1 - _NEAR) * len(sketch.wanted):
        finding = f"almost fits {name}, but {differences}"
    elif backbones := _backbones(candidates, keys.shapes):
        finding = f"seems to be a detector or custom network whose backbone is {backbones}"
    else:
        return None
    return f"{finding}. {_EXPORT}"


def _differences(sketch: Sketch) -> str:
    faults = abridge((f"{where} {what}" for where, what in sketch.faults.items()), 3)
    unused = sketch.unused and f"{abridge(sketch.unused, 3)} would be left unused"
    return "; ".join(part for part in (faults, unused) if part)


def _backbones(candidates: Sequence[Architecture], shapes: Mapping[str, Shape]) -> str:
    """A wrapper renames and renumbers its backbone's layers, so this goes by shapes alone."""
    stored, scores = _tally(shapes.items()), dict[str, int]()
    for architecture, sketch in fits(candidates, keys_of({}), Leeway.ANY):
        body = [
            (key, shape) for key, shape in sketch.wanted.items() if key not in sketch.classifier
        ]
        kernels = [(key, shape) for key, shape in body if len(shape) == 4]
        has_stem = _tally(kernels[:1]) <= stored
        if has_stem and (_tally(kernels) & stored).total() >= _NEAR * len(kernels):
            score = (_tally(body) & stored).total() - (_tally(body) - stored).total()
            scores[architecture.name] = max(score, scores.get(architecture.name, score))
    return " or ".join(name for name, score in scores.items() if score == max(scores.values()))


def _tally(arrays: Iterable[tuple[str, Shape]]) -> Counter[tuple[str, Shape]]:
    """How many weights, biases, gammas and so on there are of each shape."""
    return Counter((re.split(r"[._]", key)[-1], shape) for key, shape in arrays)
