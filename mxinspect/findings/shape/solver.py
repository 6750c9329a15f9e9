"""Finding an input shape that a graph and its weights accept, by trying likely ones."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError
from mxinspect.findings.shape.image_strides import without_remainder
from mxinspect.findings.shape.parity import remembered_side
from mxinspect.findings.shape.stem import Stem
from mxinspect.graph.inference import declared_shape, infer_shapes
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.ops.shapes import Partial, inserted, is_known, resized
from mxinspect.types import Shape

# Most common first, since neighbouring sizes usually fit the same weights.
_SIDES = (224, 112, 28, 32, 299, 256, 128, 96, 64, 48, 160, 192, 227, 320, 384, 512)
_OBLONGS = ((112, 96), (256, 128), (256, 192), (32, 280), (32, 100))
_FRAMES, _I3D_FRAMES = (16, 32, 8), 32
_STEPS = 32
_LONGEST, _LARGEST_SIDE = 4096, 1536


class Solver:
    """Holds the input shapes settled so far, and tests others together with them."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        graph, roles = checkpoint.graph, checkpoint.roles
        # None hides a __shape__, whose batch size may not be the one being tried.
        self.settled: dict[str, Partial] = {n: None for n in roles if roles[n] is not Role.WEIGHT}
        self._weights = {
            node: shape
            for node in graph.variables
            if roles[node.name] is Role.WEIGHT
            and is_known(shape := checkpoint.shapes.get(node.name, declared_shape(node, graph)))
        }
        self._last_fit: tuple[Mapping[str, Partial], Mapping[Entry, Shape]] = {}, {}

    def fits(self, name: str, shape: Shape) -> bool:
        return self._infer({**self.settled, name: shape}) is not None

    def completes(self, name: str, shape: Shape) -> bool:
        """Whether it fits, and leaves no output's shape unknown."""
        found = self._infer({**self.settled, name: shape}) or {}
        return all(is_known(found.get(head)) for head in self._checkpoint.graph.heads)

    def implied(self, variable: Node) -> Partial:
        """The shape that follows for this input from those settled."""
        return (self._infer(dict(self.settled)) or {}).get(Entry(variable))

    def written_sizes(self, leading: bool) -> list[int]:
        """The first few sizes that Reshape nodes spell out: for their first axis, or the rest."""
        targets = (
            _target(node)
            for node in self._checkpoint.graph.nodes
            if node in self._checkpoint.varying
        )
        sizes = (size for target in targets for size in (target[:1] if leading else target[1:]))
        return list(dict.fromkeys(size for size in sizes if size > 1))[:4]

    def candidates(self, name: str, stem: Stem, side: int | None, axis: int) -> Iterator[Shape]:
        """Shapes worth trying, likeliest first. `axis` is the batch axis."""
        batches = [1, *self.written_sizes(leading=True)[:2]]
        for shape in self.settled.values():
            if shape and len(shape) > axis and (first := shape[axis]) in batches[1:]:
                batches = [first]
        customary = list(dict.fromkeys(chain(self._resized_to(stem), self._customary(stem, side))))
        for rows in batches:
            yield from (inserted(row, axis, rows) for row in customary)
        if self._weights and (stem.spatial_rank or stem.is_lookup):
            for rows in batches:
                yield from self._bisected(name, partial(_batch, stem, axis, rows))

        if stem.spatial_rank == 2:
            for rows in batches:
                yield from (inserted(row, axis, rows) for row in self._unusual(stem))

    def is_spelled(self, stem: Stem, shape: Shape) -> bool:
        return shape[1:] in self._resized_to(stem)

    def best_neighbour(self, name: str, stem: Stem, shape: Shape) -> Shape:
        """Of the sizes that fit as well: what the weights remember, or one without a remainder."""
        checkpoint, shapes = self._checkpoint, self._infer({**self.settled, name: shape}) or {}
        is_square = stem.spatial_rank == 2 and shape[1:] == _row(stem, shape[2])
        if is_square and (side := remembered_side(checkpoint, shapes, shape[2])):
            sizes: Shape | None = (side, side)
        else:
            sizes = without_remainder(checkpoint, shapes) if stem.spatial_rank else None
            if sizes and is_square and _is_customary(shape, sizes[0]):
                sizes = None
        nearby = (shape[0], *_with_channels(stem, sizes)) if sizes else shape
        return nearby if self.fits(name, nearby) else shape

    def misfits(self, name: str, shape: Shape) -> float:
        """How many weights have another shape than this input shape asks of them."""
        needed = self._needed(name, shape)
        if needed is None:
            return math.inf
        return sum(needed[node] != stored for node, stored in self._weights.items())

    def is_forced(self, name: str, shape: Shape, axis: int) -> bool:
        """Whether the model refuses a much larger size on every axis but the batch."""
        larger = (resized(shape, i, 2 * size) for i, size in enumerate(shape) if i != axis)
        return len(shape) > 1 and not any(self.fits(name, each) for each in [*larger][::-1])

    def _resized_to(self, stem: Stem) -> list[Shape]:
        """A segmentation network ends by resizing its maps to the size of its images."""
        head = self._checkpoint.graph.heads[0].node
        return [
            _with_channels(stem, size)
            for node in (head, *(e.node for e in head.inputs))
            if stem.spatial_rank == 2 and (size := _fixed_size(node))
        ][:1]

    def _unusual(self, stem: Stem) -> Iterator[Shape]:
        """Multiples of the map sizes that the graph spells out, and then of 32."""
        varying = [
            node for node in self._checkpoint.graph.nodes if node in self._checkpoint.varying
        ]
        targets = (_fixed_size(node) or _target(node)[2:] for node in varying)
        pairs = dict.fromkeys(
            pair
            for sizes in targets
            for pair in (sizes[-2:], sizes[-3:-1])
            if len(pair) == 2 and min(pair) > 3
        )
        sizes = [(h * n, w * n) for h, w in islice(pairs, 4) for n in (1, 2, 4, 8, 16, 32)]
        if any(_target(node) for node in varying):
            sizes += [(side, side) for side in range(288, _LARGEST_SIDE + 1, 32)]
        return (_with_channels(stem, size) for size in sizes if max(size) <= _LARGEST_SIDE)

    def _frames(self) -> list[int]:
        """A network with two pathways, such as SlowFast, slices its frames apart."""
        slices = (node for node in self._checkpoint.graph.nodes if node.op == "slice")
        ends = [end[2] for node in slices if len(end := node.setting("end")) == 5 and end[2]]
        is_i3d = any(node.name.startswith("i3d") for node in self._checkpoint.graph.nodes)
        return [*sorted(ends)[-1:], *[_I3D_FRAMES] * is_i3d, *_FRAMES]

    def _customary(self, stem: Stem, side: int | None) -> Iterator[Shape]:
        """Shapes without their batch axis."""
        if stem.is_lookup:
            yield from self._lengths(stem)
            return
        for node in stem.path:
            if min(row := _target(node)[1:], default=0) > 0:
                yield row
        if not stem.spatial_rank:
            if width := stem.width:
                yield from ((width,), (stem.slices, width // stem.slices), (_STEPS, width))
        elif stem.spatial_rank == 1:
            yield from [_row(stem, _STEPS), _row(stem, 1024)] if stem.width else []
        else:
            frames = self._frames() if stem.spatial_rank > 2 else []
            sizes = [(each, each) for each in ([side, *_SIDES] if side else _SIDES)]
            for size in chain(sizes, _OBLONGS):
                clips = [(count, *size) for count in frames] if stem.spatial_rank > 2 else [size]
                yield from (_with_channels(stem, clip) for clip in clips)

    def _lengths(self, stem: Stem) -> list[Shape]:
        """For a row of ids. An unrolled network slices its steps; a transformer numbers them."""
        graph = self._checkpoint.graph
        counts = [node.setting("num_outputs") for node in (*stem.path, *graph.readers[stem.layer])]
        counts += [
            n.setting("stop") or n.setting("start") for n in graph.nodes if n.op == "_arange"
        ]
        spelled = [int(count) for count in counts if count and 0 < count <= _LONGEST][:2]
        readers = graph.readers[stem.layer.inputs[0].node]
        width = max(node.setting("output_dim") or 0 for node in readers)
        written = self.written_sizes(leading=False)
        joined = [size // width for size in written if width and size % width == 0 and size > width]
        if any(node.operator and node.operator.time_axis is not None for node in graph.nodes):
            return [(size,) for size in (*spelled, _STEPS, *written)]
        return [*((size,) for size in (*spelled, *joined, *written)), (), (1,), (_STEPS,)]

    def _bisected(self, name: str, shape_at: Callable[[int], Shape]) -> Iterator[Shape]:
        """The largest size that needs no more weights than there are, if they set a bound."""

        def weights_needed(size: int) -> int:
            return sum(map(math.prod, (self._needed(name, shape_at(size)) or {}).values()))

        stored = sum(map(math.prod, self._weights.values()))
        largest = bisect_right(range(1, _LONGEST + 1), stored, key=weights_needed)
        rounded = dict.fromkeys(largest - largest % step for step in (32, 16, 8, 10, 4, 2, 1))
        return (shape_at(size) for size in rounded if size and largest < _LONGEST)

    def _needed(self, name: str, shape: Shape) -> dict[Node, Shape] | None:
        """The shape that each weight would need, or its own where nothing says."""
        hidden = {node.name: None for node in self._weights}
        try:
            found = infer_shapes(self._checkpoint.graph, {**hidden, **self.settled, name: shape})
        except ShapeError:
            return None
        return {
            node: needed if is_known(needed := found.get(Entry(node))) else stored
            for node, stored in self._weights.items()
        }

    def _infer(self, inputs: Mapping[str, Partial]) -> Mapping[Entry, Shape] | None:
        if inputs != self._last_fit[0]:
            checkpoint = self._checkpoint
            try:
                self._last_fit = (
                    inputs,
                    infer_shapes(checkpoint.graph, {**checkpoint.shapes, **inputs}),
                )
            except ShapeError:
                return None
        return self._last_fit[1]


def _target(node: Node) -> Shape:
    """The sizes that a Reshape asks for; none for any other node."""
    spellings = ("shape", "target_shape", "newshape") if node.op.lower().endswith("reshape") else ()
    return next(filter(None, map(node.setting, spellings)), ())


def _is_customary(shape: Shape, tight: int) -> bool:
    """People do train at 224 px, on MNIST's 28, and at 64 where 62 would do, remainder or not."""
    is_famous = shape[2] == 224 or shape[1:] in ((1, 28, 28), (28, 28, 1))
    return tight not in _SIDES and (is_famous or (shape[2] in _SIDES and shape[2] - tight <= 2))


def _fixed_size(node: Node) -> Shape:
    """The height and width that a node resizes to, whatever its input."""
    is_fixed = "BilinearResize" in node.op and node.setting("mode") == "size"
    sizes = node.setting("height"), node.setting("width")
    return sizes if is_fixed and not node.setting("scale_height") and min(sizes) > 1 else ()


def _batch(stem: Stem, axis: int, rows: int, size: int) -> Shape:
    return inserted(_row(stem, size), axis, rows)


def _row(stem: Stem, size: int) -> Shape:
    return (size,) if stem.is_lookup else _with_channels(stem, (size,) * stem.spatial_rank)


def _with_channels(stem: Stem, sizes: Shape) -> Shape:
    channels = stem.width or 3
    return (*sizes, channels) if stem.channels_last else (channels, *sizes)
