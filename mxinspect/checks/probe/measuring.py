"""Streaming inputs through a model, and keeping only statistics of each layer."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random

import numpy as np
from xxhash import xxh3_64_intdigest

from mxinspect.checks.every_layer import LayerValues
from mxinspect.checks.probe.statistics import ChannelStatistics
from mxinspect.planning.splitters import Piece

_PIECES_KEPT = 8


@dataclass
class Measured:
    """What is known of each layer, by its name, after all the inputs."""

    axes: dict[str, int | None]
    """The axis of its channels."""
    statistics: dict[str, ChannelStatistics] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)
    """The layers that differed between two inputs."""
    first_bad_input: dict[str, str] = field(default_factory=dict)
    """The first input for which the layer was not finite."""
    pieces: int = 0
    examples: list[Piece] = field(default_factory=list)
    """A few of the pieces, sampled evenly. The first ones may all be of one class."""


def measure_layers(values: LayerValues, pieces: Iterable[Piece]) -> Measured:
    """Run the pieces, and add up the statistics of every layer."""
    found = Measured({name: values.find_channel_axis(name) for name in values.network.names})

    def measure(piece: Piece) -> tuple[Piece, dict[str, ChannelStatistics], dict[str, int]]:
        statistics, checksums, arrays = {}, {}, values.compute(piece)
        for name, axis in found.axes.items():
            array = arrays.pop(name)
            statistics[name] = ChannelStatistics.measure(array, axis)
            if name not in found.varying:
                checksums[name] = xxh3_64_intdigest(np.ascontiguousarray(array).reshape(-1).data)
        return piece, statistics, checksums

    first_checksums, random = dict[str, int](), Random(0)
    for piece, statistics, checksums in values.map_pieces(measure, pieces):
        first_checksums = first_checksums or checksums
        found.varying.update(name for name, x in checksums.items() if x != first_checksums[name])
        for name, new in statistics.items():
            found.statistics[name] = found.statistics[name] + new if found.pieces else new
            if new.not_finite:
                found.first_bad_input.setdefault(name, piece.input_id)
        found.pieces += 1
        if len(found.examples) < _PIECES_KEPT:
            found.examples.append(piece)
        elif (place := random.randrange(found.pieces)) < _PIECES_KEPT:  # reservoir sampling
            found.examples[place] = piece
    return found
