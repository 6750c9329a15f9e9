"""Scoring probes against a gallery: rank-1, rank-5, mAP and the open-set rate."""

import math

import numpy as np

from mxinspect.errors import InputError
from mxinspect.neighbours.galleries import Pairing
from mxinspect.neighbours.metrics import AcceptRate, measure_accept_rate, measure_average_precision
from mxinspect.neighbours.scoring import (
    RANKS,
    LayerScore,
    ProbeCounts,
    compute_all_cosines,
    sample_queries,
    split_scores,
)
from mxinspect.neighbours.vectors import Vectors
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status
from mxinspect.types import Array

# The results for each probe. A probe keeps _MISS if it has no row, or if none of its mates has one.
_OUTCOME = np.dtype([(name, float) for name in ("rank", "best", "precision", "chance")])
_MISS = (np.inf, -np.inf, 0, 0)


def score_probes(
    layer: str, gallery: RowReader, probes: RowReader, pairing: Pairing, far: float
) -> LayerScore:
    """Score one layer. Every labelled probe counts, unless it is still pending."""
    labels = np.concatenate(pairing.probes)  # the rows, and then the inputs that have none
    is_finished = np.ones(len(labels), bool)
    is_finished[: len(probes.status)] = probes.status != Status.PENDING
    is_scored = is_finished & ~np.isnan(labels)
    stored = Vectors(gallery.open_layer(layer), gallery.status == Status.DONE)
    is_usable = (probes.status == Status.DONE) & ~np.isnan(pairing.probes.rows)
    asked = Vectors(probes.open_layer(layer), is_usable)
    rows, queries = stored.list_finite_rows(), asked.list_finite_rows()
    known, is_mated = pairing.gallery.rows[rows], _find_mated(gallery, pairing)
    outcomes = np.full(len(labels), np.array(_MISS, _OUTCOME))
    if not len(rows) or not is_mated[queries].any():
        raise InputError(
            f"{layer} cannot be scored: no finished probe of {probes.path} has a mate in "
            f"{gallery.path}, other than its own input."
        )

    sample = set(queries[sample_queries(is_mated[queries], len(rows))].tolist())
    rate = AcceptRate(far, len(sample) * len(rows))
    for query, scores in compute_all_cosines(stored, rows, asked, queries, pairing.inputs):
        is_mate = known == labels[query]
        genuine, impostors = split_scores(scores, is_mate)
        outcome = outcomes[query]
        outcome["best"] = scores.max()
        if len(genuine):
            outcome["rank"] = _rank_first_mate(scores, is_mate)
            outcome["precision"] = measure_average_precision(genuine, impostors)
            outcome["chance"] = len(genuine) / (len(genuine) + len(impostors))
        if query in sample:
            rate.add(genuine, impostors)

    scored, mated = outcomes[is_scored], outcomes[is_scored & is_mated]
    # An unmated probe that has no row would count as rightly rejected, and lower the threshold.
    unmated = outcomes["best"][~is_mated & (outcomes["best"] > -np.inf)]
    identified = np.where(mated["rank"] == 1, mated["best"], -np.inf)
    inputs = pairing.inputs
    return LayerScore(
        layer,
        accuracy=float(np.mean(scored["rank"] == 1)),
        chance=float(scored["chance"].mean()),
        map=float(mated["precision"].mean()),
        tar=math.nan if (tar := rate.measure()) is None else tar,
        far=far,
        rows=len(rows),
        queries=len(sample),
        rank5=float(np.mean(scored["rank"] <= RANKS)),
        mated_accuracy=float(np.mean(mated["rank"] == 1)),
        open_set=measure_accept_rate(identified, unmated, far),
        open_set_probes=len(unmated),
        probes=ProbeCounts(
            scored=len(scored),
            without_mate=len(scored) - len(mated),
            without_row=len(scored) - len(queries),
            in_gallery=int(np.isin(inputs.queries[queries], inputs.stored[rows]).sum()),
            unlabelled=int(np.count_nonzero(is_finished)) - len(scored),
            pending=probes.count_progress().pending,
        ),
    )


def _find_mated(gallery: RowReader, pairing: Pairing) -> Array:
    """Tell for each probe whether another input of the gallery has its label.

    That input may have failed or have no face. The probe then counts as mated, and as missed.
    """
    is_finished = gallery.status != Status.PENDING
    rowless = np.isin(pairing.probes.rowless, pairing.gallery.rows[is_finished])
    has_failed_mate = np.isin(np.concatenate(pairing.probes), pairing.gallery.rowless)
    return np.asarray(np.append(pairing.find_mates(is_finished), rowless) | has_failed_mate)


def _rank_first_mate(scores: Array, is_mate: Array) -> int:
    """Return the rank of the best mate, from 1. Equal scores rank in order, as in a search."""
    mates = np.flatnonzero(is_mate)
    first = mates[scores[mates].argmax()]
    earlier = np.count_nonzero(scores[:first] >= scores[first])
    return int(1 + earlier + np.count_nonzero(scores[first:] > scores[first]))
