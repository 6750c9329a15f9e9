"""Choosing the layer and other defaults, from the model or from the output that is continued."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.errors import LayerError, MxinspectError
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.role.embedding import suggest_embedding
from mxinspect.findings.role.outputs import find_result_layers
from mxinspect.findings.role.task import infer_task
from mxinspect.graph.graph import list_layer_names
from mxinspect.graph.node import Entry
from mxinspect.notices import log
from mxinspect.planning.clips import keep_stored_clips
from mxinspect.planning.cut import Cut, Defaults
from mxinspect.planning.face_detector import DetectorCut, find_stored_preset
from mxinspect.planning.recipe import Recipe
from mxinspect.spelling import option
from mxinspect.store.run_info import RunInfo
from mxinspect.types import Layers


def choose_cut(view: View, layers: Layers, recipe: Recipe, earlier: RunInfo | None = None) -> Cut:
    """Cut the model at `layers` or else at its likely embedding, and set the cut's defaults.

    What was inferred for the `earlier` output is kept, so that its rows are not mixed with others.
    """
    if (names := list_layer_names(layers)) or view.heads:
        cut = Cut(view, names, recipe.shape)
    else:
        cut = _choose_default_cut(view, recipe, earlier)
    if earlier and cut.hashes == earlier.hashes:
        cut.defaults = replace(cut.defaults, preprocessing=_list_inferred_fields(earlier))
        keep_stored_clips(cut, earlier)
    stored = earlier.faces if earlier else None
    if stored and recipe.faces and DetectorCut(recipe.faces).hashes.items() <= stored.items():
        cut.defaults = replace(cut.defaults, detector_preset=find_stored_preset(stored))
    return cut


def _choose_default_cut(view: View, recipe: Recipe, earlier: RunInfo | None) -> Cut:
    embedding = suggest_embedding(view)
    entry = embedding.entry if embedding else _find_only_output(view)
    layer = view.graph.labels[entry]
    defaults = Defaults(
        is_layer_inferred=True, pool="avg" if embedding and embedding.pool else None
    )
    today = f"{layer}, averaged over its positions" if defaults.pool else layer
    cut = _restore_inferred_cut(view, recipe, earlier) if earlier else None
    if cut and (list(cut.outputs), cut.defaults) != ([layer], defaults):
        log.warning(
            "Keeping the layer %s, which the output began with. The default is now %s. To "
            "compute that instead, pass %s.",
            ", ".join(cut.outputs),
            today,
            option("--overwrite", True),
        )
        return cut
    if embedding:
        log.warning("Guessed the layer %s. Choose another with %s.", today, option("--layer"))
    else:
        log.warning(
            "The model has no embedding layer, so its output %s is used. Choose another with %s.",
            layer,
            option("--layer"),
        )
    cut = cut or Cut(view, layer, recipe.shape)
    cut.defaults = defaults
    return cut


def _find_only_output(view: View) -> Entry:
    """Return the model's one output, apart from labels and losses, or raise if it has several."""
    if len(results := find_result_layers(view)) == 1:
        return results[0]
    raise LayerError(
        f"This model has no default embedding layer. (Task: {infer_task(view)}.) "
        f"Choose a layer with {option('--layer')}. `mxinspect info` suggests some."
    )


def _restore_inferred_cut(view: View, recipe: Recipe, earlier: RunInfo) -> Cut | None:
    """Return the cut that an output of this model began with, if its layer was inferred."""
    if earlier.origins.get("layers") == Basis.FLAGS or len(earlier.layers) > 1:
        return None
    with suppress(MxinspectError):  # it is another model's file
        cut = Cut(view, earlier.layers, recipe.shape)
        is_pool_inferred = earlier.origins.get("pool") == Basis.DEFAULT
        cut.defaults = Defaults(
            is_layer_inferred=True,
            pool=earlier.postprocessing["pool"] if is_pool_inferred else None,
        )
        return cut if cut.hashes == earlier.hashes else None
    return None


def _list_inferred_fields(earlier: RunInfo) -> dict[str, Any]:
    """Return the fields of Preprocess that were inferred, not given, for an earlier output."""
    if "height" not in (stored := earlier.preprocessing):
        return {}
    fields = {name: stored[name] for name in ("resize", "mean", "std", "scale", "bgr")}
    fields["size"] = stored["height"], stored["width"]
    fields["crop"] = "center" if stored["resize"] else "none"
    return {name: x for name, x in fields.items() if earlier.origins.get(name) != Basis.FLAGS}
