"""`--dynamic` for ONNX: which axes of the inputs are free, and within which limits."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.free_axes import (
    FAR,
    FreeAxis,
    SizeSearch,
    describe_range,
    is_wide,
    list_image_axes,
)
from mxinspect.engines.network import Network
from mxinspect.engines.trials import run_in_onnxruntime
from mxinspect.errors import ShapeError, UnsupportedError, UsageError, abridge
from mxinspect.exports.spec import ExportSpec
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.dense import Embedding
from mxinspect.ops.indexing import Take
from mxinspect.program.builder import Builder, Value
from mxinspect.program.passes.rewriting import insert_after_input
from mxinspect.program.program import Program
from mxinspect.spelling import option
from mxinspect.types import Shape

_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("frames", "height", "width")}
_MOST_GROUPS = 32


class DynamicProgram(NamedTuple):
    program: Program
    axes: tuple[FreeAxis, ...]
    summary: str
    """Sentences that give the sizes, and the layers that limit them."""


def free_input_axes(network: Network, height_axis: int | None) -> DynamicProgram:
    """Return one Program for all sizes that the network takes, or raise an error if none exists.

    With a `height_axis`, the only input is an image.
    """
    if height_axis is None:
        axes = _name_axes(list(_find_free_axes(network)))
    else:
        (image,), elastic = network.feeds, ElasticNetwork.of(network, height_axis)
        if elastic.takes_other_sizes and (sizes := elastic.unbounded_sizes) and sizes.program:
            both = sizes.as_axes(image, height_axis)
            return DynamicProgram(sizes.program, both, f"The network takes {sizes}.")
        sides = list_image_axes(image, height_axis)
        axes = [side for side in sides if SizeSearch(network, [side]).is_free(0)]
    if not axes:
        raise _build_fixed_size_error(network, height_axis)
    try:
        program, found = SizeSearch(network, axes).find_widest()
    except (ShapeError, UnsupportedError) as error:
        raise UnsupportedError(
            f"The {abridge(x.name for x in axes)} cannot be made dynamic. {error} Export each "
            f"size separately with {option('--shape')}, or choose an earlier layer with "
            f"{option('--layer')}."
        ) from None
    if not any(is_wide(x.sizes) for x in found):  # a Reshape only made more rows of it
        raise _build_fixed_size_error(network, height_axis)
    limited, causes = zip(*(_apply_limits(network, axis) for axis in found), strict=True)
    ranges = " and ".join(f"a {x.name} of {describe_range(x.sizes)}" for x in limited)
    summary = " ".join([f"The network takes {ranges}.", *filter(None, causes)])
    if height_axis is not None and len(axes) == 1:
        (fixed,) = set(sides) - set(axes)
        (size,) = SizeSearch(network, [fixed]).usual
        summary += f" Its {fixed.name} must be {size}."
        # The input's shape cannot say so once resizing comes before it.
        program = _enforce_limits(program, [replace(fixed, sizes=range(size, size + 1))])
    return DynamicProgram(_enforce_limits(program, limited), limited, summary)


def check_resize_fits(spec: ExportSpec) -> None:
    """Raise an error if the export's own resizing gives sizes that its network does not take."""
    if not (spec.takes_pixels and spec.transform and (short := spec.transform.resize)):
        return
    if (step := max(axis.sizes.step for axis in spec.free_axes)) > 1:
        raise UsageError(
            f"{option('--resize')} keeps an image's proportions, but the network takes only sizes "
            f"in steps of {step}. Leave out {option('--resize')} and feed images of such sizes, "
            f"or pass {option('--size')} instead of {option('--dynamic')}."
        )
    (feed,) = spec.network.feeds.values()
    if not fits_once_resized(spec, feed.shape[1:3]):
        raise UsageError(
            f"The network does not take an image of {feed.shape[1]}×{feed.shape[2]} once its "
            f"short side is resized to {short}. Change {option('--resize')}, or the proportions "
            f"of {option('--shape')}."
        )


def fits_once_resized(spec: ExportSpec, size: Shape) -> bool:
    """Return whether the network of an export that takes pixels can take an image of this size."""
    if not (spec.free_axes and spec.transform and (short := spec.transform.resize)):
        return True
    (feed,) = spec.network.feeds.values()
    free = {axis.places[0][1]: axis.sizes for axis in spec.free_axes}
    resized = enumerate((side * short // min(size) for side in size), 1)
    return all(side in free.get(at, [feed.shape[at]]) for at, side in resized)


def _list_places(network: Network) -> dict[tuple[str, int], int]:
    """Return the size of each axis of each input, apart from the batch."""
    return {
        (name, position): size
        for name, feed in network.feeds.items()
        for position, size in enumerate(feed.shape)
        if position != feed.batch_axis
    }


def _find_free_axes(network: Network) -> Iterator[FreeAxis]:
    """Yield the smallest groups of axes that can change together, such as tokens and their mask."""
    left = _list_places(network)
    while left:
        size = left.pop(first := next(iter(left)))
        equal = tuple(place for place in left if left[place] == size)
        fewer = chain.from_iterable(combinations(equal, count) for count in range(len(equal)))
        for others in (*islice(fewer, _MOST_GROUPS), equal):
            if SizeSearch(network, [axis := FreeAxis("", (first, *others))]).is_free(0):
                left = {place: x for place, x in left.items() if place not in others}
                yield axis
                break


def _name_axes(axes: Sequence[FreeAxis]) -> list[FreeAxis]:
    """Name each axis, such as `length` or `height`. With several inputs, add the input's name."""
    counts, named = Counter(axis.places[0][0] for axis in axes), list[FreeAxis]()
    for axis in axes:
        owner, position = axis.places[0]
        earlier = sum(other.places[0][0] == owner for other in named)
        name = _NAMES[counts[owner]][earlier] if counts[owner] in _NAMES else f"axis{position}"
        named.append(replace(axis, name=f"{owner}_{name}" if len(counts) > 1 else name))
    return named


def _build_fixed_size_error(network: Network, height_axis: int | None) -> ShapeError:
    """Return an error that names the layer which refuses another size on the longest axis."""
    names, sizes = abridge(network.names), _list_places(network)
    if not sizes:
        return ShapeError(
            f"No axis can be made dynamic, because the inputs of {names} have only a batch axis. "
            f"Leave out {option('--dynamic')}."
        )
    place = max(sizes, key=sizes.__getitem__)
    if height_axis is not None:
        place = place[0], height_axis
    places = tuple(x for x in sizes if sizes[x] == sizes[place])
    search = SizeSearch(network, [FreeAxis("", places)])
    others = 2 * sizes[place], 3 * sizes[place] // 2 + 1
    causes = (f" At size {x}: {misfit}" for x in others if (misfit := search.find_misfit((x,))))
    return ShapeError(
        f"{names} takes {'inputs' if height_axis is None else 'images'} of one size only."
        f"{next(causes, '')} Choose an earlier layer, or leave out {option('--dynamic')}."
    )


def _apply_limits(network: Network, axis: FreeAxis) -> tuple[FreeAxis, str]:
    """Return the axis without the sizes that overrun a table, and what sets its upper limit."""
    search, cause = SizeSearch(network, [axis]), ""
    misfit = axis.has_upper_limit and search.find_misfit((axis.sizes[-1] + axis.sizes.step,))
    if misfit and misfit.layer:
        cause = f"The layer {misfit.layer} limits the {axis.name}."
    for node in network.graph.computed:
        if (stop := _find_first_overrun(search, node, axis.sizes)) is None:
            continue
        if stop <= search.usual[0]:
            raise ShapeError(
                f"A {axis.name} of {search.usual[0]} exceeds the table of positions in {node}. "
                f"Pass {option('--shape')} with a {axis.name} below {stop}."
            )
        axis = replace(axis, sizes=range(axis.sizes.start, stop, axis.sizes.step))
        cause = f"The table of positions in {node} limits the {axis.name}."
    return axis, cause


def _find_first_overrun(search: SizeSearch, node: Node, sizes: range) -> int | None:
    """Return the first size at which a node looks up a row that its table of weights lacks.

    Shapes do not show this limit, since MXNet repeats the last row instead of failing.
    """
    network, operator = search.network, node.operator
    if isinstance(operator, Embedding):
        (indices, table), position = node.inputs, 0
    elif isinstance(operator, Take) and operator.mode != "wrap":
        (table, indices), position = node.inputs, operator.axis
    else:
        return None
    if table.node in network.input_dependent_nodes:
        return None
    rows = network.shapes[table][position]

    def overruns(size: int) -> bool:
        return (
            _compute_largest(network.with_shapes(search.get_input_shapes((size,))), indices) >= rows
        )

    near = sizes[: (search.usual[0] + max(FAR, 2 * rows)) // sizes.step]
    if overruns(near[0]) or not overruns(near[-1]):  # the indices do not grow with the size
        return None
    return near[bisect_left(near, True, key=overruns)]


def _compute_largest(network: Network, entry: Entry) -> float:
    """Return the largest value of a layer, when every input is all ones."""
    if entry.node.is_variable:
        return 0
    graph = network.graph.cut([entry])
    feeds = {x.name: network.feeds[x.name] for x in graph.variables if x.name in network.feeds}
    ones = {name: np.ones(feed.shape, feed.dtype) for name, feed in feeds.items()}
    part = replace(network, graph=graph, names=("indices",), feeds=feeds)
    return float(run_in_onnxruntime(part, ones)["indices"].max())


def _enforce_limits(program: Program, axes: Sequence[FreeAxis]) -> Program:
    """Make the Program fail on a size outside the limits, where it might give wrong results.

    ONNX has no assertion. This reshapes each input to its own shape plus the size of the error.
    """
    for axis in axes:
        name, position = axis.places[0]
        if (sizes := axis.sizes) == FreeAxis.sizes:
            continue
        builder = Builder()
        builder.layer = f"{axis.name} must be {describe_range(sizes)}"
        given = Value(builder, name, program.types[name].dtype)
        shape = given.op("Shape")
        size = shape.op("Gather", [position])
        error = abs(size - size.op("Clip", sizes[0], sizes[-1] if axis.has_upper_limit else None))
        if sizes.step > 1:
            error += (size - sizes[0]).op("Mod", sizes.step)
        checked = given.op("Reshape", shape + error)
        program = insert_after_input(program, name, checked, checked.name)
    return program
