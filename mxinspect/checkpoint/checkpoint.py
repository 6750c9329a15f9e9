"""Everything that a model's files say."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mxinspect.checkpoint.locate import locate
from mxinspect.checkpoint.params import read_params
from mxinspect.checkpoint.symbol import read_symbol
from mxinspect.graph.graph import Graph
from mxinspect.graph.roles import Role, find_roles
from mxinspect.types import Array, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    graph: Graph
    arg_params: Mapping[str, Array] = field(default_factory=dict)
    aux_params: Mapping[str, Array] = field(default_factory=dict)
    sidecar_shapes: Mapping[str, Shape] = field(default_factory=dict)
    symbol_path: Path | None = None
    params_path: Path | None = None

    @cached_property
    def weights(self) -> Mapping[str, Array]:
        """Every stored array by variable name."""
        return {**self.arg_params, **self.aux_params}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: array.shape for name, array in self.weights.items()}

    @cached_property
    def roles(self) -> dict[str, Role]:
        return find_roles(self.graph, self.weights)


def read_checkpoint(model: str, epoch: int | None, params: Path | None) -> Checkpoint:
    files = locate(model, epoch, params)
    graph = read_symbol(files.symbol)
    stored = read_params(files.params) if files.params else {}
    arg_params, aux_params = (
        {name.removeprefix(kind): array for name, array in stored.items() if name.startswith(kind)}
        for kind in ("arg:", "aux:")
    )
    sidecar = files.symbol.with_name("model-shapes.json")
    listed = json.loads(sidecar.read_bytes()) if sidecar.is_file() else []
    shapes = {entry["name"]: tuple(entry["shape"]) for entry in listed}
    return Checkpoint(graph, arg_params, aux_params, shapes, files.symbol, files.params)
