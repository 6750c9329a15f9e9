"""A run as its output describes it, and the Recipe that such a description gives back."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from mxinspect.engines.network import Precision
from mxinspect.engines.resources import PrecisionName
from mxinspect.errors import OutputError
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.zoo_attributes import find_network
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.inputs.names import storable
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.plan import Plan
from mxinspect.planning.recipe import Recipe
from mxinspect.store.identity import Settings


def describe(cut: Cut, recipe: Recipe, plan: Plan) -> dict[str, str | Settings]:
    """The root attributes that the store cannot know."""
    splitter = plan.splitter
    inferred = {
        "layers": cut.defaults.is_layer_inferred,
        "pool": cut.defaults.pool and not recipe.pool,
    }
    chosen = {name: Basis.DEFAULT if x else Basis.FLAGS for name, x in inferred.items()}
    tensors = Settings({"tensors": dict(zip(plan.network.feeds, plan.piece_shapes, strict=True))})
    transform = splitter.transform
    described: dict[str, str | Settings] = {
        **cut.hashes,
        "model": json.dumps(_whereabouts(cut, recipe)),
        "layers": json.dumps(sorted(cut.outputs)),
        "origins": json.dumps(chosen | plan.origins),
        "preprocessing": Settings.of(transform, ["mean_image"]) if transform else tensors,
        "postprocessing": Settings.of(plan.postprocessing),
        "precision": plan.precision.name,
    }
    if detector := splitter.detector:
        described["faces"] = Settings(detector.settings)
        described["detector"] = storable(str(detector.path or ""))
    if splitter.sampling:
        described["video"] = Settings.of(splitter.sampling)
    return described


def describe_calibration(precision: Precision) -> dict[str, str]:
    """Return the attributes in which an output stores an int8 calibration."""
    found = {"ranges": precision.ranges, "gains": precision.gains, "cosine": precision.cosines}
    return {f"int8_{name}": json.dumps(x) for name, x in found.items() if precision.ranges}


def stored_precision(precision: Precision, attrs: Mapping[str, Any]) -> Precision:
    """Return the precision with the calibration that an output began with, if it needs one."""
    if not precision.needs_calibration:
        return precision
    gains = json.loads(attrs.get("int8_gains", "{}"))
    return Precision("int8", json.loads(attrs["int8_ranges"]), gains)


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
    precision: PrecisionName = "int8" if attrs["precision"] == "int8" else "fp32"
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
