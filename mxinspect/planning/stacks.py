"""`Stack`: pieces of one shape as arrays with a row for each, which is how a run holds them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mxinspect.faces.detector import Forward
from mxinspect.inputs.batches import RowBatch, concatenate
from mxinspect.inputs.types import Input
from mxinspect.planning.splitters import Piece, Splitter
from mxinspect.types import Arrays, Shape

PieceTypes: TypeAlias = Mapping[str, tuple[Shape, np.dtype[Any]]]
"""The shape and type that a piece usually has for each of the network's inputs."""


class Stack(NamedTuple):
    arrays: Arrays
    """By the name of the network's input, with the rows on the first axis."""
    places: list[int]
    """The index of each row among all the rows of its batch."""

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(array.shape[1:] for array in self.arrays.values())


class Stacked(NamedTuple):
    """The stacks of some inputs, and the batch that lacks only their features."""

    stacks: list[Stack]
    batch: RowBatch

    @classmethod
    def join(cls, chunks: Sequence["Stacked"]) -> "Stacked":
        """Join consecutive chunks, so that there is one stack for each shape."""
        by_shape, start = defaultdict(list), 0
        for stacks, batch in chunks:
            for stack in stacks:
                places = [start + place for place in stack.places] if start else stack.places
                by_shape[stack.shapes].append(Stack(stack.arrays, places))
            start += len(batch.owners)
        joined = [
            Stack(concatenate([x.arrays for x in alike]), [p for x in alike for p in x.places])
            for alike in by_shape.values()
        ]
        return cls(joined, RowBatch.join([chunk.batch for chunk in chunks]))

    def copy(self) -> "Stacked":
        """Return it with arrays of its own, as a block may be filled again."""
        stacks = [Stack({k: x.copy() for k, x in s.arrays.items()}, s.places) for s in self.stacks]
        return Stacked(stacks, self.batch)

    def get_piece(self, place: int) -> Piece:
        """Return the piece that gives one of the batch's rows."""
        arrays, places = next(stack for stack in self.stacks if place in stack.places)
        row, owner = places.index(place), self.batch.owners[place]
        return Piece(self.batch.inputs[owner], {name: x[row] for name, x in arrays.items()})


class Filling(NamedTuple):
    """What `fill_block` did. It does not hold the block, so it is quick to send to a process."""

    places: list[int]
    """The `Stack.places` of the rows that are in the block."""
    others: list[Stack]
    batch: RowBatch

    def with_block(self, block: Arrays) -> Stacked:
        filled = Stack({name: x[: len(self.places)] for name, x in block.items()}, self.places)
        return Stacked([filled, *self.others] if self.places else self.others, self.batch)


def fill_block(
    block: Arrays, splitter: Splitter, parts: Sequence[Input], forward: Forward
) -> Filling:
    """Split some parts, and copy each piece into the block while it is still in the cache.

    The block has a row for each part. A piece that does not fit it gets a stack of its own.
    """
    places, others = list[int](), list[Stack]()
    usual = Stack(block, places).shapes

    def store(piece: Piece) -> None:
        row = len(places)
        if row < len(parts) and piece.shapes == usual:
            for name, array in piece.arrays.items():
                block[name][row] = array
            places.append(row + len(others))
        else:
            arrays = {name: np.array([x], block[name].dtype) for name, x in piece.arrays.items()}
            others.append(Stack(arrays, [row + len(others)]))

    return Filling(places, others, splitter.split_into(store, parts, forward))
