"""Giving weights the graph of the network that they belong to."""

from dataclasses import replace

from mxinspect.architectures.catalogue import ARCHITECTURES, Fit, fits, named
from mxinspect.architectures.keys import keys_of
from mxinspect.architectures.misses import describe_miss
from mxinspect.architectures.sketch import Leeway
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, UsageError
from mxinspect.findings.role.family import FAMILY_ATTRIBUTE, Family
from mxinspect.findings.role.zoo_attributes import NETWORK_ATTRIBUTE
from mxinspect.ndarrays.stored import StoredArrays
from mxinspect.notices import log


def recognise(checkpoint: Checkpoint, network: str | None = None) -> Checkpoint:
    """The checkpoint with a graph, or as it is if it is like no known network.

    Weights that fit several networks, or nearly fit one, are an error that says so.
    """
    candidates = ARCHITECTURES if network is None else named(network)
    if network is not None and not checkpoint.mismatch:
        raise UsageError(
            f"{checkpoint.symbol_path} has its own graph. --network is for weights that have none."
        )
    keys, path = keys_of(checkpoint.shapes), checkpoint.params_path
    found = [*fits(candidates, keys, Leeway.NONE)] or [*fits(candidates, keys, Leeway.SIZES)]
    if not found:
        if miss := describe_miss(candidates, keys, insists=network is not None):
            raise CheckpointError(f"{path} has weights but no graph, and {miss}")
        return checkpoint

    found.sort(key=lambda fit: fit.sketch.distance)
    rivals = [
        fit.architecture.name
        for place, fit in enumerate(found)
        if all(fit.sketch.steps != nearer.sketch.steps for nearer in found[:place])
    ]
    if len(rivals) > 1:
        raise CheckpointError(
            f"{path} fits {' and '.join(rivals)} alike, and they compute different things. "
            "Say which it is with --network."
        )
    _announce(found[0], is_given=network is not None)
    return _with_graph(checkpoint, found[0])


def _with_graph(checkpoint: Checkpoint, fit: Fit) -> Checkpoint:
    architecture, sketch = fit
    graph = sketch.graph(
        {
            "__shape__": str((1, sketch.channels, architecture.size, architecture.size)),
            FAMILY_ATTRIBUTE: Family.GLUON.value,
            NETWORK_ATTRIBUTE: architecture.name,
        }
    )
    states, stored = {node.name for node in graph.auxiliary_states}, checkpoint.weights
    arguments = {name: record for name, record in stored.records.items() if name not in states}
    auxiliary = {name: record for name, record in stored.records.items() if name in states}
    return replace(
        checkpoint,
        graph=graph,
        arg_params=StoredArrays(arguments, stored.file),
        aux_params=StoredArrays(auxiliary, stored.file),
        sidecar_shapes={},
        symbol_path=checkpoint.params_path,
    )


def _announce(fit: Fit, is_given: bool) -> None:
    name, side, sketch = fit.architecture.name, fit.architecture.size, fit.sketch
    other = " and ".join(
        x for x, by in zip(("depths", "widths"), sketch.distance, strict=True) if by
    )
    variant = f"{name}, with other {other}" if other else name
    dataset = "CIFAR-10" if name.startswith("cifar") else "ImageNet"
    log.warning(
        "%s. The zoo feeds it %dx%d RGB images, standardised as for %s. Weights do not show "
        "strides, dilation or BatchNorm's epsilon, so these are the zoo's.",
        f"Built {variant}" if is_given else f"Recognised {variant} (--network overrides it)",
        side,
        side,
        dataset,
    )
    if sketch.spare:
        log.warning("%s stores %s, and does not read them.", name, " and ".join(sketch.spare))
