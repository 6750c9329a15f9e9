"""`evaluate`: face verification on pairs of images."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checks.evaluate import Verification, score_pairs
from mxinspect.model import Model, view_of
from mxinspect.planning.defaults import choose_cut
from mxinspect.types import PathLike


def evaluate(
    model: Model, pairs: PathLike, layer: str | None = None, **options: Unpack[ExtractOptions]
) -> Verification:
    """Score `layer` on an insightface `.bin` pack. `options` are those of `Extractor`.

    As in insightface, the embeddings of an image and its mirror are added, then L2-normalised.
    With `faces`, each image stands for its largest face.
    """
    view, (recipe, resources) = (
        view_of(model),
        parse_options({"flip": True, **options}, ExtractOptions),
    )
    return score_pairs(Path(pairs), choose_cut(view, layer, recipe), recipe, resources)
