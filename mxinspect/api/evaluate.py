"""`evaluate`: face verification on pairs of images."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checks.evaluate import Verification, score_pairs
from mxinspect.errors import refuse_url
from mxinspect.model import Model, view_of
from mxinspect.neighbours.metrics import check_far
from mxinspect.planning.defaults import choose_cut
from mxinspect.types import PathLike


def evaluate(
    model: Model,
    pairs: PathLike,
    layer: str | None = None,
    *,
    root: PathLike | None = None,
    far: float = 1e-3,
    **options: Unpack[ExtractOptions],
) -> Verification:
    """Score `layer` on a list of pairs or an insightface pack. `options` are those of `Extractor`.

    A list's paths start at `root`, or else at its own folder. `far` is a false-accept rate.
    As in insightface, the embeddings of an image and its mirror are added, then L2-normalised.
    With `faces`, a photo stands for the face at its centre, or else for its largest; an image of
    a pack stands for its largest.
    """
    refuse_url(pairs)
    refuse_url(root)
    check_far(far)
    recipe, resources = parse_options({"flip": True, **options}, ExtractOptions)
    cut = choose_cut(view_of(model), layer, recipe)
    return score_pairs(Path(pairs), Path(root) if root else None, cut, recipe, resources, far)
