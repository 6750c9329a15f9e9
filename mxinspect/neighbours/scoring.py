"""Scoring how well a layer's rows separate the classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mxinspect.neighbours.metrics import AcceptRate, measure_average_precision
from mxinspect.neighbours.nearest import InputKeys, compute_cosines_to_others, find_nearest
from mxinspect.neighbours.vectors import Vectors
from mxinspect.types import Array

RANKS = 5
_SCORES_AT_ONCE = 2**25
_FEWEST_QUERIES = 500


@dataclass(frozen=True)
class ProbeCounts:
    """The number of probes of each kind. `scored` includes all but `unlabelled` and `pending`."""

    scored: int
    without_mate: int
    """Their label is on no input of the gallery, so they count as wrong."""
    without_row: int
    """They failed or have no face, so they count as wrong."""
    in_gallery: int
    """Their input is in the gallery too. They are compared with its other inputs only."""
    unlabelled: int
    pending: int


@dataclass(frozen=True)
class LayerScore:
    """How well one layer tells labels apart, by cosine. Shares run from 0 to 1.

    The queries are the probes. Without probes, each row is a query against all the others.
    """

    name: str
    accuracy: float
    """The share of queries whose nearest row has their label, which is also called rank-1."""
    chance: float
    """The accuracy of picking any row."""
    map: float
    """The mean average precision of ranking all the rows, over the queries that have a mate."""
    tar: float
    """The share of same-label pairs that pass where `far` of the other pairs do."""
    far: float
    rows: int
    """The number of finished, finite and labelled rows. A gallery's unlabelled rows count too."""
    queries: int
    """The number of queries used for `tar`, and without probes for `map`. It may be a sample."""
    pairs: int | None = None
    """For an insightface pack: the number of pairs. All the shares are then shares of pairs."""
    without_faces: int | None = None
    """For an insightface pack: the pairs in which an image has no face. They count as wrong."""
    rank5: float | None = None
    """The share of queries that have a mate among their five nearest rows. None for a pack."""
    mated_accuracy: float | None = None
    """The accuracy over only the probes that have a mate, which is the closed-set rank-1."""
    open_set: float | None = None
    """The share of mated probes that are right, and score above all but `far` of the unmated."""
    open_set_probes: int | None = None
    """The unmated probes from which the threshold for `open_set` was found."""
    probes: ProbeCounts | None = None


def score_layer(name: str, vectors: Vectors, labels: Array, far: float) -> LayerScore | None:
    """Score how well a layer separates labels; None unless some rows share one and some differ."""
    rows = vectors.list_finite_rows()
    _, kinds, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        return None
    chance = float(sizes @ (sizes - 1)) / (len(rows) * (len(rows) - 1))
    shares = _measure_rank_accuracies(vectors, labels, rows, RANKS)

    # Rows that share their label come first, so that a sample of mostly lone rows still has pairs.
    sample = rows[sample_queries(sizes[kinds] >= 2, len(rows))]
    known, precisions, rate = labels[rows], [], AcceptRate(far, len(sample) * len(rows))
    for query, scores in compute_all_cosines(vectors, rows, vectors, sample):
        genuine, impostors = split_scores(scores, known == labels[query])
        rate.add(genuine, impostors)
        if len(genuine):
            precisions.append(measure_average_precision(genuine, impostors))
    return LayerScore(
        name,
        accuracy=shares[0],
        chance=chance,
        map=float(np.mean(precisions)),
        tar=rate.measure() or 0.0,
        far=far,
        rows=len(rows),
        queries=len(sample),
        rank5=shares[-1],
    )


def measure_nearest_accuracy(vectors: Vectors, labels: Array, rows: Array) -> float:
    """Return the share of these rows whose nearest other row has the same label."""
    return _measure_rank_accuracies(vectors, labels, rows, 1)[0]


def sample_queries(has_mate: Array, rows: int) -> Array:
    """Return the places of all the queries, or of a seeded sample, mated ones first."""
    order = np.random.default_rng(0).permutation(len(has_mate))
    order = order[np.argsort(~has_mate[order], kind="stable")]
    return np.sort(order[: max(_FEWEST_QUERIES, _SCORES_AT_ONCE // rows)])


def compute_all_cosines(
    vectors: Vectors, rows: Array, asked: Vectors, queries: Array, inputs: InputKeys | None = None
) -> Iterator[tuple[int, Array]]:
    """Yield each of these rows of `asked`, with its cosine to every one of the finite `rows`."""
    for own, units in asked.read_unit_blocks(queries, max(1, _SCORES_AT_ONCE // len(rows))):
        table = np.empty((len(own), len(rows)), np.float32)
        for block, scores in compute_cosines_to_others(vectors, units, own, inputs):
            start = np.searchsorted(rows, block[0])
            table[:, start : start + len(block)] = scores
        yield from zip(own.tolist(), table, strict=True)


def split_scores(scores: Array, is_mate: Array) -> tuple[Array, Array]:
    """Return a query's scores with its mates and with the other rows, apart from excluded ones."""
    is_compared = scores > -np.inf
    return scores[is_mate & is_compared], scores[~is_mate & is_compared]


def _measure_rank_accuracies(vectors: Vectors, labels: Array, rows: Array, top: int) -> list[float]:
    """Return the share of these rows that have a mate among their nearest 1, 2, ... `top`."""
    top, right = min(top, len(rows) - 1), []
    for own, units in vectors.read_unit_blocks(rows):
        nearest = find_nearest(vectors, units, top, own=own).rows.reshape(len(own), top)
        right.append(np.maximum.accumulate(labels[nearest] == labels[own, None], axis=1))
    return list(np.concatenate(right).mean(axis=0).tolist())
