"""`Checkpoint`: the graph, weights and side files of one model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from mxinspect.checkpoint.gates import join_gates
from mxinspect.checkpoint.locate import locate_model
from mxinspect.checkpoint.params import read_params
from mxinspect.checkpoint.sidecars import Synset, read_hyperparameters, read_sidecar, read_synset
from mxinspect.checkpoint.symbol import read_symbol
from mxinspect.errors import UsageError, abridge, did_you_mean, refuse_url
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role, find_roles
from mxinspect.graph.states import find_states
from mxinspect.ndarrays.stored import Stored, StoredArrays
from mxinspect.spelling import has_option, option
from mxinspect.types import Array, Shape

GLUON_EXPORT_STEPS = (
    "load the weights into the network in Gluon, call net.hybridize(), run one batch, "
    'and call net.export("model")'
)


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    graph: Graph
    """Empty if there are only weights."""
    arg_params: Mapping[str, Array] = field(default_factory=dict)
    aux_params: Mapping[str, Array] = field(default_factory=dict)
    sidecar_shapes: Mapping[str, Shape] = field(default_factory=dict)
    symbol_path: Path | None = None
    """The file on disk, which for a member of an archive is the archive."""
    params_path: Path | None = None
    sidecar_path: Path | None = None
    synset: Synset | None = None
    constants: Mapping[str, Array] = field(default_factory=dict)
    """The values that the user gave for inputs, which are now among the weights."""
    constant_paths: Mapping[str, Path] = field(default_factory=dict)
    """The .npy files that some of the constants came from, as the user wrote them."""
    has_prefixes: bool = True
    """Whether the names in the weights file start with `arg:` and `aux:`."""
    base_path: Path | None = None
    """The model's own weights file, if `params_path` was applied over it."""
    is_edited: bool = False
    """Whether it was changed in memory, so that loading its files would give another model."""
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    """SageMaker's settings beside weights that have no graph. Their values may be anything."""

    @cached_property
    def weights(self) -> StoredArrays:
        """Every stored array by variable name, with the gates of each recurrent cell joined."""
        stored = StoredArrays.of(self.arg_params, self.aux_params)
        return StoredArrays(join_gates(stored.records, self.graph), stored.file)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shapes of the stored arrays, found without reading them."""
        return {name: record.shape for name, record in self.weights.records.items()}

    @cached_property
    def roles(self) -> dict[str, Role]:
        """Whether each variable is data, a label or a weight, by its name in the graph."""
        return find_roles(self.graph, self.shapes)

    @cached_property
    def states(self) -> set[str]:
        """The names of the inputs that are initial RNN states, and so may be left at zero."""
        return {node.name for node in find_states(self.graph)} & {*self.list_variables(Role.DATA)}

    @cached_property
    def input_dependent_nodes(self) -> set[Node]:
        """The nodes whose value depends on an input."""
        graph = self.graph
        return graph.downstream(n for n in graph.variables if self.roles[n.name] is not Role.WEIGHT)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights themselves, so that the copy needs no file."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values |= {"arg_params": dict(self.arg_params), "aux_params": dict(self.aux_params)}
        return Checkpoint, tuple(values.values())

    def select_arrays(self, match: str | None = None) -> StoredArrays:
        """Return the stored arrays whose names match a glob, in the order of the graph.

        An argument that has the name of an auxiliary state is called `arg:NAME`.
        """
        records = self.weights.records
        ordered = {name: records[name] for name in (*self.roles, *records) if name in records}
        arguments = StoredArrays.of(self.arg_params).records
        ordered |= {f"arg:{name}": x for name, x in arguments.items() if name in self.aux_params}
        if match is not None:
            names = [match] if match in ordered else [x for x in ordered if fnmatchcase(x, match)]
            if not names:
                hint = did_you_mean(match, ordered) or f" The arrays are {abridge(ordered)}."
                raise UsageError(f"No array matches {match}.{hint}")
            ordered = {name: ordered[name] for name in names}
        return StoredArrays(ordered, self.weights.file)

    def with_records(self, records: Mapping[str, Stored]) -> "Checkpoint":
        """Return a copy that has these arrays as its weights."""
        states = {node.name for node in self.graph.auxiliary_states}.union(self.aux_params)
        file = self.weights.file
        return replace(
            self,
            arg_params=StoredArrays({n: x for n, x in records.items() if n not in states}, file),
            aux_params=StoredArrays({n: x for n, x in records.items() if n in states}, file),
        )

    def list_variables(self, role: Role) -> list[str]:
        """Return the names of the variables that have this role."""
        return [name for name, found in self.roles.items() if found is role]

    @property
    def is_safetensors(self) -> bool:
        return self.params_path is not None and self.params_path.suffix.lower() == ".safetensors"

    @property
    def mismatch(self) -> str | None:
        """A message on why the graph and weights do not form a model, or None if they do."""
        if not self.graph.heads:
            return self._describe_missing_graph()
        stored, path = list(self.weights), self.params_path
        wanted = self.list_variables(Role.WEIGHT)
        if not stored or not wanted or any(name in self.weights for name in wanted):
            return None
        names = f"it has {abridge(stored, 2)}, but {self.symbol_path} needs {abridge(wanted, 2)}"
        if any("." in name for name in stored):
            return (
                f"{path} was written by Gluon's save_parameters, so its names do not match the "
                f"graph: {names}. To get files that match, {GLUON_EXPORT_STEPS}."
            )
        advice = (
            f" Name the right file with {option('--params')}." if has_option("--params") else ""
        )
        return f"{path} holds another model's weights: {names}.{advice}"

    def _describe_missing_graph(self) -> str:
        path = self.params_path
        if has_option("--params"):
            pairing = f"pass it as the model, and pass this file with {option('--params')}"
        else:
            pairing = "join them first with `mxinspect export MODEL --params FILE -o PREFIX`"
        if self.is_safetensors:
            return (
                f"{path} is a safetensors file, which has weights but no graph. If you have the "
                f"MXNet checkpoint that they come from, {pairing}."
            )
        return (
            f"{path} has weights but no graph. If you have its symbol file, {pairing}. If it is "
            f"from a Gluon network, {GLUON_EXPORT_STEPS}. To list or save only the arrays, use "
            "`mxinspect params`."
        )


def read_checkpoint(model: str, epoch: int | None = None, params: Path | None = None) -> Checkpoint:
    """Read a model's files, even if the graph is missing or does not match the weights."""
    refuse_url(model)
    refuse_url(params)
    files = locate_model(model, epoch, params)
    graph = read_symbol(files.symbol) if files.symbol else Graph(())
    stored = read_params(files.params) if files.params else {}
    arguments, auxiliary = split_args_and_aux(stored, graph)
    sidecar_shapes, hyperparameters = {}, {}
    if files.sidecar and files.symbol:
        sidecar_shapes = read_sidecar(files.sidecar, [node.name for node in graph.variables])
    elif files.sidecar:
        hyperparameters = read_hyperparameters(files.sidecar)
    return Checkpoint(
        graph,
        StoredArrays(arguments, files.params),
        StoredArrays(auxiliary, files.params),
        sidecar_shapes,
        files.symbol.path if files.symbol else None,
        files.params.path if files.params else None,
        files.sidecar.path if files.sidecar else None,
        read_synset(files.synset, files.is_alone) if files.synset else None,
        has_prefixes=any(key.startswith(("arg:", "aux:")) for key in stored),
        hyperparameters=hyperparameters,
    )


def split_args_and_aux(
    stored: Mapping[str, Stored], graph: Graph
) -> tuple[dict[str, Stored], dict[str, Stored]]:
    """Split stored arrays into arguments and auxiliary states, by prefix or else by the graph."""
    arguments, auxiliary = {}, {}
    states = {node.name for node in graph.auxiliary_states}
    block = _find_stripped_prefix(stored, {node.name for node in graph.variables})
    for key, record in stored.items():
        name = key[4:] if key.startswith(("arg:", "aux:")) else block + key
        if key.startswith("aux:") or (name in states and not key.startswith("arg:")):
            auxiliary[name] = record
        else:
            arguments[name] = record
    return arguments, auxiliary


def _find_stripped_prefix(stored: Collection[str], variables: set[str]) -> str:
    """Return the block name that Gluon's old `save_params` removed, or "" if it is unclear."""
    if not stored or not variables.isdisjoint(stored):
        return ""
    first = next(iter(stored))
    candidates = (name.removesuffix(first) for name in variables if name.endswith(f"_{first}"))
    fitting = [block for block in candidates if all(block + name in variables for name in stored)]
    return fitting[0] if len(fitting) == 1 else ""
