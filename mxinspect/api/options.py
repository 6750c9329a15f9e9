"""The keyword options of every function that runs a network."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, TypedDict

from mxinspect.engines.placement import build_resources
from mxinspect.engines.resources import EngineName, PrecisionName, Resources
from mxinspect.errors import did_you_mean
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, load, view_of
from mxinspect.planning.recipe import Recipe
from mxinspect.types import PathLike, ShapeOption


class Options(TypedDict, total=False):
    """The keyword arguments that `Extractor`, `predict` and `draw_activations` share."""

    gpus: Sequence[int] | Literal["all"] | None
    devices: Sequence[str] | None
    engine: EngineName
    precision: PrecisionName
    batch_size: int | None
    threads: int | None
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


class ExtractOptions(Options, total=False):
    """All the keyword arguments of `Extractor`. `extract` and `evaluate` take them too."""

    faces: Model | PathLike | None
    min_score: float | None
    max_faces: int | None
    detect_size: int | None
    detector_preset: str | None
    every: float | None
    frame_step: int | None


def parse_options(options: Mapping[str, Any], known: type = Options) -> tuple[Recipe, Resources]:
    """Check a caller's keywords against a TypedDict, and sort them into a Recipe and Resources."""
    others, names = dict(options), known.__annotations__
    if unknown := sorted(others.keys() - names.keys()):
        name = unknown[0]
        is_field = name in {field.name for field in fields(Preprocess)}
        hint = (
            f" Pass preprocess=Preprocess({name}=...)." if is_field else did_you_mean(name, names)
        )
        raise TypeError(f"There is no option {name}.{hint}")
    if (faces := others.get("faces")) is not None:
        others["faces"] = view_of(faces if isinstance(faces, Model) else load(faces))
    numeric = {x.name: others.pop(x.name) for x in fields(Recipe) if x.name in others}
    return Recipe(**numeric), build_resources(**others)
