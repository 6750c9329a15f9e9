"""What a run takes when it is told nothing: today's findings, or what its output began with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, MxinspectError, OutputError
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.embedding import suggest_embedding
from mxinspect.findings.role.task import find_task
from mxinspect.notices import log
from mxinspect.planning.cut import Cut, Defaults
from mxinspect.planning.recipe import Recipe
from mxinspect.store.reader import OutputFile
from mxinspect.types import Layers


def choose_cut(view: View, layers: Layers, recipe: Recipe, output: Path | None = None) -> Cut:
    """Cut the model at `layers` or else at its likely embedding, and set the cut's defaults.

    What an existing `output` began with is kept, so that its rows are not mixed with others.
    """
    attrs = _attrs_of(output) if output else {}
    origins = json.loads(attrs.get("origins", "{}"))
    if layers or view.heads:
        cut = Cut(view, layers, recipe.shape)
    else:
        cut, pool = _default_cut(view, recipe, attrs, origins)
        cut.defaults = Defaults(is_layer_inferred=True, pool=pool)
    if attrs and cut.hashes.items() <= attrs.items():
        fields = _as_preprocess(json.loads(attrs["preprocessing"]))
        inferred = {name: x for name, x in fields.items() if origins.get(name) != Basis.FLAGS}
        cut.defaults = replace(cut.defaults, preprocessing=inferred)
    return cut


def _default_cut(
    view: View, recipe: Recipe, attrs: Mapping[str, Any], origins: Mapping[str, str]
) -> tuple[Cut, Any]:
    embedding, heads = suggest_embedding(view), view.graph.heads
    entry = embedding.entry if embedding else heads[0] if len(heads) == 1 else None
    layer, pool = (
        entry and view.graph.labels[entry],
        "avg" if embedding and embedding.pool else None,
    )
    today = f"{layer}{', averaged over its positions' * bool(pool)}"

    if attrs and origins.get("layers") != Basis.FLAGS:
        (begun, *others), stored = json.loads(attrs["layers"]), json.loads(attrs["postprocessing"])
        begun_pool = stored["pool"] if origins.get("pool") == Basis.DEFAULT else None
        with suppress(MxinspectError):  # it is another model's file
            if not others and layer and (begun, begun_pool) != (layer, pool):
                cut = Cut(view, begun, recipe.shape)
                if cut.hashes.items() <= attrs.items():
                    log.warning(
                        "Keeping the layer %s, which the output began with. The default is now %s; "
                        "--overwrite computes that.",
                        begun,
                        today,
                    )
                    return cut, begun_pool
    if not layer:
        raise LayerError(
            f"No layer stands out as the embedding (its task: {find_task(view)}). "
            "Pick one from `mxinspect layers` for --layer."
        )
    if embedding:
        log.warning("Guessed the layer %s; --layer overrides it.", today)
    else:
        log.warning(
            "It has no embedding, so this takes its output, %s; --layer overrides it.", layer
        )
    return Cut(view, layer, recipe.shape), pool


def _attrs_of(output: Path) -> dict[str, Any]:
    with suppress(OutputError), OutputFile(output) as file:  # the run reports what is wrong with it
        return file.attrs
    return {}


def _as_preprocess(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that can be inferred, from a stored Transform."""
    if "height" not in stored:
        return {}
    fields = {name: stored[name] for name in ("resize", "mean", "std", "scale", "bgr")}
    crop = "center" if stored["resize"] else "none"
    return fields | {"size": (stored["height"], stored["width"]), "crop": crop}
