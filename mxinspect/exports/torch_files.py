"""Writing a cut of a model as PyTorch source, with its weights."""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import save_file

from mxinspect.engines.elastic import ElasticNetwork, ImageSizes
from mxinspect.engines.pytorch.flags import set_math_flags
from mxinspect.engines.pytorch.marking import mark_layers
from mxinspect.engines.trials import run_unoptimised_in_torch
from mxinspect.errors import LayerError, OutputError, abridge
from mxinspect.exports.checking import check_network, check_resizing, drafted, mismatch, trials
from mxinspect.exports.source.file import write_source
from mxinspect.exports.subject import ExportSpec, require_any_size
from mxinspect.exports.torch_module import row_axes
from mxinspect.files import refuse_existing
from mxinspect.media.transform import Transform
from mxinspect.running.guard import protect_inputs
from mxinspect.types import Array, Arrays


def export_source(subject: ExportSpec, path: Path, is_dynamic: bool, overwrite: bool) -> list[Path]:
    """The size is freed as far as it can be. `is_dynamic` insists on all sizes."""
    paths = [path, path.with_suffix(".safetensors")]
    protect_inputs(paths, *subject.sources)
    refuse_existing(paths, overwrite)
    subject.check_resizing()
    if not subject.network.feeds:
        raise LayerError(f"{abridge(subject.network.names)} uses no input, so it is no network.")
    if (
        subject.network.unsupported_reason
    ):  # before marking, which changes the names that it would cite
        raise subject.network.unsupported_reason

    network, axis, free = mark_layers(subject.network), subject.height_axis, None
    if is_dynamic:
        free = require_any_size(network, axis)
    elif axis is not None:
        free = ElasticNetwork.of(network, axis).find_widest_sizes()
    source = write_source(subject, network, free, row_axes(subject.network))
    with drafted(paths) as folder:
        code, weights = (folder / each.name for each in paths)
        code.write_text(source.text, "utf-8", newline="\n")
        arrays = {name: np.require(array, None, "C") for name, array in source.state.items()}
        try:
            save_file(arrays, weights, subject.metadata())
        except SafetensorError as error:
            raise OutputError(f"Cannot write {paths[1]}: {error}") from None
        weights.chmod(code.stat().st_mode)  # safetensors would keep it from all but its owner
        # The caller's random numbers and precision are no business of the check's.
        with torch.random.fork_rng([]), set_math_flags(tf32=False, autotune=False), torch.no_grad():
            _check(code, path, subject, free)
    return paths


def _check(draft: Path, path: Path, subject: ExportSpec, free: ImageSizes | None) -> None:
    try:
        written = runpy.run_path(str(draft))
        run = partial(_run, written["load"]())
        if steps := subject.transform:
            pixels_of = partial(_pixels, written["preprocess"], steps, subject.layout)
            check_resizing(path, steps, pixels_of)
        check_network(path, run, trials(subject, free), run_unoptimised_in_torch)
    except (ArithmeticError, LookupError, NameError, RuntimeError, TypeError, ValueError) as error:
        raise mismatch(path, f"running it fails with {error!r:.300}") from error


def _run(module: torch.nn.Module, fed: Arrays) -> list[Array]:
    results = module(*map(torch.tensor, fed.values()))
    return [x.detach().numpy() for x in (results if isinstance(results, tuple) else [results])]


def _pixels(preprocess: Any, steps: Transform, layout: str, image: Array) -> Array:
    """What `preprocess` makes of an image, with the normalisation undone."""
    planes = preprocess(image)[0].numpy().transpose([layout[1:].index(axis) for axis in "CHW"])
    levels = planes / steps.scale * np.reshape(steps.std, (-1, 1, 1)) + steps.subtracted()
    return np.moveaxis(levels, 0, 2)
