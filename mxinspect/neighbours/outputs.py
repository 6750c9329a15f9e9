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
from mxinspect.store.reader import RecordReader, RowReader
from mxinspect.store.record import Status
from mxinspect.text import format_count

_SLOW_TO_SCORE = 100_000
_ONE_ROW_ADVICE = (
    "To get one row for each input, use `mxinspect extract --max-faces 1`, or sample videos at a "
    "longer interval."
)


def score_output(
    file: RowReader, probes: RowReader | None, layers: list[str], far: float
) -> list[LayerScore]:
    """Return the score of each of these layers that can be scored."""
    warn_of_pending(file)
    if probes:
        pairing = _pair(file, probes)
        warn_of_pending(probes)
        _warn_of_missing_record(file)
        _warn_of_missing_record(probes)
        if _has_several_rows_for_an_input(probes):
            log.warning(
                "Each face or frame in %s is a probe with its input's label, even a bystander's "
                "face. %s",
                probes.path,
                _ONE_ROW_ADVICE,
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


def _warn_of_missing_record(file: RowReader) -> None:
    """Warn if a Parquet table has inputs without a row, whose labels only its record holds."""
    if isinstance(file, RecordReader) or file.info.format_version == 1:
        return
    if lost := file.count_without_faces() + sum(file.count_progress().failures.values()):
        log.warning(
            "%s lacks the .run.h5 that belongs to it, so the scores leave out %s that failed or "
            "had no face.",
            file.path,
            format_count(lost, "input"),
        )


def _refuse_pairs(file: RowReader) -> None:
    if find_pairs(file):
        raise InputError(
            f"{file.path} was made from an insightface pack, whose labels mark pairs and are not "
            "classes. You can score it alone. `mxinspect evaluate --errors` lists the wrong pairs."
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
            "scores can mislead. %s",
            _ONE_ROW_ADVICE,
        )
    scores = {x: score_layer(x, Vectors(file.open_layer(x), usable), labels, far) for x in layers}
    if not any(scores.values()):
        raise InputError(
            f"{file.path} cannot be scored: it needs at least two classes, and two finished rows "
            "in one of them. Classes come from subfolders, or from a list's column of labels."
        )
    for layer, found in scores.items():
        if not found:
            log.warning("Left out %s, because too many of its rows hold NaN or infinity.", layer)
    return list(filter(None, scores.values()))


def _has_several_rows_for_an_input(file: RowReader) -> bool:
    return file.info.format_version != 1 and any(name.endswith("#1") for name in iterate_ids(file))
