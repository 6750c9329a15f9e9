"""From the ways a user names a model to its files."""

import re
from dataclasses import dataclass
from pathlib import Path

from mxinspect.errors import CheckpointError


@dataclass(frozen=True)
class Files:
    symbol: Path
    params: Path | None


def locate(model: str, epoch: int | None, params: Path | None) -> Files:
    prefix = model.removesuffix("-symbol.json").removesuffix(".params")
    if numbered := re.fullmatch(r"(.*)[-,](\d+)", prefix):
        prefix, epoch = numbered[1], int(numbered[2])
    for folder in (Path(), Path("models")):
        symbol = folder / f"{prefix}-symbol.json"
        if symbol.is_file():
            return Files(symbol, params or _params_of(folder / prefix, epoch))
    raise CheckpointError(f"There is no model {model}: {prefix}-symbol.json does not exist.")


def _params_of(prefix: Path, epoch: int | None) -> Path | None:
    pattern = re.compile(re.escape(prefix.name) + r"-(\d+)\.params")
    matches = ((pattern.fullmatch(path.name), path) for path in prefix.parent.iterdir())
    epochs = {int(match[1]): path for match, path in matches if match}
    if epoch is None:
        return epochs[max(epochs)] if epochs else None
    if epoch not in epochs:
        raise CheckpointError(f"{prefix} has no epoch {epoch}. It has {sorted(epochs)}.")
    return epochs[epoch]


def only_checkpoint() -> str:
    """The only checkpoint in the current folder, or else in ./models."""
    for folder in (Path(), Path("models")):
        found = sorted(str(path) for path in folder.glob("*-symbol.json"))
        if len(found) == 1:
            return found[0].removesuffix("-symbol.json")
        if found:
            raise CheckpointError(f"There are several models here. Name one of {found}.")
    raise CheckpointError("There is no model in this folder or in ./models. Name one.")
