"""Converting the keys of a PyTorch `state_dict` to the names of a checkpoint's weights."""

from collections.abc import Collection
from importlib.util import find_spec

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, abridge, install_hint
from mxinspect.exports.source.names import make_identifier, shorten_gluon_names
from mxinspect.graph.roles import Role
from mxinspect.types import Arrays

_TORCH_WRAPPERS = ("module.", "_orig_mod.")  # the prefixes of DataParallel and torch.compile


def is_replaceable(checkpoint: Checkpoint, name: str) -> bool:
    """Return whether a name is that of a stored array, or of a weight that the graph needs."""
    return name in checkpoint.weights or checkpoint.roles.get(name) is Role.WEIGHT


def rename_torch_weights(checkpoint: Checkpoint, given: Arrays) -> tuple[Arrays, list[str]]:
    """Return the arrays of `to_torch` or exported source under MXNet's names, and any problems."""
    arrays = dict(given)
    for wrapper in _TORCH_WRAPPERS * 2:  # in either order
        if all(x.startswith(wrapper) and not is_replaceable(checkpoint, x) for x in arrays):
            arrays = {name.removeprefix(wrapper): array for name, array in arrays.items()}

    # `to_torch` adds underscores to any part of a name that torch would refuse.
    for key in [x for x in arrays if "_." in f"{x}." and not is_replaceable(checkpoint, x)]:
        names = [x for x in checkpoint.weights if _strip_underscores(x) == _strip_underscores(key)]
        if len(names) == 1 and names[0] not in arrays:
            arrays[names[0]] = arrays.pop(key)

    unknown = [name for name in arrays if not is_replaceable(checkpoint, name)]
    if not unknown or not checkpoint.graph.heads or not _may_be_source(checkpoint, unknown):
        return arrays, []
    if not find_spec("torch"):
        raise CheckpointError(
            f"The model has no weight {abridge(unknown)}. If these are the names in exported "
            f"PyTorch source, reading them needs torch; {install_hint('torch')}."
        )
    from mxinspect.exports.source.restoring import restore_weights

    return restore_weights(checkpoint, arrays)


def _may_be_source(checkpoint: Checkpoint, keys: Collection[str]) -> bool:
    """Return whether any key is like those of exported source: a module's, or a lone tensor's."""
    from mxinspect.planning.starting import get_whole_graph  # it imports the engines

    short = shorten_gluon_names(get_whole_graph(checkpoint))
    lone = {
        make_identifier(x) for name in checkpoint.weights for x in (name, short.get(name, name))
    }
    return any("." in key or "_constant" in key or key in lone for key in keys)


def _strip_underscores(name: str) -> list[str]:
    return [part.rstrip("_") for part in name.split(".")]
