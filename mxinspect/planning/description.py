"""A run as its output describes it, and the Recipe that such a description gives back."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from mxinspect.errors import OutputError
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.zoo_attributes import find_network
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.plan import Plan
from mxinspect.planning.recipe import Recipe
from mxinspect.store.identity import Settings

# Fields of a Recipe that are stored as what they led to, or by themselves.
_STORED_APART = (
    "shape",
    "preset",
    "preprocess",
    "precision",
    "faces",
    "every",
    "inferred",
    "earlier",
)


def describe(cut: Cut, plan: Plan) -> dict[str, str | Settings]:
    """The root attributes that the store cannot know."""
    chosen = {
        name: Basis.DEFAULT if name in plan.recipe.inferred else Basis.FLAGS
        for name in ("layers", "pool")
    }
    tensors = Settings({"tensors": dict(zip(plan.network.feeds, plan.piece_shapes, strict=True))})
    return {
        **cut.hashes,
        "model": json.dumps(_whereabouts(cut, plan.recipe)),
        "layers": json.dumps(sorted(cut.outputs)),
        "origins": json.dumps(chosen | plan.origins),
        "preprocessing": Settings.of(plan.transform, ["mean_image"]) if plan.transform else tensors,
        "postprocessing": Settings.of(plan.recipe, without=_STORED_APART),
        "precision": plan.precision.name,
        **_describe_pieces(plan),
    }


def _describe_pieces(plan: Plan) -> dict[str, str | Settings]:
    described: dict[str, str | Settings] = {}
    if detector := plan.recipe.faces:
        described |= {
            "faces": Settings(detector.settings),
            "detector": detector.origin,
        }
    if plan.sampling:
        described["video"] = Settings.of(plan.sampling)
    return described


def _whereabouts(cut: Cut, recipe: Recipe) -> dict[str, object]:
    """What it takes, beside the settings, to embed a query as the rows were."""
    mean = recipe.preprocess and recipe.preprocess.mean
    paths = {
        "symbol": cut.checkpoint.symbol_path,
        "params": cut.checkpoint.params_path,
        "mean": mean.path if isinstance(mean, MeanImage) else None,
    }
    given = {x.name: x.shape for x in cut.inputs if x.origin is Origin.GIVEN}
    where = {name: str(path.absolute()) for name, path in paths.items() if path}
    return where | {"shape": given, "network": find_network(cut.checkpoint.graph)}


def recipe_of(attrs: Mapping[str, Any]) -> Recipe:
    """What this release does not know is left out here, and shows as a difference later."""
    where, stored = json.loads(attrs.get("model", "{}")), json.loads(attrs["preprocessing"])
    preprocess, shape = None, {name: tuple(x) for name, x in where.get("shape", {}).items()}
    if "height" in stored:
        mean_image = _mean_image(where.get("mean")) if stored.get("mean_sha256") else None
        preprocess = Transform(
            **known_fields(Transform, stored), mean_image=mean_image
        ).as_preprocess()
    afterwards = known_fields(Recipe, json.loads(attrs["postprocessing"]))
    afterwards["every"] = json.loads(attrs.get("video", "{}")).get("every")
    # A GPU's precisions only approach fp32, and rows that one made may be searched without it.
    precision = "int8" if attrs["precision"] == "int8" else "fp32"
    return Recipe(shape=shape or None, preprocess=preprocess, precision=precision, **afterwards)


def _mean_image(path: str | None) -> MeanImage:
    if path and Path(path).is_file():
        return MeanImage(path)
    lack = (
        f"that is gone. Put it back at {path}"
        if path
        else "whose file is not recorded. Extract them anew"
    )
    raise OutputError(f"The stored rows were made with a mean image {lack}, or search by --id.")


def known_fields(record: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    names = {field.name for field in fields(record) if field.init}
    return {k: tuple(x) if isinstance(x, list) else x for k, x in stored.items() if k in names}
