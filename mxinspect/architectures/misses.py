"""Explaining why a weights file matches none of the networks that can be built."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mxinspect.architectures.blocks import Architecture
from mxinspect.architectures.catalogue import CLASSIFIERS, find_fits
from mxinspect.architectures.keys import Keys, detect_key_style
from mxinspect.architectures.sketch import Sketch, Tolerance
from mxinspect.checkpoint.checkpoint import GLUON_EXPORT_STEPS
from mxinspect.errors import abridge
from mxinspect.types import Shape

_UNCERTAIN = "The backbone cannot be built alone, because its strides may have been changed"
_NEAR = 0.8
"""The share of a network's arrays that a file must have to count as a near match."""


def describe_nearest_network(
    candidates: Sequence[Architecture], keys: Keys, is_named: bool
) -> str | None:
    """Return the end of an error message that compares the file with the nearest candidate.

    Return None if no candidate is near, unless the user named the network.
    """
    architecture, sketch = min(
        find_fits(candidates, keys, Tolerance.ANY),
        key=lambda fit: (len(fit.sketch.faults) + len(fit.sketch.unused_keys), fit.sketch.distance),
    )
    name, differences = architecture.name, _describe_differences(sketch)
    if is_named:
        finding = f"is not {name}: {differences}"
    elif sketch.unused_keys and sketch.faults.keys() <= sketch.classifier:
        finding = f"is a custom network whose backbone is {name}: {differences}. {_UNCERTAIN}"
    elif len(sketch.faults) + len(sketch.unused_keys) <= (1 - _NEAR) * len(sketch.wanted):
        finding = f"almost fits {name}, but {differences}"
    elif backbones := _guess_backbones(keys.shapes):
        finding = (
            f"seems to be a detector or custom network whose backbone is {backbones}. {_UNCERTAIN}"
        )
    else:
        return None
    return f"{finding}. To get a graph, {GLUON_EXPORT_STEPS}."


def _describe_differences(sketch: Sketch) -> str:
    faults = abridge((f"{where} {what}" for where, what in sketch.faults.items()), 3)
    unused = f"{abridge(sketch.unused_keys, 3)} would be left unused" if sketch.unused_keys else ""
    return "; ".join(part for part in (faults, unused) if part)


def _guess_backbones(shapes: Mapping[str, Shape]) -> str:
    """Return the names of the networks that the file seems to contain as a backbone.

    A wrapper renames and renumbers its backbone's layers, so only shapes are compared.
    """
    stored, scores = _count_shapes(shapes.items()), dict[str, int]()
    for architecture, sketch in find_fits(CLASSIFIERS, detect_key_style({}), Tolerance.ANY):
        body = [
            (key, shape) for key, shape in sketch.wanted.items() if key not in sketch.classifier
        ]
        kernels = [(key, shape) for key, shape in body if len(shape) == 4]
        has_stem = _count_shapes(kernels[:1]) <= stored
        if has_stem and (_count_shapes(kernels) & stored).total() >= _NEAR * len(kernels):
            counts = _count_shapes(body)
            score = (counts & stored).total() - (counts - stored).total()
            scores[architecture.name] = max(score, scores.get(architecture.name, score))
    return " or ".join(name for name, score in scores.items() if score == max(scores.values()))


def _count_shapes(arrays: Iterable[tuple[str, Shape]]) -> Counter[tuple[str, Shape]]:
    """Count the weights, biases, gammas and so on of each shape."""
    return Counter((re.split(r"[._]", key)[-1], shape) for key, shape in arrays)
