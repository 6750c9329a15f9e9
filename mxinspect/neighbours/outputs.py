"""Scoring an output in the way that suits it: by itself, as pairs, or as a gallery for probes."""

import numpy as np

from mxinspect.errors import InputError
from mxinspect.neighbours.galleries import Pairing, check_comparable, pair_outputs, pair_with_itself
from mxinspect.neighbours.identification import score_probes
from mxinspect.neighbours.pairs import find_pairs, score_pair_layer
from mxinspect.neighbours.records import iterate_ids, warn_of_lost_inputs, warn_of_pending
from mxinspect.neighbours.scoring import LayerScore, score_layer
from mxinspect.neighbours.suspects import SuspectLabel, find_suspects
from mxinspect.neighbours.vectors import Vectors
from mxinspect.notices import log
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status

_SLOW_TO_SCORE = 100_000


def score_output(
    file: RowReader, probes: RowReader | None, layers: list[str], far: float
) -> list[LayerScore]:
    """Return the score of each of these layers that can be scored."""
    warn_of_pending(file)
    if probes:
        pairing = _pair(file, probes)
        warn_of_pending(probes)
        if _has_several_rows_for_an_input(probes):
            log.warning(
                "Each face or frame in %s is a probe with its input's label, even a bystander's "
                "face. --max-faces 1 or a long --every gives one row an input.",
                probes.path,
            )
        return [score_probes(layer, file, probes, pairing, far) for layer in layers]
    if pairs := find_pairs(file):
        done = file.status == Status.DONE
        return [score_pair_layer(x, Vectors(file.open_layer(x), done), pairs, far) for x in layers]
    return _score_classes(file, layers, far)


def find_output_errors(file: RowReader, probes: RowReader | None, layer: str) -> list[SuspectLabel]:
    """Return the probes, or else the output's own rows, whose neighbours disagree with them."""
    if probes:
        return find_suspects(layer, file, probes, _pair(file, probes))
    _refuse_pairs(file)
    return find_suspects(layer, file, file, pair_with_itself(file))


def _pair(gallery: RowReader, probes: RowReader) -> Pairing:
    check_comparable(gallery, probes)
    _refuse_pairs(gallery)
    _refuse_pairs(probes)
    return pair_outputs(gallery, probes)


def _refuse_pairs(file: RowReader) -> None:
    if find_pairs(file):
        raise InputError(
            f"{file.path} is of an insightface pack, whose labels are not classes. Score it "
            "alone, and list its wrong pairs with evaluate --errors."
        )


def _score_classes(file: RowReader, layers: list[str], far: float) -> list[LayerScore]:
    labels = file.read_class_numbers()
    usable = (file.status == Status.DONE) & ~np.isnan(labels)
    warn_of_lost_inputs(file)
    if (count := int(usable.sum())) > _SLOW_TO_SCORE:
        log.warning("Comparing each of %s rows with every other, which is slow.", f"{count:,}")
    if _has_several_rows_for_an_input(file):
        log.warning(
            "Rows of one photo or video share its label and may match each other, so these "
            "scores can mislead. --max-faces 1 or a long --every gives one row an input."
        )
    scores = {x: score_layer(x, Vectors(file.open_layer(x), usable), labels, far) for x in layers}
    if not any(scores.values()):
        raise InputError(
            f"{file.path} cannot be scored: that takes two classes, and two finished rows of "
            "one of them. Classes come from subfolders, or from a list's column of labels."
        )
    for layer in (layer for layer, found in scores.items() if not found):
        log.warning("Left out %s, of which too few rows are finite.", layer)
    return list(filter(None, scores.values()))


def _has_several_rows_for_an_input(file: RowReader) -> bool:
    return file.info.format_version != 1 and any(name.endswith("#1") for name in iterate_ids(file))
