"""A model's inputs, and where the shape of each comes from."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import UsageError, abridge
from mxinspect.findings.role.family import guess_family_side
from mxinspect.findings.role.zoo_attributes import START_ATTRIBUTE
from mxinspect.findings.shape.last_map import propose_dense_sizes, propose_single_result_sizes
from mxinspect.findings.shape.solver import ShapeSolver
from mxinspect.findings.shape.stem import (
    ImageLayout,
    Stem,
    find_batch_axis,
    find_stem,
    holds_lengths,
)
from mxinspect.graph.inference import read_declared_shape
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.notices import log
from mxinspect.ops.shapes import UNKNOWN, Partial, as_shape, format_shape, is_known, replace_axis
from mxinspect.spelling import has_option, option
from mxinspect.types import Shape, ShapeOption

_IMAGE_CHANNELS = (1, 3)
# Each attempt walks the whole graph, so the number of inputs that are searched is limited.
_MOST_SEARCHES = 32


class Origin(StrEnum):
    GIVEN = "given"
    SIDECAR = "sidecar"
    DECLARED = "__shape__"
    STORED = "stored batch"
    """Training saved a batch of this input among the weights."""
    SOLVED = "solved"
    """The weights or the graph reject very different sizes, though close ones may also fit."""
    GUESSED = "guessed"
    UNKNOWN = "unknown"


_SOURCES = {
    Origin.SIDECAR: "the sidecar file",
    Origin.DECLARED: "the graph's __shape__ attribute",
    Origin.STORED: "a batch stored with the weights",
}


@dataclass(frozen=True)
class ModelInput:
    name: str
    role: Role
    shape: Shape | None
    """Includes the batch axis, at a batch size that the graph accepts."""
    origin: Origin
    batch_axis: int = 0
    layout: ImageLayout | None = None
    """None unless the input takes images."""

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each axis of an image input, keyed by its letter in the layout."""
        return dict(zip(self.layout or "", self.shape or (), strict=False))


def find_inputs(checkpoint: Checkpoint, shape: ShapeOption = None) -> list[ModelInput]:
    """Return the model's data inputs and then its labels, each with the best known shape."""
    variables = {node.name: node for node in checkpoint.graph.variables}
    data = checkpoint.list_variables(Role.DATA)
    stems = {
        name: find_stem(checkpoint, variables[name])
        for name in data[:_MOST_SEARCHES]
        if len(data) == 1 or not holds_lengths(checkpoint.graph, variables[name])
    }
    names = data + checkpoint.list_variables(Role.LABEL)
    given = _validate_given_shapes(shape, names)
    solver = ShapeSolver(checkpoint)
    solver.chosen.update(given)

    found: dict[str, ModelInput] = {}
    guessing = False
    # Inputs that feed a weighted layer come first, because the other shapes may follow from them.
    for name in sorted(names, key=lambda name: (name in checkpoint.states, not stems.get(name))):
        variable, role, stem = variables[name], checkpoint.roles[name], stems.get(name)
        start = variable.attrs.get(START_ATTRIBUTE)
        axis = (
            int(start)
            if start and start.isdecimal()
            else find_batch_axis(checkpoint.graph, variable)
        )
        size: Shape | None
        if name in given:
            size, origin = given[name], Origin.GIVEN
        elif any(solver.chosen.values()) and is_known(implied := solver.deduce_shape(variable)):
            size, origin = implied, Origin.SOLVED
        else:
            size, origin = _find_input_shape(checkpoint, solver, variable, stem, axis)
            solver.chosen[name] = size
        guessing |= origin is Origin.GUESSED
        if guessing and origin is Origin.SOLVED:  # it follows from a guess
            origin = Origin.GUESSED
        layout = _infer_image_layout(stem, size) if role is Role.DATA and start is None else None
        found[name] = ModelInput(name, role, size, origin, axis, layout)
    return [found[name] for name in names]


def warn_of_inferred_shapes(inputs: Iterable[ModelInput]) -> None:
    """Log the input shapes that the files did not state, and how to override them."""
    data = [found for found in inputs if found.role is Role.DATA]
    for found in data:
        described = f"The input shape {found.name} = {format_shape(found.shape)}"
        if found.origin is Origin.UNKNOWN:
            message, verb = f"The shape of {found.name} is unknown.", "set"
        elif found.origin is Origin.GUESSED:
            message, verb = f"{described} is a guess.", "override"
        elif found.origin is Origin.SOLVED:
            message, verb = f"{described} was inferred from the model.", "override"
        else:
            continue
        setting = option("--shape", {found.name: ...} if len(data) > 1 else None)
        log.warning(
            "%s%s", message, f" Use {setting} to {verb} it." if has_option("--shape") else ""
        )


def _validate_given_shapes(shape: ShapeOption, names: list[str]) -> dict[str, Shape]:
    if shape is None:
        return {}
    named = shape if isinstance(shape, Mapping) else dict.fromkeys(names[:1], shape)
    given = {name: as_shape(name, sizes) for name, sizes in named.items()}
    for name, sizes in given.items():
        if name not in names:
            raise UsageError(f"The model has no input {name}. It has {abridge(names) or 'none'}.")
        if min(sizes, default=0) < 1:
            raise UsageError(f"The shape of {name} must be positive sizes, not {sizes}.")
    return given


def _find_input_shape(
    checkpoint: Checkpoint, solver: ShapeSolver, variable: Node, stem: Stem | None, axis: int
) -> tuple[Shape | None, Origin]:
    """Return the shape that the files state if it fits, or else the best that a search finds."""
    name = variable.name
    stated, source = checkpoint.sidecar_shapes.get(name), Origin.SIDECAR
    if stated is None:
        stated, source = read_declared_shape(variable, checkpoint.graph), Origin.DECLARED
    if stated is None:
        stated, source = checkpoint.shapes.get(name), Origin.STORED
    batches = _vary_batch_size(stated, source, axis, solver)
    for shape in batches:
        if solver.accepts(name, shape):
            return shape, source

    if stem:
        search = _ShapeSearch(checkpoint, solver, name, stem, axis, stated)
        found = search.find_fitting_shape(keeps_stated_sizes=not batches)
        if found and batches:
            log.warning(
                "Ignoring the shape %s from %s, because it does not fit the model.",
                format_shape(stated),
                _SOURCES[source],
            )
        if not (found or batches):
            found = search.find_nearest_miss()
        if found:
            return found
    if batches:
        return batches[0], source
    return _infer_from_other_inputs(checkpoint, solver, variable)


@dataclass
class _ShapeSearch:
    """A search for the shape of an input that feeds a layer with weights."""

    checkpoint: Checkpoint
    solver: ShapeSolver
    name: str
    stem: Stem
    batch_axis: int
    stated: Partial
    """The shape in the model's files, if any. It is incomplete or does not fit."""
    _rejected: list[Shape] = field(default_factory=list)

    def find_fitting_shape(self, keeps_stated_sizes: bool) -> tuple[Shape, Origin] | None:
        """Return the most likely shape that the model accepts, or None if none that is tried is."""
        side = guess_family_side(self.checkpoint)
        candidates = self.solver.propose_shapes(self.name, self.stem, side, self.batch_axis)
        for shape in _apply_known_sizes(self._hint if keeps_stated_sizes else None, candidates):
            if self.solver.accepts(self.name, shape):
                return self._refine_shape(shape, side)
            self._rejected.append(shape)
        first = self._rejected[0] if self._rejected else ()
        if self._is_nchw and len(first) == 4 and not self.stated:
            for shape in propose_dense_sizes(self.checkpoint, self.name, first):
                if self.solver.accepts(self.name, shape):
                    return shape, Origin.GUESSED
        return None

    def find_nearest_miss(self) -> tuple[Shape, Origin] | None:
        """Return the rejected shape that contradicts the fewest weights.

        With it, one bad weight does not hide the shapes of the layers before it.
        """
        counts = {x: self.solver.count_mismatches(self.name, x) for x in self._rejected[:24]}
        if not counts or min(counts.values()) == math.inf:
            return None
        return min(counts, key=counts.__getitem__), Origin.GUESSED

    def _refine_shape(self, shape: Shape, family_side: int | None) -> tuple[Shape, Origin]:
        """Return a shape that fits, or a more likely one, and whether the model requires it."""
        solver, name = self.solver, self.name
        if solver.matches_output_resize(self.stem, shape):
            return shape, Origin.SOLVED
        if not solver.has_fixed_size(name, shape, self.batch_axis):
            if self._is_nchw and not self._hint:
                single = propose_single_result_sizes(self.checkpoint, name, shape)
                shape = next((x for x in single if solver.accepts(name, x)), shape)
            return shape, Origin.GUESSED
        if not self._hint and family_side not in shape[-2:]:
            shape = solver.refine_image_size(name, self.stem, shape)
        return shape, Origin.SOLVED

    @property
    def _hint(self) -> Partial:
        """The stated shape with its batch size left open, or None."""
        if self.stated and self.batch_axis < len(self.stated):
            return replace_axis(self.stated, self.batch_axis, UNKNOWN)
        return None

    @property
    def _is_nchw(self) -> bool:
        return self.stem.spatial_rank == 2 and not self.stem.has_channels_last


def _infer_from_other_inputs(
    checkpoint: Checkpoint, solver: ShapeSolver, variable: Node
) -> tuple[Shape | None, Origin]:
    """Return the shape of a further input, such as lengths or a mask.

    It has either one value for each row, or the same shape as the first input.
    """
    others = [shape for shape in solver.chosen.values() if shape]
    is_data = checkpoint.roles[variable.name] is Role.DATA
    if others and is_data and len(solver.chosen) <= _MOST_SEARCHES:
        for shape in (others[0][:1], others[0]):
            if solver.determines_outputs(variable.name, shape):
                is_lengths = len(shape) == 1 and holds_lengths(checkpoint.graph, variable)
                return shape, Origin.SOLVED if is_lengths else Origin.GUESSED
    return None, Origin.UNKNOWN


def _vary_batch_size(
    stated: Partial, source: Origin, axis: int, solver: ShapeSolver
) -> list[Shape]:
    """Return a stated shape at each batch size worth trying. For a sidecar, 1 comes first."""
    if not stated or axis >= len(stated):
        return []
    own, written = stated[axis], solver.list_reshape_sizes(leading=True)
    keeps_own = source is Origin.DECLARED or own in written
    sizes = dict.fromkeys([own, 1, *written] if keeps_own else [1, own, *written])
    return [shape for size in sizes if is_known(shape := replace_axis(stated, axis, size))]


def _apply_known_sizes(hint: Partial, candidates: Iterable[Shape]) -> Iterable[Shape]:
    """Yield the candidate shapes, overridden by the known sizes of a partly stated shape."""
    for shape in candidates:
        if not hint:
            yield shape
        elif len(hint) == len(shape):
            yield tuple(b if a == UNKNOWN else a for a, b in zip(hint, shape, strict=True))


def _infer_image_layout(stem: Stem | None, shape: Shape | None) -> ImageLayout | None:
    convolves = stem is not None and stem.spatial_rank == 2
    last = stem is not None and convolves and stem.has_channels_last
    if shape is None:
        channels = (stem.input_width or 3) if stem and convolves else None
    elif len(shape) == 4:
        last = last or (not convolves and shape[1] not in _IMAGE_CHANNELS)
        channels = shape[-1 if last else 1]
    else:
        return None
    if channels not in _IMAGE_CHANNELS and not (convolves and channels == 4):
        return None
    return "NHWC" if last else "NCHW"
