"""Recognising the zoo network that a weights file belongs to, and building its graph."""

from dataclasses import replace

from mxinspect.architectures.backbones import find_backbones
from mxinspect.architectures.catalogue import (
    CLASSIFIERS,
    Fit,
    find_by_name,
    find_fits,
    list_candidates,
)
from mxinspect.architectures.keys import detect_key_style
from mxinspect.architectures.misses import describe_nearest_network
from mxinspect.architectures.sketch import Tolerance
from mxinspect.architectures.training import (
    ImageSize,
    choose_psp_grid,
    find_class_names,
    find_image_size,
)
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, UsageError, abridge
from mxinspect.findings.role.family import FAMILY_ATTRIBUTE, Family
from mxinspect.findings.role.zoo_attributes import NETWORK_ATTRIBUTE
from mxinspect.notices import log
from mxinspect.spelling import option


def recognise_network(checkpoint: Checkpoint, network: str | None = None) -> Checkpoint:
    """Return the checkpoint with the graph of its zoo network, or unchanged if it has none.

    Raise CheckpointError if the weights fit several networks, or nearly fit one.
    """
    candidates = list_candidates(checkpoint.shapes) if network is None else find_by_name(network)
    if network is not None and not checkpoint.mismatch:
        raise UsageError(
            f"{checkpoint.symbol_path} has its own graph. Remove {option('--network')}, which is "
            "only for weights that have no graph."
        )
    keys, path = detect_key_style(checkpoint.shapes), checkpoint.params_path
    found = list(find_fits(candidates, keys, Tolerance.NONE))
    found = found or list(find_fits(candidates, keys, Tolerance.SIZES))
    if not found and network is None and checkpoint.is_safetensors:
        return checkpoint  # Gluon does not write this format, so advice on Gluon is useless
    if not found and (classifiers := [each for each in candidates if each in CLASSIFIERS]):
        found = find_backbones(classifiers, keys)
    if not found:
        if miss := describe_nearest_network(candidates, keys, is_named=network is not None):
            raise CheckpointError(f"{path} has weights but no graph, and {miss}")
        return checkpoint

    found.sort(key=lambda fit: fit.sketch.distance)
    if network is None:
        found = choose_psp_grid(checkpoint, found)
    distinct = [
        fit.architecture.name
        for place, fit in enumerate(found)
        if all(fit.sketch.steps != nearer.sketch.steps for nearer in found[:place])
    ]
    if len(distinct) > 1:
        raise CheckpointError(
            f"{path} fits {' and '.join(distinct)} equally well, but these networks give different "
            f"results. Choose one with {option('--network')}."
        )
    size = find_image_size(checkpoint, found[0])
    _log_recognised_network(found[0], size, is_given=network is not None)
    named = replace(checkpoint, synset=find_class_names(checkpoint, found[0], network))
    return _attach_graph(named, found[0], size)


def _attach_graph(checkpoint: Checkpoint, fit: Fit, size: ImageSize) -> Checkpoint:
    architecture, sketch = fit
    input_attrs = {
        "__shape__": str((1, sketch.channels, size.height, size.width)),
        FAMILY_ATTRIBUTE: Family.GLUON.value,
        NETWORK_ATTRIBUTE: architecture.name,
    }
    graph = sketch.build_graph(input_attrs)
    attached = replace(
        checkpoint, graph=graph, sidecar_shapes={}, symbol_path=checkpoint.params_path
    )
    return attached.with_records(checkpoint.weights.records)


def _log_recognised_network(fit: Fit, size: ImageSize, is_given: bool) -> None:
    name, sketch = fit.architecture.name, fit.sketch
    distances = zip(("depths", "widths"), sketch.distance, strict=True)
    other = " and ".join(what for what, distance in distances if distance)
    variant = f"{name}, with other {other}" if other else name
    dataset = "CIFAR-10" if name.startswith("cifar") else "ImageNet"
    override = f"override it with {option('--network')}"
    sentences = [
        f"Built {variant}." if is_given else f"Recognised {variant} ({override}).",
        f"According to {size.source}, it takes" if size.source else "In the model zoo, it takes",
        f"{size.height}x{size.width} RGB images, normalised as for {dataset}.",
        "Its strides, dilation and BatchNorm epsilon are assumed to be the same as in the zoo.",
        fit.architecture.remark,
    ]
    log.warning("%s", " ".join(filter(None, sentences)))
    if unread := " and ".join(sketch.optional_keys):
        log.warning("The file holds %s, which %s does not use.", unread, name)
    if left_out := sketch.unused_keys:
        log.warning(
            "Only the backbone is built, because the weights do not show what the head computes. "
            "Its pooling is assumed to be an average. "
            "These arrays are left out: %s. `mxinspect params --json` lists them all.",
            abridge(left_out),
        )
