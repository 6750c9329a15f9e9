"""`extract`: computing layers for many inputs, and storing the rows in a file."""

from dataclasses import replace
from typing import Literal, Unpack

from mxinspect.api.options import ExtractOptions, parse_options
from mxinspect.engines.resources import Ray
from mxinspect.errors import UsageError
from mxinspect.files import expand_home
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.sources.part import Part, PartNumber
from mxinspect.model import Model, view_of
from mxinspect.notices import log
from mxinspect.pictures.crops import Crops, refuse_folder_among_inputs
from mxinspect.planning.defaults import choose_cut
from mxinspect.planning.description import keep_default_sampling
from mxinspect.running.crop_alignment import find_alignment_problem
from mxinspect.running.failures import FailureLimit
from mxinspect.running.guard import protect_inputs
from mxinspect.running.run import list_inputs, open_run
from mxinspect.running.summary import Summary, check_failures
from mxinspect.running.to_file import extract_to_file
from mxinspect.spelling import option
from mxinspect.store.formats import choose_writer, read_stored_info
from mxinspect.store.paths import OutputPaths
from mxinspect.store.resume import ResumeOptions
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
    prune: bool = False,
    strict: bool = False,
    max_failed: int | str | None = None,
    shard: str | tuple[int, int] | None = None,
    crops: PathLike | None = None,
    progress: bool = False,
    ray: str | Ray | None = None,
    **options: Unpack[ExtractOptions],
) -> Summary:
    """Compute layers for many inputs, and store the rows as HDF5, Parquet, CSV or `.npy`.

    Each input gives one row, or with `faces` or video any number of rows. A `.npy` holds one layer.

    Call it again to continue an unfinished output, and to recompute failed or changed inputs. Pass
    `update` if inputs were added, removed or reordered. `prune` is an update that may also drop the
    rows of a whole missing folder or archive. Any other existing file is replaced only with
    `overwrite`.

    It raises TooManyFailures at the end if more than `max_failed` inputs failed. That is a number
    or a percentage, and "50%" by default. With `strict`, no input may fail.

    With `shard=(i, n)` or "I/N", it runs only part `i` of `n`, counted from 0. `merge` joins the
    parts. `crops` is a folder in which the network's input for each row is saved as a PNG. `root`
    is the folder that the paths in a list are relative to. `ray` is a cluster's address, "auto",
    "local" or a `Ray`. The other keywords are those of `Extractor`.
    """
    paths = OutputPaths.for_writing(output, overwrite)
    limit = FailureLimit.parse(max_failed, strict)
    which = None if shard is None else PartNumber.parse(shard)
    if dtype not in ("float32", "float16"):
        raise UsageError(f"{option('--dtype')} must be float32 or float16, not {dtype}.")
    if ray and (options.get("gpus") or options.get("devices")):
        raise UsageError(
            f"Ray assigns the devices, so you cannot pass {option('--gpus')} or "
            f"{option('--devices')}. Set the GPUs of each worker with {option('--ray-gpus')}."
        )
    crops_folder = None if crops is None else expand_home(crops)
    if crops_folder:
        refuse_folder_among_inputs(crops_folder, inputs)
    view, (recipe, resources) = view_of(model), parse_options(options, ExtractOptions)
    resources = replace(resources, ray=(Ray(ray) if isinstance(ray, str) else ray) if ray else None)
    allowed = ResumeOptions(update=update or prune, prune=prune, overwrite=overwrite)
    earlier = None if overwrite and not allowed.update else read_stored_info(paths)
    cut = choose_cut(view, layers, recipe, earlier)
    paths.check_layers(cut.outputs)
    # An output that began without the videos among its photos gets them only by an update.
    lists_videos = not earlier or earlier.lists_videos or allowed.update
    if earlier and lists_videos:
        recipe = keep_default_sampling(recipe, cut, earlier)
    source = list_inputs(cut, recipe, inputs, root, lists_videos)
    own = Part(source, which) if which else source
    with open_run(cut, recipe, resources, source) as run:  # a part plans and calibrates for all
        plan = run.plan
        writer = choose_writer(paths, len(own), plan.row_shapes, dtype, plan.splitter.columns)
        check_table(writer)
        protect_inputs([*paths.files, paths.shards], cut.checkpoint, source, recipe)
        pictures = Crops(crops_folder, run, own, overwrite) if crops_folder else None
        if problem := find_alignment_problem(run, plan):
            log.warning("%s", problem)
        summary = extract_to_file(
            run, own, writer, allowed, lists_videos=lists_videos, progress=progress
        )
        if pictures:
            pictures.write(paths)
    summary = replace(summary, skipped=source.skipped)
    check_failures(summary, limit)
    return summary
