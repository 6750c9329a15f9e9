"""Face verification on pairs of images: insightface's 10-fold accuracy, and TAR at FAR."""

from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from mxinspect import signatures
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, LayerError, UsageError, abridge
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.sources.folders import exists, read_head
from mxinspect.inputs.sources.pairs import PairedImages, is_pack_file, read_pack_pairs
from mxinspect.inputs.tables.opening import open_pair_list
from mxinspect.inputs.types import Sample
from mxinspect.media.decoding import decode
from mxinspect.neighbours.pairs import (
    FOLDS,
    NO_FACE,
    cross_validate,
    measure_distances,
    measure_pair_accept_rate,
)
from mxinspect.neighbours.vectors import Vectors
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.running.crop_alignment import find_alignment_problem
from mxinspect.running.run import Run, open_run
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Array

_NOT_TEXT = signatures.HDF5, signatures.RECORDIO, *signatures.ZIP
_LEAST_SUBJECT_AREA = 0.25  # as a share of the largest face


@dataclass(frozen=True)
class WrongPair:
    """A pair that was classified wrongly, or in which an image has no face."""

    pair: int
    """The pair's position in the list, starting at 0."""
    first: str
    """The path of an image, or its number in a pack."""
    second: str
    same: bool
    """Whether the pair is labelled as the same person."""
    score: float | None
    """The cosine, or None if an image has no face."""
    without_faces: tuple[str, ...] = ()
    """The images of the pair in which no face was found."""


@dataclass(frozen=True)
class Verification:
    """The result of `evaluate`: how well a layer separates same-person pairs from the others."""

    accuracy: float
    """The mean over the folds, from 0 to 1."""
    std: float
    """The population standard deviation over the folds."""
    threshold: float
    """The mean of the folds' thresholds on the squared distance between unit embeddings."""
    pairs: int
    layer: str
    tar: float | None = None
    """The true accept rate, at the threshold that gives the false accept rate `far`."""
    far: float = 1e-3
    impostor_pairs: int = 0
    """The number of different-person pairs that were used to find the threshold for `tar`."""
    without_faces: int = 0
    """The number of pairs in which an image has no face. They count as wrong."""
    errors: list[WrongPair] = field(default_factory=list, repr=False)
    """The wrong pairs, farthest from the threshold first, and then those without a face."""


def score_pairs(
    path: Path, root: Path | None, cut: Cut, recipe: Recipe, resources: Resources, far: float
) -> Verification:
    """Embed the images of a list of pairs or an insightface pack, and score the pairs."""
    is_pack = is_pack_file(path)
    images, pairs, same = listed = _open_pairs(path, root, is_pack)
    if len(same) < FOLDS:
        raise InputError(
            f"{path} has {format_count(len(same), 'pair')}, but {FOLDS}-fold cross-validation "
            f"needs at least {FOLDS}."
        )
    name, *others = cut.outputs
    if others:
        raise LayerError(
            f"evaluate scores one layer, but {len(others) + 1} are selected: "
            f"{abridge(cut.outputs)}. Choose one with {option('--layer')}."
        )

    with open_run(cut, replace(recipe, l2=True, flatten=True), resources, images) as run:
        if problem := find_alignment_problem(run, run.plan):
            log.warning("%s", problem)
        vectors = _embed_subjects(run, name, len(images), path, is_pack)
    distances = measure_distances(vectors, np.where(vectors.usable[pairs], pairs, NO_FACE))
    has_faces = np.isfinite(distances)
    _warn_of_suspicious_pairs(listed, distances, path)

    order = _order_for_folds(same, is_pack)
    folds = cross_validate(distances[order], same[order])
    threshold, wrong = float(folds.thresholds.mean()), np.sort(order[~folds.is_right])
    margins = np.where(same[wrong], 1, -1) * (distances[wrong] - threshold)
    wrong = wrong[np.lexsort((-margins, ~has_faces[wrong]))]

    def describe(pair: int) -> WrongPair:
        numbers = [str(2 * pair), str(2 * pair + 1)]
        first, second = names = numbers if is_pack else [images.ids[x] for x in pairs[pair]]
        faceless = tuple(compress(names, ~vectors.usable[pairs[pair]]))
        score = None if faceless else round(1 - float(distances[pair]) / 2, 6)
        return WrongPair(pair, first, second, bool(same[pair]), score, faceless)

    return Verification(
        accuracy=float(folds.accuracies.mean()),
        std=float(folds.accuracies.std()),
        threshold=threshold,
        pairs=len(same),
        layer=name,
        tar=measure_pair_accept_rate(distances, same, far),
        far=far,
        impostor_pairs=int(np.count_nonzero(~same & has_faces)),
        without_faces=int(np.count_nonzero(~has_faces)),
        errors=[describe(pair) for pair in wrong.tolist()],
    )


def _open_pairs(path: Path, root: Path | None, is_pack: bool) -> PairedImages:
    if not exists(path):
        raise InputError(f"There is no file {path}.")
    if path.is_dir() or read_head(path).startswith(_NOT_TEXT):
        raise InputError(
            f"{path} is not a list of pairs. Pass a list as text, CSV, JSON Lines or Parquet, or "
            "an insightface pack such as lfw.bin."
        )
    if is_pack and root:
        raise UsageError(
            f"{option('--root')} applies only to a list of pairs, but {path} is a pack that "
            "contains its images. Leave the option out."
        )
    base = root or (path.parent if path.is_file() else Path())  # a pipe has no folder
    try:
        return read_pack_pairs(path) if is_pack else open_pair_list(path, base)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _embed_subjects(run: Run, layer: str, count: int, path: Path, is_pack: bool) -> Vectors:
    """Return a row for each image. The row is marked as unusable if the image has no face."""
    rows, has_face, crowded = None, np.zeros(count, bool), 0
    for each, batch in run.compute_by_input():
        if cause := batch.failures.get(each.position):
            raise InputError(f"Image {each.id} of {path} failed ({cause}).")
        if not batch.owners:
            continue
        values, subject = batch.features[layer], 0  # faces come largest first
        if len(values) > 1 and not is_pack and not is_video(each.sample):
            transform = run.plan.splitter.transform
            exif = transform is None or transform.exif
            subject, crowded = _find_subject(each.sample, batch.details["boxes"], exif), crowded + 1
        if rows is None:
            rows = np.zeros((count, values.shape[1]), np.float32)
        rows[each.position], has_face[each.position] = values[subject], True
    if rows is None:
        raise InputError(f"The detector found no face in any image of {path}. {_advise_on_faces()}")
    if crowded:
        log.info(
            "Several faces were found in %s. The face at the centre is used, or else the largest.",
            format_count(crowded, "image"),
        )
    if faceless := count - int(has_face.sum()):
        log.warning("No face was found in %d of %d images. %s", faceless, count, _advise_on_faces())
    return Vectors(rows, has_face)


def _advise_on_faces() -> str:
    return (
        f"Lower {option('--min-score')}, or leave out {option('--faces')} if the images are "
        "already aligned crops."
    )


def _find_subject(photo: Sample, boxes: Array, exif: bool) -> int:
    """Return the face that covers the centre of a photo, unless it is small, or else the largest.

    In LFW, the named person is the one at the centre, and a bystander can be larger.
    """
    # Only the size is needed, so a JPEG is decoded at its lowest resolution.
    centre = np.array(decode(photo, grey=True, exif=exif, least=1).size[::-1]) / 2
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas = np.prod(ends - starts, axis=1)
    is_central = ((starts <= centre) & (centre <= ends)).all(axis=1)
    is_central &= areas >= _LEAST_SUBJECT_AREA * areas.max()
    offsets = np.linalg.norm((starts + ends) / 2 - centre, axis=1)
    return int(np.where(is_central, offsets, np.inf).argmin()) if is_central.any() else 0


def _order_for_folds(same: Array, is_pack: bool) -> Array:
    """Return the order in which the pairs are split into folds.

    The pairs keep their order, unless most folds would then have only one label. In that case both
    labels are spread evenly. A pack always keeps its order, so that the result is insightface's.
    """
    one_sided = sum(len(fold) > 1 and len(set(fold)) == 1 for fold in np.array_split(same, FOLDS))
    if 2 * one_sided <= FOLDS:
        return np.arange(len(same))
    if is_pack:
        log.warning(
            "In most folds of this pack, all pairs have the same label. The accuracy is "
            "therefore not reliable."
        )
        return np.arange(len(same))
    log.info(
        "The list is sorted by label, so the pairs of each label are spread evenly over the folds."
    )
    places = np.empty(len(same))
    for kind in (same, ~same):
        places[kind] = (np.arange(kind.sum()) + 0.5) / kind.sum()
    return np.argsort(places, kind="stable")


def _warn_of_suspicious_pairs(listed: PairedImages, distances: Array, path: Path) -> None:
    if doubled := np.count_nonzero(listed.pairs[:, 0] == listed.pairs[:, 1]):
        log.warning(
            "%s has %s with the same image twice.", path, format_count(int(doubled), "pair")
        )
    genuine, impostors = (
        distances[x & np.isfinite(distances)] for x in (listed.same, ~listed.same)
    )
    if len(genuine) and len(impostors) and genuine.mean() > impostors.mean():
        log.warning(
            "The pairs labelled as the same person are less similar than the other pairs. Check "
            "that the labels of %s are not reversed: 1 must mean the same person.",
            path,
        )
