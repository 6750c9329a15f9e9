"""The keyword options of every function that runs a network."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, TypedDict

from mxinspect.engines.placement import place
from mxinspect.engines.resources import Resources
from mxinspect.errors import did_you_mean
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.defaults import settle
from mxinspect.planning.recipe import Recipe
from mxinspect.types import Layers, ShapeOption


class Options(TypedDict, total=False):
    """The keywords of `Extractor` that `evaluate`, `predict` and others take too."""

    gpus: Sequence[int] | Literal["all"] | None
    devices: Sequence[str] | None
    engine: str
    precision: str
    batch_size: int | None
    shape: ShapeOption
    preset: str | None
    preprocess: Preprocess | None
    pool: Literal["avg", "max"] | None
    flip: bool
    l2: bool
    flatten: bool
    winograd: bool
    gpu_memory_fraction: float | None
    allow_soft_placement: bool
    log_placement: bool


def configure(
    model: Model, layers: Layers, options: Options, output: Path | None = None
) -> tuple[Cut, Recipe, Resources]:
    """`output` is a file that the run may be continuing."""
    view = view_of(model)
    others: dict[str, Any] = dict(options)
    for name in others.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option {name}.{did_you_mean(name, Options.__annotations__)}")
    numeric = {
        field.name: others.pop(field.name) for field in fields(Recipe) if field.name in others
    }
    recipe, resources = Recipe(**numeric), place(**others)
    return *settle(view, layers, recipe, output), resources
