"""Gathering all that is known of a model into the page of `mxinspect view`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mxinspect.checkpoint.view import View
from mxinspect.findings.blocks.finder import find_structure
from mxinspect.findings.blocks.tree import Group
from mxinspect.findings.pixels.preprocessing import choose_preprocessing
from mxinspect.findings.shape.model_inputs import Origin, find_inputs, warn_of_inferred_shapes
from mxinspect.graph.roles import Role
from mxinspect.inspection.info import Info, summarise_model
from mxinspect.inspection.layers import describe_layers, infer_layer_shapes
from mxinspect.pages.document import render_page
from mxinspect.pages.histograms import describe_weights
from mxinspect.pages.layers import LayerFacts
from mxinspect.pages.layout import BOX_WIDTH
from mxinspect.pages.outline import Outline
from mxinspect.pages.refusals import RefusalFinder
from mxinspect.pages.snippets import Request, Snippets
from mxinspect.planning.recipe import Recipe


def render_model_page(view: View, request: Request) -> str:
    """Return the HTML of a model's page."""
    checkpoint, graph = view.checkpoint, view.graph
    info = _summarise(view, request.recipe)
    warn_of_inferred_shapes(info.inputs)
    shapes = infer_layer_shapes(view, info.inputs)
    inputs = [node for node in graph.variables if checkpoint.roles[node.name] is not Role.WEIGHT]
    root = find_structure(graph, shapes)
    outline = Outline(Group(root.name, (*inputs, *root.children)))
    snippets = Snippets(view, info, RefusalFinder(view, info.inputs, shapes), request)
    data = outline.describe(
        LayerFacts(view, info, shapes, outline, snippets, request.samples.layers).describe
    )
    path = checkpoint.params_path or checkpoint.symbol_path or Path()
    title = "/".join(path.parts[-2:]).removesuffix(".params").removesuffix("-symbol.json")
    data |= {
        "title": title,
        "boxWidth": BOX_WIDTH,
        "facts": info.facts(),
        "totals": vars(info.totals),
        "samples": request.samples.summary or None,
        "starts": snippets.starts,
        "weights": describe_weights(checkpoint, request.recipe.shape),
    }
    return render_page("view", f"{title} · mxinspect", data)


def _summarise(view: View, recipe: Recipe) -> Info:
    """Return what `info` reports, but for images as a run with this recipe would feed them."""
    info = summarise_model(view, recipe.shape)
    image = next((found for found in info.inputs if found.layout and found.shape), None)
    if not (image and image.layout):
        return info
    choice = choose_preprocessing(view.checkpoint, image, recipe.preset, recipe.preprocess)
    info = replace(info, preprocessing=choice.to_preprocessing())
    if (fed := choice.transform.input_shape(image.layout, image.sizes["N"])) == image.shape:
        return info
    given = recipe.shape if isinstance(recipe.shape, Mapping) else {}
    origin = Origin.GIVEN if recipe.preprocess and recipe.preprocess.size else image.origin
    inputs = [
        replace(found, origin=origin) if found.name == image.name else found
        for found in find_inputs(view.checkpoint, {**given, image.name: fed})
    ]
    return replace(info, inputs=inputs, layers=describe_layers(view, inputs))
