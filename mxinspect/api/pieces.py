"""The keywords with which an input gives a row for each face, frame or clip."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

from mxinspect.api.options import Options, configure
from mxinspect.engines.resources import Resources
from mxinspect.errors import UsageError
from mxinspect.faces.detector import Limits
from mxinspect.model import Model, load, view_of
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.face_detector import open_detector
from mxinspect.planning.recipe import Recipe
from mxinspect.types import Layers, PathLike


class ExtractOptions(Options, total=False):
    """All the keywords of `Extractor`, which `extract` takes too."""

    faces: Model | PathLike | None
    min_score: float | None
    max_faces: int | None
    detect_size: int | None
    every: float | None


def configure_pieces(
    model: Model, layers: Layers, options: ExtractOptions, output: Path | None = None
) -> tuple[Cut, Recipe, Resources]:
    """`configure`, with the detector opened."""
    others: dict[str, Any] = dict(options)
    faces, every = others.pop("faces", None), others.pop("every", None)
    given = {field.name: others.pop(field.name, None) for field in fields(Limits)}
    given = {name: value for name, value in given.items() if value is not None}
    if given and faces is None:
        raise UsageError(f"--{min(given).replace('_', '-')} needs --faces DETECTOR.")
    limits = Limits(**given)
    cut, recipe, resources = configure(model, layers, cast(Options, others), output)
    recipe = replace(recipe, every=every)
    if faces is not None:
        view = view_of(faces if isinstance(faces, Model) else load(faces))
        recipe = replace(recipe, faces=open_detector(view, limits, resources))
        if recipe.preprocess and recipe.preprocess.fast_decode:
            log.warning("--fast-decode is left out, as faces are cut from the full-size photo.")
            recipe = replace(recipe, preprocess=replace(recipe.preprocess, fast_decode=None))
    return cut, recipe, resources
