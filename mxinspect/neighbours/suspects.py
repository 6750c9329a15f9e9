"""Finding the rows whose neighbours disagree with their label."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mxinspect.neighbours.galleries import Pairing
from mxinspect.neighbours.nearest import find_nearest
from mxinspect.neighbours.records import Label, RowDescriber
from mxinspect.neighbours.searching import Match, make_matches
from mxinspect.neighbours.vectors import Vectors
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status
from mxinspect.types import Array

_VOTERS = 20
_LEAST_WEIGHT = 1e-12  # so that neighbours which are all equally near still vote


@dataclass(frozen=True, slots=True)
class SuspectLabel:
    """A row whose nearest rows vote for another label than its own."""

    id: str
    row: int
    label: Label
    suggested: Label
    confidence: float
    """The share of the vote for `suggested`, less that for `label`. It is not a probability."""
    nearest: Match
    """The nearest row that has the suggested label."""


class _VoteResult(NamedTuple):
    confidence: float
    score: float
    row: int
    nearest: int


def find_suspects(
    layer: str, gallery: RowReader, probes: RowReader, pairing: Pairing
) -> list[SuspectLabel]:
    """Return the probes that the gallery outvotes, most confident first. They may be one file."""
    votes = list(_take_votes(layer, gallery, probes, pairing))
    votes.sort(key=lambda x: (-x.confidence, -x.score))
    rows = np.array([x.row for x in votes], int)
    nearest = np.array([x.nearest for x in votes], int)
    matches = make_matches(RowDescriber(gallery), nearest, np.array([x.score for x in votes]))
    return [
        SuspectLabel(own.id, vote.row, own.label, match.label, vote.confidence, match)
        for vote, own, match in zip(
            votes, RowDescriber(probes).describe(rows), matches, strict=True
        )
    ]


def _take_votes(
    layer: str, gallery: RowReader, probes: RowReader, pairing: Pairing
) -> Iterator[_VoteResult]:
    known, labels = pairing.gallery.rows, pairing.probes.rows
    stored, asked = (
        Vectors(file.open_layer(layer), (file.status == Status.DONE) & ~np.isnan(numbers))
        for file, numbers in ((gallery, known), (probes, labels))
    )
    has_mate = pairing.find_mates(stored.usable)
    for own, units in asked.read_unit_blocks(np.flatnonzero(asked.usable)):
        hits = find_nearest(stored, units, _VOTERS + 1, own=own, inputs=pairing.inputs)
        bounds = pairwise(np.searchsorted(hits.queries, np.arange(len(own) + 1)))
        for row, (start, stop) in zip(own.tolist(), bounds, strict=True):
            voters, scores = known[hits.rows[start:stop]], hits.scores[start:stop]
            if not len(voters):
                continue
            shares = _count_shares(voters, scores)
            winner, share = max(shares.items(), key=lambda item: item[1])
            confidence = share - shares[labels[row]]
            if not has_mate[row]:  # no row could vote for it, so a vote against it means less
                confidence = share - 0.5
            if confidence > 0:
                first = start + int(np.argmax(voters == winner))
                score, nearest = float(hits.scores[first]), int(hits.rows[first])
                yield _VoteResult(round(confidence, 6), score, row, nearest)


def _count_shares(labels: Array, scores: Array) -> defaultdict[float, float]:
    """Return each label's share of the vote of these neighbours, which come nearest first.

    A vote's weight is the square of the neighbour's cosine minus the last neighbour's. One close
    neighbour thus outweighs many distant ones, for any class sizes and any range of cosines.
    """
    weights = np.square(scores - scores[-1], dtype=np.float64) + _LEAST_WEIGHT
    shares = defaultdict[float, float](float)
    for label, share in zip(labels.tolist(), (weights / weights.sum()).tolist(), strict=True):
        shares[label] += share
    return shares
