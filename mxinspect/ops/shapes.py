"""Shapes that may be only partly known, and the checks that shape rules share."""

from collections.abc import Container, Iterable, Sequence
from operator import index
from typing import TypeAlias, TypeGuard

from mxinspect.errors import ShapeError, UsageError
from mxinspect.types import Shape

UNKNOWN = -1
Partial: TypeAlias = Shape | None
"""A shape whose sizes may be UNKNOWN; None when even the rank is."""


def is_known(shape: Partial) -> TypeGuard[Shape]:
    return shape is not None and UNKNOWN not in shape


def from_legacy(shape: Shape) -> Partial:
    """Outside NumPy mode, MXNet writes an unknown size as 0 and an unknown rank as ()."""
    return tuple(size if size > 0 else UNKNOWN for size in shape) or None


def unify(shapes: Iterable[Partial]) -> Partial:
    """All that is known of one shape from several partial views of it."""
    merged = None
    for shape in shapes:
        if merged is None or shape is None or shape == merged:
            merged = merged if shape is None else shape
            continue
        pairs = list(zip(merged, shape, strict=False))
        agree = len(merged) == len(shape) and all(a == b or UNKNOWN in (a, b) for a, b in pairs)
        require(agree, f"shapes {show(merged)} and {show(shape)} must be equal")
        merged = tuple(max(pair) for pair in pairs)
    return merged


def show(shape: Partial) -> str:
    if shape is None:
        return "?"
    return f"({', '.join('?' if size == UNKNOWN else str(size) for size in shape)})"


def require(holds: object, problem: str) -> None:
    """Fail a shape rule. The caller adds the node's name and its input shapes."""
    if not holds:
        raise ShapeError(problem)


def axis_of(axis: int, rank: int) -> int:
    """`axis` as a non-negative index."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced by `sizes`, or removed if there are none."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    """Distinct axes as non-negative indices, in the order given."""
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def inserted(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with a new axis, whose position in the result is `axis`."""
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def without(shape: Shape, axes: Container[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def padded_to(shape: Shape, rank: int) -> Shape:
    """`shape` with leading sizes of 1, as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*(padded_to(shape, rank) for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(choices) > 1 for choices in sizes):
        raise ShapeError(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
    return tuple(size for (size,) in sizes)


def as_shape(name: str, sizes: Sequence[int]) -> Shape:
    """A caller's shape as plain integers."""
    try:
        return tuple(map(index, sizes))
    except TypeError:
        raise UsageError(f"The shape of {name} must be a tuple of integers, not {sizes}.") from None
