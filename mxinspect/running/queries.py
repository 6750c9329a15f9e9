"""Embedding new inputs exactly as an output's rows were."""

from dataclasses import replace

from mxinspect.checkpoint.view import View
from mxinspect.engines.resources import Resources
from mxinspect.errors import CheckpointError, InputError, LayerError, OutputError, UsageError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import ListedFace
from mxinspect.media.sampling import Sampling
from mxinspect.notices import log
from mxinspect.planning.clips import keep_stored_clips
from mxinspect.planning.cut import Cut
from mxinspect.planning.description import describe_run, restore_precision, restore_recipe
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.tensor_inputs import find_tensor_shapes
from mxinspect.planning.video_splitters import ClipSplitter
from mxinspect.running.run import list_inputs, open_run
from mxinspect.spelling import get_command_flags, option
from mxinspect.store.face_methods import adopt_earlier_method
from mxinspect.store.reader import RowReader
from mxinspect.store.run_info import from_settings


def embed_queries(
    file: RowReader, view: View, detector: View | None, inputs: Inputs
) -> tuple[Source, list[RowBatch]]:
    """Embed inputs with a file's own recipe. Return their source, and a batch for each."""
    info = file.info
    recipe = restore_recipe(info, detector)
    cut = _cut_matching_model(file, view, recipe)
    keep_stored_clips(cut, info)
    # The stored crop is not the user's wish to feed whole images, so a list's landmarks count.
    preset = "insightface" if info.face_alignment else None
    source = list_inputs(cut, replace(recipe, preprocess=None, preset=preset), inputs)
    are_images = find_tensor_shapes(cut, first := next(source.samples([0]))) is None
    needs_landmarks = isinstance(first, ListedFace) or bool(info.face_alignment and not detector)
    if are_images != (recipe.preprocess is not None):
        kind = "images" if recipe.preprocess else "tensors"
        raise InputError(f"{file.path} was made from {kind}, so queries must be {kind} too.")
    with open_run(cut, recipe, Resources(), source) as run:
        if needs_landmarks:
            run.plan = run.planner.listed_faces_plan
        elif are_images and not info.video:  # even if the first query is a video
            run.plan = run.planner.plan_images()
        elif isinstance(clips := run.plan.splitter, ClipSplitter):  # no option sets its stretch
            sampling = Sampling(**from_settings(Sampling, info.video or {}))
            run.plan = replace(run.plan, splitter=replace(clips, sampling=sampling))
        ignored = ["precision", "dtype", "inputs_listing"]
        if not are_images:  # tensors may differ in shape, as long as their rows do not
            ignored.append("preprocessing")
        if needs_landmarks or info.face_alignment:
            ignored += ["face_alignment", "faces"]
        today = adopt_earlier_method(describe_run(cut, recipe, run.plan), info)
        if found := info.list_differences(today, ignored):
            raise OutputError(
                f"Cannot embed the queries with the recipe of {file.path}: {'; '.join(found)}."
            )
        run.precision = restore_precision(run.plan.precision, info)
        queries = []
        for each, batch in run.compute_by_input():
            queries.append(batch)
            if not batch.owners:
                cause = batch.failures.get(each.position, "no face")
                log.warning("Cannot search with %r: %s.", each.id, cause)
    if not any(batch.owners for batch in queries):
        message = "None of the queries could be used."
        if needs_landmarks:
            message += (
                " The stored rows are from aligned faces. Pass a photo and a face detector "
                f"({option('--faces')}), a list with landmarks, or an aligned crop of the "
                "model's input size."
            )
        raise InputError(message)
    return source, queries


def _cut_matching_model(file: RowReader, view: View, recipe: Recipe) -> Cut:
    """Cut the model at the file's layers, or raise if it is not the model that made the file."""
    refusal = f"{view.checkpoint.params_path or 'This'} is not the model that made {file.path}"
    try:
        cut = Cut(view, file.info.layers, recipe.shape)
    except (LayerError, UsageError) as error:
        raise CheckpointError(f"{refusal}. {error}") from None
    for name, part in (("symbol_sha256", "graph"), ("params_sha256", "weights")):
        if (found := cut.hashes[name]) != (wanted := file.info.hashes[name]):
            advice = f"Name the right model with {option('--model')}"
            if get_command_flags():  # in Python, a Model already has its weights
                advice += f", or the right weights with {option('--params')}"
            raise CheckpointError(
                f"{refusal}: the hash of its {part} is {found:.12}, not {wanted:.12}. {advice}."
            )
    return cut
