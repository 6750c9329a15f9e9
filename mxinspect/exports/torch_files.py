"""Writing a cut of a model as PyTorch source, with its weights."""

import json
import runpy
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.pytorch.flags import limit_cpu_threads, set_math_flags
from mxinspect.engines.pytorch.layer_modules import mark_layers
from mxinspect.engines.trials import run_unoptimised_in_torch
from mxinspect.errors import LayerError, abridge
from mxinspect.exports import checking
from mxinspect.exports.array_files import save_tensors
from mxinspect.exports.source.file import write_source
from mxinspect.exports.spec import ExportSpec, require_free_sizes
from mxinspect.exports.torch_module import find_row_axes
from mxinspect.files import write_together
from mxinspect.media.transform import Transform
from mxinspect.running.guard import guard_outputs
from mxinspect.types import Array, Arrays


def export_source(spec: ExportSpec, path: Path, is_dynamic: bool, overwrite: bool) -> list[Path]:
    """Write PyTorch source and its weights, check them, and return the paths.

    The source takes as many image sizes as it can. With `is_dynamic` it must take several.
    """
    paths = [path, path.with_suffix(".safetensors")]
    guard_outputs(paths, *spec.sources, overwrite=overwrite)
    spec.check_interpolation()
    if not spec.network.feeds:
        raise LayerError(
            f"{abridge(spec.network.names)} does not depend on any input, so it cannot be "
            "exported as a network."
        )
    if reason := spec.network.unsupported_reason:  # ask now, as marking changes the layers' names
        raise reason

    network, axis, sizes = mark_layers(spec.network), spec.height_axis, None
    if is_dynamic:
        sizes = require_free_sizes(network, axis)
    elif axis is not None:
        sizes = ElasticNetwork.of(network, axis).find_widest_sizes()
    spec = replace(spec, image_sizes=sizes)
    source = write_source(spec, network, find_row_axes(spec.network))
    with write_together(paths) as folder:
        code, weights = (folder / each.name for each in paths)
        code.write_text(source.text, "utf-8", newline="\n")
        own = {"export_id": source.export_id, "modules": json.dumps(source.layers)}
        save_tensors(weights, source.state, spec.metadata() | own)
        # The check must not advance the caller's random numbers or use the caller's precision.
        with (
            torch.random.fork_rng([]),
            set_math_flags(tf32=False, autotune=False),
            limit_cpu_threads(count_usable_cpus()),
            torch.no_grad(),
        ):
            _check_source_file(code, path, spec, source.ids)
    return paths


def _check_source_file(draft: Path, path: Path, spec: ExportSpec, ids: Collection[str]) -> None:
    try:
        written = runpy.run_path(str(draft))
        module = written["load"]()
        if transform := spec.transform:
            pixels_of = partial(_recover_pixels, written["preprocess"], transform, spec.layout)
            checking.check_resizing(path, transform, pixels_of)
        trials = ((fed, _run_module(module, fed, ids)) for fed in checking.make_inputs(spec))
        checking.check_outputs(path, spec.network, trials, run_unoptimised_in_torch)
    except (ArithmeticError, LookupError, NameError, RuntimeError, TypeError, ValueError) as error:
        evidence = f"running it fails with {error!r:.300}"
        raise checking.build_mismatch_error(path, evidence) from error


def _run_module(module: torch.nn.Module, fed: Arrays, ids: Collection[str]) -> list[Array]:
    arrays = (x.astype(np.int64) if name in ids else x for name, x in fed.items())
    results = module(*map(torch.tensor, arrays))
    return [x.detach().numpy() for x in (results if isinstance(results, tuple) else [results])]


def _recover_pixels(preprocess: Any, transform: Transform, layout: str, image: Array) -> Array:
    """Run the exported `preprocess` on an image, and undo its normalisation."""
    planes = preprocess(image)[0].numpy().transpose([layout[1:].index(axis) for axis in "CHW"])
    centred = planes / transform.scale * np.reshape(transform.std, (-1, 1, 1))
    return np.moveaxis(centred + transform.get_mean_array(), 0, 2)
