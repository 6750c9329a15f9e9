"""Embedding new inputs exactly as an output's rows were."""

import json
from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from mxinspect.checkpoint.view import View
from mxinspect.engines.resources import Resources
from mxinspect.errors import CheckpointError, InputError, LayerError, OutputError, UsageError
from mxinspect.faces.detector import Limits
from mxinspect.inputs.batches import Span
from mxinspect.inputs.opening import Inputs, open_source
from mxinspect.inputs.source import Source
from mxinspect.media.sampling import Sampling
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.description import describe, known_fields, recipe_of
from mxinspect.planning.face_detector import open_detector
from mxinspect.planning.int8.calibration import calibrated_for_file
from mxinspect.planning.plan import Plan
from mxinspect.planning.planner import plan, tensor_shapes
from mxinspect.planning.recipe import Recipe
from mxinspect.running.batch import watched
from mxinspect.running.session import Session
from mxinspect.store.identity import differences
from mxinspect.store.output import Output
from mxinspect.types import Array, Arrays


class Query(NamedTuple):
    name: str
    position: int
    values: Array | None = None
    """None for an input that gave no row."""
    details: Arrays = {}  # noqa: RUF012 (it is never changed)


def embed_queries(
    file: Output,
    layer: str,
    view: View,
    detector: View | None,
    inputs: Inputs,
    resources: Resources,
) -> tuple[Source, list[Query]]:
    recipe = recipe_of(file.attrs)
    cut = _matching_cut(file, view, recipe)
    if detector:
        limits = Limits(**known_fields(Limits, json.loads(file.attrs["faces"])))
        recipe = replace(recipe, faces=open_detector(detector, limits, resources))
    source = open_source(inputs, taken=cut.image_shape, videos="video" in file.attrs)
    shapes = tensor_shapes(cut, next(source.samples([0])))
    if (shapes is None) != (recipe.preprocess is not None):
        kind = "images" if recipe.preprocess else "tensors"
        raise InputError(f"The rows of {file.path} are of {kind}, so queries must be {kind} too.")
    planned = plan(cut, recipe, resources, shapes)
    if "video" in file.attrs:
        sampling = Sampling(**known_fields(Sampling, json.loads(file.attrs["video"])))
        planned = replace(planned, sampling=sampling)
    run = describe(cut, planned)
    del run["precision"]
    if shapes is not None:  # tensors may differ in shape, as long as their rows do not
        del run["preprocessing"]
    if found := differences(file.attrs, run):
        raise OutputError(f"Cannot embed queries as {file.path} was made: {'; '.join(found)}.")
    planned, _ = calibrated_for_file(planned, source, resources, file.attrs)

    with Session(resources) as session:
        queries = list(_embedded(session, planned, source, layer))
    if all(query.values is None for query in queries):
        raise InputError("No query gave a row to search with.")
    return source, queries


def _embedded(session: Session, planned: Plan, source: Source, layer: str) -> Iterator[Query]:
    counts = Counter[int]()
    for batch in watched(session.run(planned, source.inputs(range(len(source))))):
        for position, name in batch.inputs.items():
            for row in range(bisect_left(batch.owners, position), bisect(batch.owners, position)):
                records: Any = batch.details
                details = {detail: records[detail][row] for detail in planned.details}
                own = f"{name}#{counts[position]}" if details else name
                yield Query(own, position, batch.features[layer][row], details)
                counts[position] += 1
            if not counts[position] and batch.spans.get(position, Span()).is_last:
                cause = batch.failures.get(position, "no face")
                log.warning("Nothing to search with in %r: %s.", name, cause)
                yield Query(name, position)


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
