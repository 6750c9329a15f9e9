"""Finding an input shape that a graph and its weights accept, by trying likely ones."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError
from mxinspect.findings.role.video_family import find_video_family
from mxinspect.findings.shape.image_strides import find_tight_size
from mxinspect.findings.shape.parity import infer_training_side
from mxinspect.findings.shape.stem import Stem
from mxinspect.graph.inference import infer_shapes, read_declared_shape
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.ops.shapes import Partial, insert_axis, is_known, replace_axis
from mxinspect.types import Shape

# The most common come first, because neighbouring sizes usually fit the same weights.
COMMON_SIDES = (224, 112, 28, 32, 299, 256, 128, 96, 64, 48, 160, 192, 227, 320, 384, 512)
_NON_SQUARE_SIZES = ((112, 96), (256, 128), (256, 192), (32, 280), (32, 100))
_FRAMES = (16, 32, 8)
_DIGIT = (1, 28, 28)  # a dense layer of 784 inputs takes MNIST's images
_STEPS = 32  # the length assumed for a sequence
_LARGEST_SIZE, _LARGEST_SIDE = 4096, 1536


class ShapeSolver:
    """Proposes shapes for one input, and tests them together with those chosen for the others."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        graph, roles = checkpoint.graph, checkpoint.roles
        # None overrides a __shape__ attribute, whose batch size may not be the one being tried.
        self.chosen: dict[str, Partial] = {n: None for n in roles if roles[n] is not Role.WEIGHT}
        self._weights = {
            node: shape
            for node in graph.variables
            if roles[node.name] is Role.WEIGHT
            and is_known(
                shape := checkpoint.shapes.get(node.name, read_declared_shape(node, graph))
            )
        }
        self._data_nodes = [
            node for node in graph.nodes if node in checkpoint.input_dependent_nodes
        ]
        self._last_fit: tuple[Mapping[str, Partial], Mapping[Entry, Shape]] = {}, {}

    def accepts(self, name: str, shape: Shape) -> bool:
        """Return whether the graph and its weights allow this shape for the named input."""
        inputs = {**self.chosen, name: shape}
        return self._fits_first_layers(name, shape) and self._infer_shapes(inputs) is not None

    def determines_outputs(self, name: str, shape: Shape) -> bool:
        """Return whether this input shape fits and makes the shape of every output known."""
        found = self._infer_shapes({**self.chosen, name: shape}) or {}
        return all(is_known(found.get(head)) for head in self._checkpoint.graph.heads)

    def deduce_shape(self, variable: Node) -> Partial:
        """Return the shape that follows for this input from the shapes already chosen."""
        return (self._infer_shapes(dict(self.chosen)) or {}).get(Entry(variable))

    def list_reshape_sizes(self, leading: bool) -> list[int]:
        """Return the first few sizes in Reshape targets, for their leading axis or the others."""
        targets = map(_get_reshape_target, self._data_nodes)
        sizes = (size for target in targets for size in (target[:1] if leading else target[1:]))
        return list(dict.fromkeys(size for size in sizes if size > 1))[:4]

    def propose_shapes(self, name: str, stem: Stem, side: int | None, axis: int) -> Iterator[Shape]:
        """Yield input shapes to try, the most likely first. `axis` is the batch axis."""
        batches = [1, *self.list_reshape_sizes(leading=True)[:2]]
        for shape in self.chosen.values():
            if shape and len(shape) > axis and (first := shape[axis]) in batches[1:]:
                batches = [first]
        usual = [*self._propose_output_size(stem), *self._propose_common_shapes(stem, side)]
        for rows in batches:
            yield from (insert_axis(row, axis, rows) for row in dict.fromkeys(usual))
        if self._weights and (stem.spatial_rank or stem.is_embedding_lookup):
            for rows in batches:
                shape_at = partial(_make_batch_shape, stem, axis, rows)
                yield from self._propose_largest_sizes(name, shape_at)

        if stem.spatial_rank == 2:
            for rows in batches:
                yield from (
                    insert_axis(row, axis, rows) for row in self._propose_unusual_sizes(stem)
                )

    def matches_output_resize(self, stem: Stem, shape: Shape) -> bool:
        """Return whether a shape has the image size that the last layer resizes to."""
        return shape[1:] in self._propose_output_size(stem)

    def refine_image_size(self, name: str, stem: Stem, shape: Shape) -> Shape:
        """Return the most likely training size among those near `shape` that also fit.

        That is the size that the BatchNorm statistics indicate, or else one with no unread pixels.
        """
        checkpoint = self._checkpoint
        shapes = self._infer_shapes({**self.chosen, name: shape}) or {}
        is_square = stem.spatial_rank == 2 and shape[1:] == _make_sample_shape(stem, shape[2])
        if is_square and (side := infer_training_side(checkpoint, shapes, shape[2])):
            sizes: Shape | None = (side, side)
        else:
            sizes = find_tight_size(checkpoint, shapes) if stem.spatial_rank else None
            if sizes and is_square and _is_common_training_size(shape, sizes[0]):
                sizes = None
        nearby = (shape[0], *_add_channel_axis(stem, sizes)) if sizes else shape
        return nearby if self.accepts(name, nearby) else shape

    def count_mismatches(self, name: str, shape: Shape) -> float:
        """Return how many weights differ from the shape that this input shape requires."""
        needed = self._infer_weight_shapes(name, shape)
        if needed is None:
            return math.inf
        return sum(needed[node] != stored for node, stored in self._weights.items())

    def has_fixed_size(self, name: str, shape: Shape, axis: int) -> bool:
        """Return whether the model rejects a doubled size on each axis other than the batch."""
        larger = (replace_axis(shape, i, 2 * size) for i, size in enumerate(shape) if i != axis)
        return len(shape) > 1 and not any(self.accepts(name, each) for each in [*larger][::-1])

    def _propose_output_size(self, stem: Stem) -> list[Shape]:
        """Return the size that a segmentation network's last layer resizes to: its input size."""
        head = self._checkpoint.graph.heads[0].node
        return [
            _add_channel_axis(stem, size)
            for node in (head, *(e.node for e in head.inputs))
            if stem.spatial_rank == 2 and (size := _get_resize_target(node))
        ][:1]

    def _propose_unusual_sizes(self, stem: Stem) -> Iterator[Shape]:
        """Yield multiples of the map sizes that are written in the graph, then multiples of 32."""
        targets = (
            _get_resize_target(node) or _get_reshape_target(node)[2:] for node in self._data_nodes
        )
        pairs = dict.fromkeys(
            pair
            for sizes in targets
            for pair in (sizes[-2:], sizes[-3:-1])
            if len(pair) == 2 and min(pair) > 3
        )
        sizes = [(h * n, w * n) for h, w in islice(pairs, 4) for n in (1, 2, 4, 8, 16, 32)]
        if any(_get_reshape_target(node) for node in self._data_nodes):
            sizes += [(side, side) for side in range(288, _LARGEST_SIDE + 1, 32)]
        return (_add_channel_axis(stem, size) for size in sizes if max(size) <= _LARGEST_SIDE)

    def _propose_frame_counts(self) -> list[int]:
        """Return likely clip lengths. A two-pathway network such as SlowFast slices at its own."""
        slices = (node for node in self._checkpoint.graph.nodes if node.op == "slice")
        ends = [end[2] for node in slices if len(end := node.setting("end")) == 5 and end[2]]
        family = find_video_family(self._checkpoint.graph)
        return [*sorted(ends)[-1:], *([family.length] if family else []), *_FRAMES]

    def _propose_common_shapes(self, stem: Stem, side: int | None) -> Iterator[Shape]:
        """Yield the usual shapes for this kind of input, without their batch axis."""
        if stem.is_embedding_lookup:
            yield from self._propose_sequence_lengths(stem)
            return
        for node in stem.path:
            if min(row := _get_reshape_target(node)[1:], default=0) > 0:
                yield row
        width, parts = stem.input_width, stem.slice_count
        if not stem.spatial_rank:
            yield from [_DIGIT] if width == math.prod(_DIGIT) else []
            yield from [(width,), (parts, width // parts), (_STEPS, width)] if width else []
        elif stem.spatial_rank == 1:
            yield from (_make_sample_shape(stem, length) for length in (_STEPS, 1024) if width)
        else:
            frames = self._propose_frame_counts() if stem.spatial_rank > 2 else []
            sizes = [(each, each) for each in ([side, *COMMON_SIDES] if side else COMMON_SIDES)]
            for size in chain(sizes, _NON_SQUARE_SIZES):
                clips = [(count, *size) for count in frames] if stem.spatial_rank > 2 else [size]
                yield from (_add_channel_axis(stem, clip) for clip in clips)

    def _propose_sequence_lengths(self, stem: Stem) -> list[Shape]:
        """Return likely token counts, from an unrolled RNN's slices or a transformer's aranges."""
        graph = self._checkpoint.graph
        counts = [node.setting("num_outputs") for node in (*stem.path, *graph.readers[stem.layer])]
        counts += [
            n.setting("stop") or n.setting("start") for n in graph.nodes if n.op == "_arange"
        ]
        stated = [int(count) for count in counts if count and 0 < count <= _LARGEST_SIZE][:2]
        readers = graph.readers[stem.layer.inputs[0].node]
        width = max(node.setting("output_dim") or 0 for node in readers)
        written = self.list_reshape_sizes(leading=False)
        joined = [size // width for size in written if width and size % width == 0 and size > width]
        if any(node.operator and node.operator.time_axis is not None for node in graph.nodes):
            return [(size,) for size in (*stated, _STEPS, *written)]
        return [*((size,) for size in (*stated, *joined, *written)), (), (1,), (_STEPS,)]

    def _propose_largest_sizes(
        self, name: str, shape_at: Callable[[int], Shape]
    ) -> Iterator[Shape]:
        """Yield the largest size that the stored weights allow, and roundings of it."""

        def count_needed_weights(size: int) -> int:
            needed = self._infer_weight_shapes(name, shape_at(size)) or {}
            return sum(map(math.prod, needed.values()))

        stored = sum(map(math.prod, self._weights.values()))
        largest = bisect_right(range(1, _LARGEST_SIZE + 1), stored, key=count_needed_weights)
        rounded = dict.fromkeys(largest - largest % step for step in (32, 16, 8, 10, 4, 2, 1))
        return (shape_at(size) for size in rounded if size and largest < _LARGEST_SIZE)

    def _fits_first_layers(self, name: str, shape: Shape) -> bool:
        """Return whether the layers that read only this input allow a shape.

        The whole graph would reach them only after the branches of all earlier inputs.
        """
        graph = self._checkpoint.graph
        readers = (x for node in graph.variables if node.name == name for x in graph.readers[node])
        try:
            infer_shapes(graph.cut(Entry(x) for x in readers if len(x.inputs) == 1), {name: shape})
        except ShapeError:
            return False
        return True

    def _infer_weight_shapes(self, name: str, shape: Shape) -> dict[Node, Shape] | None:
        """Return the shape that this input requires of each weight, or else its stored shape."""
        if not self._fits_first_layers(name, shape):
            return None
        hidden = {node.name: None for node in self._weights}
        try:
            found = infer_shapes(self._checkpoint.graph, {**hidden, **self.chosen, name: shape})
        except ShapeError:
            return None
        return {
            node: needed if is_known(needed := found.get(Entry(node))) else stored
            for node, stored in self._weights.items()
        }

    def _infer_shapes(self, inputs: Mapping[str, Partial]) -> Mapping[Entry, Shape] | None:
        """Return all shapes for these inputs, or None if they conflict. Caches the last fit."""
        if inputs != self._last_fit[0]:
            graph, stored = self._checkpoint.graph, self._checkpoint.shapes
            try:
                self._last_fit = inputs, infer_shapes(graph, {**stored, **inputs})
            except ShapeError:
                return None
        return self._last_fit[1]


def _get_reshape_target(node: Node) -> Shape:
    spellings = ("shape", "target_shape", "newshape") if node.op.lower().endswith("reshape") else ()
    return next(filter(None, map(node.setting, spellings)), ())


def _is_common_training_size(shape: Shape, tight: int) -> bool:
    """Return whether `shape` is a usual training size, such as 224, to prefer over `tight`."""
    is_famous = shape[2] == 224 or shape[1:] in ((1, 28, 28), (28, 28, 1))
    return tight not in COMMON_SIDES and (
        is_famous or (shape[2] in COMMON_SIDES and shape[2] - tight <= 2)
    )


def _get_resize_target(node: Node) -> Shape:
    """Return the constant height and width that a node resizes to, or () if it has none."""
    is_fixed = "BilinearResize" in node.op and node.setting("mode") == "size"
    sizes = node.setting("height"), node.setting("width")
    return sizes if is_fixed and not node.setting("scale_height") and min(sizes) > 1 else ()


def _make_batch_shape(stem: Stem, axis: int, rows: int, size: int) -> Shape:
    return insert_axis(_make_sample_shape(stem, size), axis, rows)


def _make_sample_shape(stem: Stem, size: int) -> Shape:
    if stem.is_embedding_lookup:
        return (size,)
    return _add_channel_axis(stem, (size,) * stem.spatial_rank)


def _add_channel_axis(stem: Stem, sizes: Shape) -> Shape:
    channels = stem.input_width or 3
    return (*sizes, channels) if stem.has_channels_last else (channels, *sizes)
