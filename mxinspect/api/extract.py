"""`extract`."""

from dataclasses import replace
from typing import Literal, Unpack

import numpy as np

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.engines.resources import Ray
from mxinspect.errors import InputError, UsageError
from mxinspect.inputs.opening import Inputs
from mxinspect.model import Model, view_of
from mxinspect.planning.defaults import choose_cut
from mxinspect.running.guard import protect_inputs
from mxinspect.running.run import list_inputs, open_run
from mxinspect.running.to_file import Summary, extract_to_file
from mxinspect.store.layout import Layout, is_npy, output_path
from mxinspect.store.tables import check_table
from mxinspect.types import Layers, PathLike


def extract(
    model: Model,
    inputs: Inputs,
    layers: Layers = None,
    output: PathLike = "features.h5",
    *,
    root: PathLike | None = None,
    dtype: Literal["float32", "float16"] = "float32",
    overwrite: bool = False,
    update: bool = False,
    strict: bool = False,
    progress: bool = False,
    ray: str | Ray | None = None,
    **options: Unpack[ExtractOptions],
) -> Summary:
    """Store one row per input for each layer, as HDF5, Parquet, CSV or, for one layer, `.npy`.

    Calling it again continues an unfinished output and redoes failed or changed inputs. With
    `update`, inputs may also have been added, removed or reordered. Any other existing
    file is replaced only with `overwrite`. It raises at the end if every input failed or, with
    `strict`, if any did. `root` is where a list's relative paths start. `ray` is a cluster's
    address, "auto", "local" or a `Ray`. The other keywords are those of `Extractor`; with `faces`
    or video, an input gives any number of rows.
    """
    path = output_path(output)
    if dtype not in ("float32", "float16"):
        raise UsageError(f"Features are stored as float32 or float16, not {dtype}.")
    if ray and (options.get("gpus") or options.get("devices")):
        raise UsageError("Ray assigns the devices: say how many GPUs a worker has with --ray-gpus.")
    view, (recipe, resources) = view_of(model), parse_options(options, ExtractOptions)
    resources = replace(resources, ray=(Ray(ray) if isinstance(ray, str) else ray) if ray else None)
    cut = choose_cut(view, layers, recipe, None if overwrite and not update else path)
    if is_npy(path) and len(cut.outputs) > 1:
        raise UsageError("A .npy file holds one layer. Write several to an .h5 file.")
    source = list_inputs(cut, recipe, inputs, root)
    with open_run(cut, recipe, resources, source) as run:
        plan = run.plan
        layout = Layout(path, len(source), plan.row_shapes, np.dtype(dtype), plan.splitter.columns)
        check_table(layout)
        protect_inputs([path, *layout.paths], cut.checkpoint, source, recipe)
        summary = extract_to_file(
            run, source, layout, overwrite=overwrite, update=update, progress=progress
        )
    has_rows_before_tears = layout.is_ragged and summary.rows
    is_empty = summary.failed == summary.inputs and not has_rows_before_tears
    if is_empty or (summary.failed and strict):
        raise InputError(f"{summary.failed:,} of {summary.inputs:,} inputs failed.")
    return summary
