"""Finding the arguments that load a model again, as a command line and as Python."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import MxinspectError
from mxinspect.findings.role.zoo_attributes import find_zoo_network
from mxinspect.pages.muting import mute_notices
from mxinspect.types import Array, PathLike

_MOST_NUMBERS = 1000  # of a constant that is written out


@dataclass(frozen=True)
class Loading:
    """The arguments of `mxinspect.load`. A constant is a list of numbers, or a .npy file."""

    model: str
    params: str | None = None
    network: str | None = None
    constants: Mapping[str, list[float] | str] = field(default_factory=dict)

    def list_flags(self) -> list[str]:
        """Return the words that follow MODEL in a command."""
        flags = list[str]()
        for flag, value in ("--params", self.params), ("--network", self.network):
            flags += [flag, value] if value else []
        for name, x in self.constants.items():
            flags += ["--constant", f"{name}={x if isinstance(x, str) else format_numbers(x)}"]
        return flags

    def format_call(self) -> str:
        """Return the Python expression that loads the model."""
        arguments = [repr(self.model)]
        arguments += [f"{k}={x!r}" for k in ("params", "network") if (x := getattr(self, k))]
        arguments += [f"constants={self.constants!r}"] if self.constants else []
        return f"mxinspect.load({', '.join(arguments)})"


def find_loading(checkpoint: Checkpoint, load: Callable[..., Checkpoint]) -> Loading | None:
    """Return the shortest arguments with which `load` gives this checkpoint, or None if none do.

    Each is tried, because a name that leads to another epoch would give wrong rows unnoticed.
    """
    paths = checkpoint.constant_paths
    constants = {
        name: str(paths[name]) if name in paths else _list_numbers(array)
        for name, array in checkpoint.constants.items()
    }
    for loading in _list_candidates(checkpoint):
        with mute_notices(), suppress(MxinspectError, OSError, ValueError):
            keywords = {"params": loading.params, "network": loading.network}
            found = load(loading.model, **keywords, constants=constants)
            if _identify(found) == _identify(checkpoint):
                return replace(loading, constants=constants)
    return None


def format_path(path: PathLike) -> str:
    """Return a path in a form that a command does not take for a flag."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def format_numbers(numbers: object) -> str:
    """Return one number or several as a flag takes them, with no loss of digits."""
    return ",".join(str(x).removesuffix(".0") for x in np.ravel(np.array(numbers)).tolist())


def _list_numbers(array: Array) -> list[float]:
    """Return a constant's values in the fewest digits. A long one is taken to repeat one value."""
    return [float(str(x)) for x in array.flat[: array.size if array.size <= _MOST_NUMBERS else 1]]


def _list_candidates(checkpoint: Checkpoint) -> Iterator[Loading]:
    symbol, file = format_path(checkpoint.symbol_path or ""), checkpoint.weights.file
    if file is None:
        yield Loading(symbol)
        return
    params = format_path(checkpoint.params_path or file.path)
    update = None if params == format_path(file.path) else params  # it is applied over `file`
    if checkpoint.symbol_path == file.path:  # an archive, or weights from a zoo
        for network in dict.fromkeys([find_zoo_network(checkpoint.graph), None]):
            yield Loading(symbol, update, network)
        if epoch := re.search(r"-([0-9]+)\.params$", file.member):
            yield Loading(f"{symbol},{int(epoch[1])}", update)
    else:
        yield Loading(format_path(file.path).removesuffix(".params"), update)
        yield Loading(symbol, params)


def _identify(checkpoint: Checkpoint) -> tuple[object, ...]:
    """Return the facts that distinguish this model from others that the same files could give."""
    file = checkpoint.weights.file
    return (
        (checkpoint.symbol_path, checkpoint.params_path, checkpoint.sidecar_path),
        file and (file.path, file.member),
        find_zoo_network(checkpoint.graph),
        {name: (x.shape, x.tobytes()) for name, x in checkpoint.constants.items()},
        checkpoint.is_edited,
    )
