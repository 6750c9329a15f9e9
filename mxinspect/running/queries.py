"""Embedding new inputs exactly as an output's rows were."""

import json
from dataclasses import replace

from mxinspect.checkpoint.view import View
from mxinspect.engines.resources import Resources
from mxinspect.errors import CheckpointError, InputError, LayerError, OutputError, UsageError
from mxinspect.faces.detector import FaceLimits
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import Input
from mxinspect.media.sampling import Sampling
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.description import describe, known_fields, recipe_of, stored_precision
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.tensor_inputs import find_tensor_shapes
from mxinspect.planning.video_splitters import ClipSplitter
from mxinspect.running.run import list_inputs, open_run
from mxinspect.store.identity import differences
from mxinspect.store.output import Output


def embed_queries(
    file: Output, view: View, detector: View | None, inputs: Inputs
) -> tuple[Source, list[tuple[Input, RowBatch]]]:
    """Embed inputs with a file's own recipe. Return their source, and each with its rows."""
    recipe = recipe_of(file.attrs)
    if detector:
        limits = known_fields(FaceLimits, json.loads(file.attrs["faces"]))
        recipe = replace(recipe, faces=detector, **limits)
    cut = _matching_cut(file, view, recipe)
    source = list_inputs(cut, recipe, inputs)
    are_images = find_tensor_shapes(cut, next(source.samples([0]))) is None
    if are_images != (recipe.preprocess is not None):
        kind = "images" if recipe.preprocess else "tensors"
        raise InputError(f"The rows of {file.path} are of {kind}, so queries must be {kind} too.")
    with open_run(cut, recipe, Resources(), source) as run:
        if isinstance(clips := run.plan.splitter, ClipSplitter):  # no option sets its stretch
            sampling = Sampling(**known_fields(Sampling, json.loads(file.attrs["video"])))
            run.plan = replace(run.plan, splitter=replace(clips, sampling=sampling))
        described = describe(cut, recipe, run.plan)
        del described["precision"]
        if not are_images:  # tensors may differ in shape, as long as their rows do not
            del described["preprocessing"]
        if found := differences(file.attrs, described):
            raise OutputError(f"Cannot embed queries as {file.path} was made: {'; '.join(found)}.")
        run.precision = stored_precision(run.plan.precision, file.attrs)
        queries = list(run.compute_by_input())
    for each, batch in queries:
        if not batch.owners:
            cause = batch.failures.get(each.position, "no face")
            log.warning("Nothing to search with in %r: %s.", each.id, cause)
    if not any(batch.owners for _, batch in queries):
        raise InputError("No query gave a row to search with.")
    return source, queries


def _matching_cut(file: Output, view: View, recipe: Recipe) -> Cut:
    refusal = f"{view.checkpoint.params_path or 'This'} is not the model that made {file.path}"
    try:
        cut = Cut(view, file.layers, recipe.shape)
    except (LayerError, UsageError) as error:
        raise CheckpointError(f"{refusal}. {error}") from None
    for name, part in (("symbol_sha256", "graph"), ("params_sha256", "weights")):
        if (found := cut.hashes[name]) != (wanted := file.attrs[name]):
            raise CheckpointError(
                f"{refusal}: the hash of its {part} is {found:.12}, not {wanted:.12}. "
                "Name the right one with --model."
            )
    return cut
