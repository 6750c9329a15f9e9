"""`Plan`: everything that a worker, here or on another machine, needs to turn inputs into rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from mxinspect.engines.base import Engine
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network, Precision
from mxinspect.errors import ShapeError
from mxinspect.ops.shapes import insert_axis, replace_axis
from mxinspect.planning.row_layout import RowLayout, find_row_layouts
from mxinspect.planning.splitters import Piece, Splitter
from mxinspect.planning.stacks import PieceTypes
from mxinspect.similarity import unit_length
from mxinspect.spelling import has_option, option
from mxinspect.types import Array, Arrays, Shape


@dataclass(frozen=True, kw_only=True)
class Postprocessing:
    """What is done to a layer's values, in this order. Outputs store these fields."""

    pool: Literal["avg", "max"] | None = None
    flip: bool = False
    l2: bool = False
    flatten: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    """A Recipe with every choice made, for one kind of input."""

    splitter: Splitter
    network: Network
    precision: Precision
    postprocessing: Postprocessing
    origins: dict[str, str] = field(default_factory=dict)
    """How each field of the preprocessing was chosen."""
    layouts: dict[str, RowLayout] = field(default_factory=dict)
    """Where each layer's output has its rows. Empty if the plan only feeds the network."""
    has_fixed_shapes: bool = False
    """Whether the user gave the input shapes, so that pieces of other shapes are errors."""
    has_varying_rows: bool = False
    """Whether pieces of other shapes may give rows of other shapes. Each batch then has one."""

    @cached_property
    def piece_shapes(self) -> tuple[Shape, ...]:
        return tuple(replace_axis(f.shape, f.batch_axis) for f in self.network.feeds.values())

    @cached_property
    def piece_types(self) -> PieceTypes:
        feeds = zip(self.network.feeds.items(), self.piece_shapes, strict=True)
        return {name: (shape, feed.dtype) for (name, feed), shape in feeds}

    @cached_property
    def row_shapes(self) -> dict[str, Shape]:
        return {
            name: (math.prod(layout.shape),) if self.postprocessing.flatten else layout.shape
            for name, layout in self.layouts.items()
        }

    def accepts(self, piece: Piece) -> bool:
        """Return whether this plan's network can be fed the piece."""
        if piece.shapes == self.piece_shapes:
            return True
        fed = {name: (self.network.rows, *array.shape) for name, array in piece.arrays.items()}
        return isinstance(self.network, ElasticNetwork) and self.network.accepts(fed)

    def rebind(self, shapes: tuple[Shape, ...], engine: str) -> "Plan":
        """Return this plan for pieces of other shapes. Raises ShapeError if their rows differ."""
        network = self.network
        if isinstance(network, ElasticNetwork):
            network = network.fixed_size_network
        elif self.has_fixed_shapes:
            cause = option("--shape") if has_option("--shape") else "The output's stored shape"
            raise ShapeError(f"{cause} applies to every input.")
        feeds = {
            name: replace(feed, shape=insert_axis(shape, feed.batch_axis, feed.rows))
            for (name, feed), shape in zip(self.network.feeds.items(), shapes, strict=True)
        }
        try:
            network = replace(network, feeds=feeds).check_shapes()
        except ShapeError:
            raise ShapeError("The model does not accept that shape.") from None
        other = replace(self, network=network, layouts=find_row_layouts(network, engine))
        if other.row_shapes != self.row_shapes and not self.has_varying_rows:
            advice = ""
            if has_option("--pool"):
                advice = f" To give feature maps one shape, pass {option('--pool', 'avg')}."
            raise ShapeError(f"Its row would differ in shape from the other rows.{advice}")
        return other

    def stack_pieces(self, pieces: Sequence[Piece]) -> Arrays:
        """Stack pieces of one shape into a batch for the network."""
        feeds = self.network.feeds.items()
        return self.arrange_rows(
            {name: np.array([x.arrays[name] for x in pieces], feed.dtype) for name, feed in feeds}
        )

    def arrange_rows(self, rows: Arrays) -> Arrays:
        """Move a stack's rows to the batch axes, and pad them if the graph fixes the batch size."""
        fed = {}
        for name, feed in self.network.feeds.items():
            values = rows[name]
            if (missing := (self.network.fixed_rows or 0) - len(values)) > 0:
                values = np.concatenate([values, values[-1:].repeat(missing, axis=0)])
            if feed.batch_axis:
                values = np.ascontiguousarray(np.moveaxis(values, 0, feed.batch_axis))
            fed[name] = values
        return fed

    def prepare_passes(self, fed: Arrays) -> list[Arrays]:
        """Return the inputs of each forward pass: the batch, and with `flip` its mirror image."""
        if not self.postprocessing.flip:
            return [fed]
        return [fed, {name: _mirror_images(pixels) for name, pixels in fed.items()}]

    def compute_rows(self, engine: Engine, passes: Sequence[Arrays]) -> Arrays:
        """Run the passes of `prepare_passes`, and return a float32 row for each piece."""
        # The run reports the rows that are not finite, so NumPy need not warn of them.
        with np.errstate(over="ignore", invalid="ignore"):
            features, *mirrors = (self._run_pass(engine, fed) for fed in passes)
            for mirror in mirrors:
                features = {name: features[name] + rows for name, rows in mirror.items()}
            if self.postprocessing.l2:
                features = {name: unit_length(rows) for name, rows in features.items()}
        return {name: x.reshape(len(x), *self.row_shapes[name]) for name, x in features.items()}

    def _run_pass(self, engine: Engine, fed: Arrays) -> Arrays:
        rows = self.network.count_rows(fed)
        return {
            name: self.layouts[name].move_rows_first(output, rows).astype(np.float32, copy=False)
            for name, output in engine.run(fed).items()
        }


def _mirror_images(pixels: Array) -> Array:
    # The channels come last, so NumPy would copy three bytes at a time.
    return cv2.flip(pixels.reshape(-1, *pixels.shape[-2:]), 1).reshape(pixels.shape)
