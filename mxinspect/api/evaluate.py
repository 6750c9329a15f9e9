"""`evaluate`: face verification on pairs of images."""

from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checks.evaluate import Verification, score_pairs
from mxinspect.errors import refuse_url
from mxinspect.files import expand_home
from mxinspect.model import Model, view_of
from mxinspect.neighbours.metrics import check_far
from mxinspect.planning.defaults import choose_cut
from mxinspect.spelling import using_arguments
from mxinspect.types import PathLike


@using_arguments({"--layer": "layer"})
def evaluate(
    model: Model,
    pairs: PathLike,
    layer: str | None = None,
    *,
    root: PathLike | None = None,
    far: float = 1e-3,
    **options: Unpack[ExtractOptions],
) -> Verification:
    """Measure face verification with `layer`, on a list of pairs or an insightface pack.

    A list's paths are relative to `root`, or else to the list's folder. `far` is the false accept
    rate at which `tar` is measured. `options` are those of `Extractor`.
    As in insightface, the embeddings of an image and its mirror are added, then L2-normalised.
    With `faces`, the face at the centre of a photo is used, or else the largest face. For an image
    in a pack, the largest face is always used.
    """
    refuse_url(pairs)
    refuse_url(root)
    check_far(far)
    recipe, resources = parse_options({"flip": True, **options}, ExtractOptions)
    cut = choose_cut(view_of(model), layer, recipe)
    folder = expand_home(root) if root else None
    return score_pairs(expand_home(pairs), folder, cut, recipe, resources, far)
