"""`extract`."""

from typing import Literal, Unpack

import numpy as np

from mxinspect.api.pieces import ExtractOptions, configure_pieces
from mxinspect.engines.resources import Ray, Resources
from mxinspect.errors import InputError, UsageError
from mxinspect.inputs.opening import Inputs, open_source
from mxinspect.model import Model
from mxinspect.planning.planner import plan, suited, takes_videos, tensor_shapes
from mxinspect.running.guard import protect_inputs
from mxinspect.running.remote.processes import ProcessSession
from mxinspect.running.session import Session
from mxinspect.running.to_file import Summary, fill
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
    continued = None if overwrite and not update else path
    cut, recipe, resources = configure_pieces(model, layers, options, continued)
    if is_npy(path) and len(cut.outputs) > 1:
        raise UsageError("A .npy file holds one layer. Write several to an .h5 file.")
    source = open_source(inputs, root, cut.image_shape, takes_videos(cut, recipe))
    first = next(source.samples([0]))
    planned = plan(cut, suited(cut, recipe, first), resources, tensor_shapes(cut, first))
    layout = Layout(path, len(source), planned.row_shapes, np.dtype(dtype), planned.details)
    check_table(layout)
    protect_inputs([path, *layout.paths], cut.checkpoint, source, recipe)

    with _open_session(resources, ray) as session:
        summary = fill(
            layout,
            source,
            cut,
            planned,
            session,
            overwrite=overwrite,
            update=update,
            progress=progress,
        )
    has_rows_before_tears = layout.is_ragged and summary.rows
    is_empty = summary.failed == summary.inputs and not has_rows_before_tears
    if is_empty or (summary.failed and strict):
        raise InputError(f"{summary.failed:,} of {summary.inputs:,} inputs failed.")
    return summary


def _open_session(resources: Resources, ray: str | Ray | None) -> Session:
    if not ray:
        return ProcessSession(resources)
    from mxinspect.running.remote.cluster import RaySession

    return RaySession(resources, Ray(ray) if isinstance(ray, str) else ray)
