"""Scoring pairs of rows, whose labels say whether a pair shows one person."""

from collections.abc import Iterable
from itertools import chain, count, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.sources.pairs import is_pack_file
from mxinspect.neighbours.metrics import measure_accept_rate, measure_average_precision
from mxinspect.neighbours.records import iterate_ids
from mxinspect.neighbours.scoring import LayerScore
from mxinspect.neighbours.vectors import Vectors
from mxinspect.notices import log
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import Status
from mxinspect.text import format_count
from mxinspect.types import Array

FOLDS = 10
NO_FACE = -1
"""The row number that a pair has for an image in which no face was found."""
_THRESHOLDS = np.arange(0, 4, 0.01)


class StoredPairs(NamedTuple):
    """The pairs of an output in which each image has a row or is known to have no face."""

    rows: Array
    """The two rows of each pair."""
    same: Array
    total: int


def find_pairs(file: RowReader) -> StoredPairs | None:
    """Return an output's pairs, or None unless all its rows come from insightface packs."""
    labels = file.read_class_numbers()
    if file.classes or not len(labels) or not np.isin(labels, (0, 1)).all():
        return None
    images = zip(map(file.to_input_id, iterate_ids(file)), count(), labels, strict=False)
    rows, same = dict[tuple[str, int], int](), dict[tuple[str, int], bool]()
    for name, row, label in chain(images, _list_faceless_images(file)):
        pack, _, number = name.rpartition("/")
        if not number.isdecimal():
            return None
        rows.setdefault((pack, int(number)), row)  # the largest face, if there are several
        same[pack, int(number) // 2 * 2] = label == 1
    packs = {pack: place for place, pack in enumerate(dict.fromkeys(pack for pack, _ in rows))}
    if not all(_is_pack(file, pack, labels) for pack in packs):
        return None
    keys = sorted(same, key=lambda key: (packs[key[0]], key[1]))
    whole = [(pack, x) for pack, x in keys if (pack, x) in rows and (pack, x + 1) in rows]
    found = np.array([(rows[pack, x], rows[pack, x + 1]) for pack, x in whole], int).reshape(-1, 2)
    return StoredPairs(found, np.array([same[key] for key in whole], bool), len(keys))


def _list_faceless_images(file: RowReader) -> Iterable[tuple[str, int, float]]:
    """Return the id, NO_FACE and the label of each input in which no face was found."""
    if not isinstance(file, RecordReader) or (labels := file.input_labels) is None:
        return ()
    inputs = file.find_rowless_inputs(Status.DONE)
    return zip(file.read_input_ids(inputs), repeat(NO_FACE), labels[inputs], strict=False)


def _is_pack(file: RowReader, container: str, labels: Array) -> bool:
    """Tell whether a container that the output's ids name is an insightface pack."""
    path = Path(file.info.inputs_root, container)
    if path == Path():  # the first release did not store where its inputs were
        # Classes are either sorted or shuffled. Only pairs alternate in runs of even length.
        changes = np.flatnonzero(np.diff(labels)) + 1
        return len(changes) > 1 and not np.any(changes % 2)
    return is_pack_file(path)


def score_pair_layer(name: str, vectors: Vectors, pairs: StoredPairs, far: float) -> LayerScore:
    """Score how well a layer tells pairs of one person from pairs of two."""
    is_usable = np.isin(pairs.rows, np.append(vectors.list_finite_rows(), NO_FACE)).all(axis=1)
    rows, same = pairs.rows[is_usable], pairs.same[is_usable]
    distances = measure_distances(vectors, rows)
    has_faces, tar = np.isfinite(distances), measure_pair_accept_rate(distances, same, far)
    if len(same) < FOLDS or tar is None or not (same & has_faces).any():
        raise InputError(
            f"{name} has {format_count(int(has_faces.sum()), 'finished pair')}. Scoring needs at "
            f"least {FOLDS}, including pairs of the same person and pairs of different people."
        )
    if left_out := pairs.total - len(same):
        log.warning(
            "Left out %s of %s, in which an image failed or is pending.",
            format_count(left_out, "pair"),
            name,
        )
    precision = measure_average_precision(-distances[same & has_faces], -distances[~same])
    return LayerScore(
        name,
        accuracy=float(cross_validate(distances, same).accuracies.mean()),
        chance=float(max(same.mean(), 1 - same.mean())),
        map=precision * float(has_faces[same].mean()),
        tar=tar,
        far=far,
        rows=rows.size,
        queries=rows.size,
        pairs=len(same),
        without_faces=int(np.count_nonzero(~has_faces)),
    )


def measure_distances(vectors: Vectors, pairs: Array) -> Array:
    """Return the squared distance between each pair's unit vectors, or infinity for NO_FACE."""
    distances, whole = np.full(len(pairs), np.inf), np.flatnonzero((pairs != NO_FACE).all(axis=1))
    for start in range(0, len(whole), vectors.queries_at_once):
        block = whole[start : start + vectors.queries_at_once]
        found, units = vectors.read_unit_rows(pairs[block].ravel())
        first, second = units[np.searchsorted(found, pairs[block].T)]
        distances[block] = np.square(first - second, dtype=np.float64).sum(axis=1)
    return distances


def measure_pair_accept_rate(distances: Array, same: Array, far: float) -> float | None:
    """Return the true-accept rate at `far`.

    If an image has no face, a pair of the same person counts as rejected. A pair of different
    people is left out, because it would count as correctly rejected.
    """
    return measure_accept_rate(-distances[same], -distances[~same & np.isfinite(distances)], far)


class Folds(NamedTuple):
    """The result of a cross-validation."""

    accuracies: Array
    thresholds: Array
    """For each fold, the first threshold that is best on the other folds."""
    is_right: Array
    """For each pair, whether its fold's threshold judges it rightly."""


def cross_validate(distances: Array, same: Array) -> Folds:
    """Split the pairs in order into folds, and score each. A pair without a face is wrong."""
    folds, has_faces = np.array_split(np.arange(len(same)), FOLDS), np.isfinite(distances)

    def count_right(fold: Array) -> Array:
        """Return for each threshold how many pairs of a fold it judges rightly."""
        genuine = np.sort(distances[fold[same[fold]]])
        impostors = np.sort(distances[fold[~same[fold] & has_faces[fold]]])
        rejected = len(impostors) - np.searchsorted(impostors, _THRESHOLDS)
        return np.searchsorted(genuine, _THRESHOLDS) + rejected

    hits, sizes = np.array([*map(count_right, folds)]), [*map(len, folds)]
    best = (hits.sum(axis=0) - hits).argmax(axis=1)
    is_right = ((distances < np.repeat(_THRESHOLDS[best], sizes)) == same) & has_faces
    return Folds(hits[np.arange(FOLDS), best] / sizes, _THRESHOLDS[best], is_right)
