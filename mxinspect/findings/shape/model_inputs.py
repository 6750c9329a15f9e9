"""A model's inputs, and where the shape of each comes from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import UsageError, abridge
from mxinspect.findings.role.family import customary_side
from mxinspect.findings.shape.solver import Solver
from mxinspect.findings.shape.stem import ImageLayout, Stem, find_batch_axis, find_stem
from mxinspect.graph.inference import declared_shape
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.notices import log
from mxinspect.ops.shapes import UNKNOWN, Partial, as_shape, is_known, resized, show
from mxinspect.types import Shape, ShapeOption

_IMAGE_CHANNELS = (1, 3)
# Each try walks the whole graph, so a graph with very many inputs gets only so many searches.
_MOST_SEARCHES = 32


class Origin(StrEnum):
    GIVEN = "given"
    SIDECAR = "sidecar"
    DECLARED = "__shape__"
    STORED = "stored batch"
    """Training left a batch among the weights."""
    SOLVED = "solved"
    """The weights or the graph refuse very different sizes, though close ones may fit too."""
    GUESSED = "guessed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class ModelInput:
    name: str
    role: Role
    shape: Shape | None
    """With the batch axis, at a batch size that the graph accepts."""
    origin: Origin
    batch_axis: int = 0
    layout: ImageLayout | None = None
    """None unless the input takes images."""

    @property
    def sizes(self) -> dict[str, int]:
        """For images: by the letter of each axis, in their order."""
        return dict(zip(self.layout or "", self.shape or (), strict=False))


def find_inputs(checkpoint: Checkpoint, shape: ShapeOption = None) -> list[ModelInput]:
    """The data inputs and then the labels."""
    variables = {node.name: node for node in checkpoint.graph.variables}
    data = checkpoint.named(Role.DATA)
    stems = {name: find_stem(checkpoint, variables[name]) for name in data[:_MOST_SEARCHES]}
    names = data + checkpoint.named(Role.LABEL)
    given = _given_shapes(shape, names)
    solver = Solver(checkpoint)
    solver.settled.update(given)

    found: dict[str, ModelInput] = {}
    guessing = False
    # Those with a stem come first, since the others may follow from them.
    for name in sorted(names, key=lambda name: (name in checkpoint.states, not stems.get(name))):
        variable, role, stem = variables[name], checkpoint.roles[name], stems.get(name)
        axis = find_batch_axis(checkpoint.graph, variable)
        size: Shape | None
        if name in given:
            size, origin = given[name], Origin.GIVEN
        elif any(solver.settled.values()) and is_known(implied := solver.implied(variable)):
            size, origin = implied, Origin.SOLVED
        else:
            size, origin = _find_shape(checkpoint, solver, variable, stem, axis)
            solver.settled[name] = size
        guessing |= origin is Origin.GUESSED
        if guessing and origin is Origin.SOLVED:  # it follows from a guess
            origin = Origin.GUESSED
        layout = _layout(stem, size) if role is Role.DATA else None
        found[name] = ModelInput(name, role, size, origin, axis, layout)
    return [found[name] for name in names]


def announce_guesses(inputs: Iterable[ModelInput]) -> None:
    """Say which shapes the files did not state, and how to override them."""
    data = [found for found in inputs if found.role is Role.DATA]
    for found in data:
        flag = f"--shape {found.name}=..." if len(data) > 1 else "--shape"
        described = f"{found.name} = {show(found.shape)}"
        if found.origin is Origin.UNKNOWN:
            log.warning("The shape of %s is unknown; %s sets it.", found.name, flag)
        elif found.origin is Origin.GUESSED:
            log.warning("Guessed %s; %s overrides it.", described, flag)
        elif found.origin is Origin.SOLVED:
            log.warning("Chose %s, which fits the model; %s overrides it.", described, flag)


def _given_shapes(shape: ShapeOption, names: list[str]) -> dict[str, Shape]:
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


def _find_shape(
    checkpoint: Checkpoint, solver: Solver, variable: Node, stem: Stem | None, axis: int
) -> tuple[Shape | None, Origin]:
    """What the files state if that fits, else what can be found to fit, else the nearest miss."""
    name = variable.name
    stated, source = checkpoint.sidecar_shapes.get(name), Origin.SIDECAR
    if stated is None:
        stated, source = declared_shape(variable, checkpoint.graph), Origin.DECLARED
    if stated is None:
        stated, source = checkpoint.shapes.get(name), Origin.STORED
    batches = _batches(stated, source, axis, solver)
    for shape in batches:
        if solver.fits(name, shape):
            return shape, source

    if stem:
        hint = resized(stated, axis, UNKNOWN) if stated and axis < len(stated) else None
        side = customary_side(checkpoint)
        candidates = solver.candidates(name, stem, side, axis)
        tried = []
        for shape in candidates if batches else _completed(hint, candidates):
            if solver.fits(name, shape):
                if batches:
                    log.warning("Ignoring the %s's %s, which does not fit.", source, show(stated))
                if solver.is_spelled(stem, shape):
                    return shape, Origin.SOLVED
                if not solver.is_forced(name, shape, axis):
                    return shape, Origin.GUESSED
                is_settled = hint or side in shape[-2:]
                return shape if is_settled else solver.best_neighbour(
                    name, stem, shape
                ), Origin.SOLVED
            tried.append(shape)
        # A bad weight must not hide the layers before it.
        misfits = {shape: solver.misfits(name, shape) for shape in islice(tried, 24) if not batches}
        if misfits and min(misfits.values()) < float("inf"):
            return min(misfits, key=misfits.__getitem__), Origin.GUESSED
    if not batches and (others := [shape for shape in solver.settled.values() if shape]):
        # A further input, such as lengths or a mask, has a value per row or is like the first.
        for shape in (others[0][:1], others[0]) if len(solver.settled) <= _MOST_SEARCHES else ():
            if checkpoint.roles[name] is Role.DATA and solver.completes(name, shape):
                return shape, Origin.GUESSED
    return (batches[0], source) if batches else (None, Origin.UNKNOWN)


def _batches(stated: Partial, source: Origin, axis: int, solver: Solver) -> list[Shape]:
    """A stated shape at each batch size worth trying. A sidecar's own is that of training."""
    if not stated or axis >= len(stated):
        return []
    own, written = stated[axis], solver.written_sizes(leading=True)
    keeps_own = source is Origin.DECLARED or own in written
    sizes = dict.fromkeys([own, 1, *written] if keeps_own else [1, own, *written])
    return [shape for size in sizes if is_known(shape := resized(stated, axis, size))]


def _completed(hint: Partial, candidates: Iterable[Shape]) -> Iterable[Shape]:
    """The candidates, with the sizes that a partly stated shape does give."""
    for shape in candidates:
        if not hint:
            yield shape
        elif len(hint) == len(shape):
            yield tuple(b if a == UNKNOWN else a for a, b in zip(hint, shape, strict=True))


def _layout(stem: Stem | None, shape: Shape | None) -> ImageLayout | None:
    convolves = stem is not None and stem.spatial_rank == 2
    last = stem is not None and convolves and stem.channels_last
    if shape is None:
        channels = (stem.width or 3) if stem and convolves else None
    elif len(shape) == 4:
        last = last or (not convolves and shape[1] not in _IMAGE_CHANNELS)
        channels = shape[-1 if last else 1]
    else:
        return None
    if channels not in _IMAGE_CHANNELS and not (convolves and channels == 4):
        return None
    return "NHWC" if last else "NCHW"
