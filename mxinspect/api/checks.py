"""`verify` and `evaluate`."""

from pathlib import Path
from typing import Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.checks.evaluate import Verification, score_pairs
from mxinspect.checks.verify import Comparison, compare_engines
from mxinspect.engines.placement import build_resources
from mxinspect.engines.resources import EngineName, PrecisionName
from mxinspect.inputs.opening import Inputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.defaults import choose_cut
from mxinspect.planning.recipe import Recipe
from mxinspect.types import Layers, PathLike, ShapeOption


def verify(
    model: Model,
    inputs: Inputs | None = None,
    layers: Layers = None,
    *,
    engine: EngineName = "auto",
    device: str = "cpu",
    precision: PrecisionName = "fp32",
    against: EngineName = "auto",
    against_device: str = "cpu",
    tolerance: float | None = None,
    shape: ShapeOption = None,
    preset: str | None = None,
    preprocess: Preprocess | None = None,
) -> Comparison:
    """Compare `layers`, and all that leads to them, with an fp32 reference.

    It runs the first few `inputs`, or seeded ones. The reference is MXNet where that is installed.
    """
    recipe = Recipe(shape=shape, preset=preset, preprocess=preprocess, precision=precision)
    sides = (
        build_resources(None, [device], engine=engine),
        build_resources(None, [against_device], engine=against),
    )
    return compare_engines(view_of(model), inputs, layers, recipe, *sides, tolerance)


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
