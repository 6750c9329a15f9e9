"""Shapes that may be only partly known, and the checks that shape rules share."""

from collections.abc import Container, Iterable, Sequence
from operator import index
from typing import TypeAlias, TypeGuard

from mxinspect.errors import ShapeError, UsageError
from mxinspect.types import Shape

UNKNOWN = -1
Partial: TypeAlias = Shape | None
"""A shape whose sizes may be UNKNOWN, or None if even the rank is unknown."""
PartialShapes: TypeAlias = Sequence[Partial]


def is_known(shape: Partial) -> TypeGuard[Shape]:
    """Return whether the rank and every size are known."""
    return shape is not None and UNKNOWN not in shape


def from_legacy(shape: Shape) -> Partial:
    """Convert a shape from MXNet's older notation, where 0 and () mean unknown."""
    return tuple(size if size > 0 else UNKNOWN for size in shape) or None


def unify(shapes: Iterable[Partial]) -> Partial:
    """Merge several partly known versions of one shape. Raise ShapeError if they conflict."""
    merged = None
    for shape in shapes:
        if merged is None or shape is None or shape == merged:
            merged = merged if shape is None else shape
            continue
        pairs = list(zip(merged, shape, strict=False))
        agree = len(merged) == len(shape) and all(a == b or UNKNOWN in (a, b) for a, b in pairs)
        require(agree, f"shapes {format_shape(merged)} and {format_shape(shape)} must be equal")
        merged = tuple(max(pair) for pair in pairs)
    return merged


def format_shape(shape: Partial) -> str:
    """Format a shape for a message, with ? for what is unknown."""
    if shape is None:
        return "?"
    return f"({', '.join('?' if size == UNKNOWN else str(size) for size in shape)})"


def require(holds: object, problem: str) -> None:
    """Raise ShapeError unless `holds`. Shape inference adds the node and its input shape."""
    if not holds:
        raise ShapeError(problem)


def check_axis(axis: int, rank: int) -> int:
    """Return `axis` as a non-negative index, or raise ShapeError if it is out of range."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return `shape` with one axis replaced by `sizes`, or removed if there are none."""
    axis = check_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reduce_axis(shape: Shape, axis: int, keepdims: bool) -> Shape:
    """Return the shape that a reduction along one axis leaves."""
    return replace_axis(shape, axis, 1) if keepdims else replace_axis(shape, axis)


def check_axes(axes: Iterable[int], rank: int) -> list[int]:
    """Return distinct axes as non-negative indices, in the order given."""
    found = [check_axis(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def insert_axis(shape: Shape, axis: int, size: int) -> Shape:
    """Return `shape` with a new axis, whose position in the result is `axis`."""
    axis = check_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def drop_axes(shape: Shape, axes: Container[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def pad_to_rank(shape: Shape, rank: int) -> Shape:
    """Return `shape` with leading sizes of 1, as in broadcasting."""
    return (1,) * (rank - len(shape)) + shape


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that these shapes broadcast to, by NumPy's rules."""
    rank = max(map(len, shapes))
    columns = zip(*(pad_to_rank(shape, rank) for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(choices) > 1 for choices in sizes):
        raise ShapeError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
    return tuple(size for (size,) in sizes)


def as_shape(name: str, sizes: Sequence[int]) -> Shape:
    """Convert a shape that the user gave to a tuple of plain integers."""
    try:
        return tuple(map(index, sizes))
    except TypeError:
        raise UsageError(f"The shape of {name} must be a tuple of integers, not {sizes}.") from None
