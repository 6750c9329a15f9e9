"""Finding a known backbone under a head that cannot be built.

Weights show neither strides nor dilation, and segmentation and re-identification networks change
both. A backbone is therefore accepted only under a head that is known not to change them.
"""

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from mxinspect.architectures.blocks import Architecture, Block, Map
from mxinspect.architectures.catalogue import Fit, find_fits
from mxinspect.architectures.keys import Keys, detect_key_style
from mxinspect.architectures.sketch import INPUT, MismatchError, Sketch, Step, Tolerance
from mxinspect.types import Shape

Shapes = Mapping[str, Shape]


class _Head(NamedTuple):
    """One of GluonCV's heads, which keep the zoo's strides."""

    marker: str
    """A key that shows the head."""
    backbone_keys: str
    """A pattern for the start of the backbone's keys."""
    takes_over_at: tuple[str, ...] = ()
    """The backbone's blocks that are run on regions, not on the image."""


_KNOWN_HEADS = (
    _Head("rpn.conv1.0.weight", r"features\.", ("layer4",)),  # Faster and Mask R-CNN
    _Head("rpn.rpn_head.conv1.0.weight", r"features\.(?!P[0-9]_)"),  # the same, with a pyramid
    _Head("heads.2.2.weight", r"base_network\.(base_network|feature)\."),  # CenterNet
    _Head("upsampling.3.conv.weight", r"features\."),  # MobilePose
)
# The attributes of ResNet v1b that have weights, by their places when it is put in a Sequential.
_RESNET_ATTRIBUTES = {"0": "conv1", "1": "bn1", **{str(n + 3): f"layer{n}" for n in range(1, 5)}}


def find_backbones(candidates: Sequence[Architecture], keys: Keys) -> list[Fit]:
    """Return the networks whose convolutions the file holds, each built up to its features.

    The widths and depths must be the published ones. The file's other arrays are left unused.
    """
    head = next((each for each in _KNOWN_HEADS if each.marker in keys.shapes), None)
    body = [key for key in keys.shapes if head is None or re.match(head.backbone_keys, key)]
    kernels = [key for key in body if _is_spatial_kernel(keys.shapes[key])]
    if not kernels:
        return []
    holder = "".join(os.path.commonprefix(kernels).rpartition(".")[:2])  # noqa: RUF071 (no paths)
    inner = {key.removeprefix(holder): key for key in body if key.startswith(holder)}
    attempts = [
        fit
        for naming in _list_zoo_namings(inner)
        for fit in _match_starts(candidates, naming, keys)
    ]
    most = max(len(fit.sketch.wanted) for fit in attempts)
    found = []
    for fit in (fit for fit in attempts if len(fit.sketch.wanted) == most > 0):
        later = _list_later_arrays(fit, head)
        if later is None or _has_foreign_layers(fit.sketch, holder):
            continue
        if head or _has_dense_head(fit.sketch, later):
            _end_with_features(fit.sketch.steps)
            found.append(fit)
    return found


def _list_zoo_namings(inner: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield each way in which the zoo may have named a block's arrays, as zoo key to file key."""
    if not any(key.startswith("0.") for key in inner):
        yield dict(inner)
        return
    yield {f"features.{key}": stored for key, stored in inner.items()}
    parts = ((*key.partition("."), stored) for key, stored in inner.items())
    yield {_RESNET_ATTRIBUTES.get(n, n) + dot + rest: stored for n, dot, rest, stored in parts}


def _match_starts(
    candidates: Sequence[Architecture], naming: Mapping[str, str], keys: Keys
) -> Iterator[Fit]:
    """Yield each network's layers, up to its classifier or the first layer that the file lacks."""
    zoo_keys = detect_key_style({key: keys.shapes[stored] for key, stored in naming.items()})
    for architecture in candidates:
        trial = Sketch(zoo_keys, Tolerance.NONE)
        with suppress(MismatchError):
            architecture.build(Block(trial), Map(INPUT, trial.channels))
        sketch = Sketch(keys, Tolerance.NONE, channels=trial.channels)
        for step in trial.steps:
            if trial.classifier.intersection(step.inputs):
                break
            sketch.steps.append(step._replace(inputs=tuple(naming.get(x, x) for x in step.inputs)))
            sketch.wanted |= {naming[x]: trial.wanted[x] for x in step.inputs if x in naming}
        yield Fit(architecture, sketch)


def _list_later_arrays(fit: Fit, head: _Head | None) -> dict[str, Shape] | None:
    """Return the published arrays that come after the fit, or None if the fit is partial."""
    published = next(find_fits([fit.architecture], detect_key_style({}), Tolerance.ANY)).sketch
    built = [step.name for step in fit.sketch.steps]
    if built != [step.name for step in published.steps[: len(built)]]:  # a stage is deeper
        return None
    rest = published.steps[len(built) :]
    if head and rest[0].name.startswith(head.takes_over_at):
        return {}
    if any(map(_works_on_maps, rest)):
        return None
    return {key: published.wanted[key] for x in rest for key in x.inputs if key in published.wanted}


def _has_foreign_layers(sketch: Sketch, holder: str) -> bool:
    """Return whether one of the backbone's blocks has arrays that the zoo's lacks."""

    def get_block(key: str) -> str:
        return key.removeprefix(holder).partition(".")[0]

    blocks = set(map(get_block, sketch.wanted))
    return any(key.startswith(holder) and get_block(key) in blocks for key in sketch.unused_keys)


def _has_dense_head(sketch: Sketch, replaced: Shapes) -> bool:
    """Return whether the unused arrays are those of dense layers on the backbone's features.

    A BatchNorm on the features themselves does not count: it is the neck of re-identification
    networks, whose last stage has a stride of 1.
    """
    left = [sketch.keys.shapes[key] for key in sketch.unused_keys]
    channels = list(sketch.wanted.values())[-1][0]
    features = {channels, *(shape[1] for shape in replaced.values() if len(shape) > 1)}
    # MobileNet v2's own classifier, which a wrapper may keep, is a 1x1 convolution.
    dense = [x[:2] for x in left if len(x) == 2 or (len(x) == 4 and x in replaced.values())]
    reached = set[int]()
    while widths := {out for out, read in dense if read in features | reached} - reached:
        reached |= widths
    return (
        len(dense) + sum(len(shape) == 1 for shape in left) == len(left)
        and all(read in features | reached for _, read in dense)
        and all(shape[0] in reached for shape in left if len(shape) == 1)
        and not _starts_with_batch_norm(sketch, features)
    )


def _starts_with_batch_norm(sketch: Sketch, features: Container[int]) -> bool:
    """Return whether a BatchNorm as wide as the features is stored before any layer of that width.

    Shapes alone do not tell it from one that follows a dense layer of the same width.
    """
    made = set[int]()
    for key in sketch.unused_keys:
        shape = sketch.keys.shapes[key]
        if len(shape) > 1:
            made.add(shape[0])
        elif key.endswith("gamma") and shape[0] in features and shape[0] not in made:
            return True
    return False


def _end_with_features(steps: list[Step]) -> None:
    """Add a global average pooling, unless the layers end in a pooling or a dense layer."""
    top = takewhile(lambda step: not _works_on_maps(step), reversed(steps))
    if not any(x.op == "FullyConnected" or x.attrs.get("pool_type") == "avg" for x in top):
        last = next(x for x in reversed(steps) if x.op not in ("Dropout", "Flatten"))
        attrs = {"pool_type": "avg", "global_pool": True, "kernel": (1, 1)}
        steps.append(Step("pooled", "Pooling", (last.name,), attrs))


def _works_on_maps(step: Step) -> bool:
    """Return whether a layer is of a kind that no zoo network has after its last map."""
    is_spatial = step.op == "Convolution" and step.attrs["kernel"] != (1, 1)
    return is_spatial or step.op in ("BatchNorm", "broadcast_mul")


def _is_spatial_kernel(shape: Shape) -> bool:
    return len(shape) == 4 and shape[2:] != (1, 1)
