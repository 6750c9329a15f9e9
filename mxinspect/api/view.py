"""`view`."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mxinspect.api.options import parse_options
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checks.every_layer import ExposedCut
from mxinspect.files import expand_home
from mxinspect.inputs.opening import Inputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, load, view_of
from mxinspect.pages.loading import find_loading, format_path
from mxinspect.pages.model_page import render_model_page
from mxinspect.pages.muting import mute_notices
from mxinspect.pages.samples import Samples, measure_samples
from mxinspect.pages.snippets import Request
from mxinspect.pictures.suffixes import check_suffix
from mxinspect.running.guard import guard_outputs, protect_inputs
from mxinspect.running.run import list_inputs
from mxinspect.seals import write_sealed
from mxinspect.types import PathLike, ShapeOption

_MOST_PATHS = 20  # the most input paths that a command on the page lists


@dataclass(frozen=True)
class ModelPage:
    """The page that `view` makes. Jupyter shows it inline."""

    path: Path | None
    """The file that it was written to, if any."""
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        # The sandbox keeps the page and the notebook from reaching each other.
        return (
            '<iframe title="mxinspect view" sandbox="allow-scripts" allow="clipboard-write *" '
            f'style="width:100%;height:640px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def view(
    model: Model,
    inputs: Inputs | None = None,
    output: PathLike | None = "model.html",
    *,
    shape: ShapeOption = None,
    preset: str | None = None,
    preprocess: Preprocess | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> ModelPage:
    """Write an offline HTML page for exploring a model. With `output=None`, only return it.

    `inputs` add the findings of `probe`, and the feature maps of the first image. `shape`,
    `preset`, `preprocess` and `threads` are those of `Extractor`.
    """
    path, part = None if output is None else expand_home(output), view_of(model)
    if path:
        check_suffix(path, [".html"])
    recipe, resources = parse_options(
        {"shape": shape, "preset": preset, "preprocess": preprocess, "threads": threads}
    )
    outputs, samples = [path] if path else [], Samples()
    guard_outputs(outputs, part.checkpoint, recipe, overwrite=overwrite)
    if inputs is not None:
        with mute_notices():  # `probe` logs the same notices later
            cut = ExposedCut(part, None, shape)
        source = list_inputs(cut, recipe, inputs)
        protect_inputs(outputs, source)
        samples = measure_samples(part, cut, source, recipe, resources)
    loading = find_loading(part.checkpoint, _load_checkpoint)
    page = render_model_page(part, Request(loading, recipe, _list_paths(inputs), samples))
    if path:
        write_sealed(path, page.encode())
    return ModelPage(path, page)


def _list_paths(inputs: Inputs | None) -> list[str]:
    """Return the inputs as a command would name them, or nothing if they are not all files."""
    listed: Sequence[object] = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [format_path(x) for x in listed if isinstance(x, str | os.PathLike) and x != "-"]
    return paths if len(paths) == len(listed) <= _MOST_PATHS else []


def _load_checkpoint(model: str, **keywords: Any) -> Checkpoint:
    return view_of(load(model, **keywords)).checkpoint
