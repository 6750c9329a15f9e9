"""`mxinspect extract`."""

import os
import stat
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import mxinspect
from mxinspect.checkpoint.locate import find_only_checkpoint
from mxinspect.cli.flags import Group, Text, option
from mxinspect.cli.options import (
    L2,
    MODEL_HELP,
    ROWS,
    Flip,
    LayerNames,
    Loader,
    Overwrite,
    Pool,
    output_option,
)
from mxinspect.cli.run_options import (
    PIECES,
    DetectorPreset,
    DetectSize,
    DeviceFlags,
    FrameStep,
    ImageFlags,
    Keywords,
    MaxFaces,
    MaxFailed,
    MinScore,
    Root,
    Strict,
)
from mxinspect.cli.summary import OUTPUT_HELP, Reporter
from mxinspect.errors import UsageError
from mxinspect.notices import log

_INPUT_HELP = (
    "Folders, images, videos, globs, path lists, manifests, .rec or .bin files, tar or zip "
    "archives, tables or arrays. With no INPUT, paths are read from a pipe. With no MODEL and no "
    "pipe, the samples folder beside the model is used."
)


@dataclass
class _RowFlags:
    pool: Pool = None
    flip: Flip = False
    l2: L2 = False
    flatten: Annotated[bool, option(ROWS, "Flatten each row to a vector.", "--flatten")] = False


@dataclass
class _FaceAndVideoFlags:
    faces: Annotated[
        Text,
        option(
            PIECES,
            "Detect faces with this RetinaFace model, and store a row for each.",
            metavar="DETECTOR",
        ),
    ] = None
    min_score: MinScore = None
    max_faces: MaxFaces = None
    detect_size: DetectSize = None
    detector_preset: DetectorPreset = None
    every: Annotated[
        float | None, option(PIECES, "Sample each video at this interval.", metavar="SECONDS")
    ] = None
    frame_step: FrameStep = None


def _parse_ray_flags(
    ray: Annotated[
        Text, option("Ray", "Run on a Ray cluster: HOST:PORT, auto or local.", metavar="ADDRESS")
    ] = None,
    ray_workers: Annotated[
        int | None,
        option("Ray", "The number of workers. By default, they fill the cluster.", metavar="N"),
    ] = None,
    ray_cpus: Annotated[
        int | None, option("Ray", "The number of CPUs for each worker.", metavar="N")
    ] = None,
    ray_gpus: Annotated[
        float,
        option("Ray", "The number of GPUs for each worker, or a fraction of one.", metavar="N"),
    ] = 0,
) -> Keywords:
    if ray is None and (ray_workers or ray_cpus or ray_gpus):
        raise UsageError("--ray-workers, --ray-cpus and --ray-gpus need --ray ADDRESS.")
    return {"ray": ray and mxinspect.Ray(ray, workers=ray_workers, cpus=ray_cpus, gpus=ray_gpus)}


@dataclass
class _OutputFlags:
    output: Annotated[Path, output_option(OUTPUT_HELP)] = Path("features.h5")
    dtype: Annotated[
        str, option("Output", "Store the rows as float32 or float16.", metavar="NAME")
    ] = "float32"
    update: Annotated[
        bool,
        option("Output", "Add rows for new inputs, and drop those of removed inputs.", "--update"),
    ] = False
    prune: Annotated[
        bool,
        option(
            "Output",
            "Like --update, and also drop the rows of missing folders and archives.",
            "--prune",
        ),
    ] = False
    overwrite: Overwrite = False
    strict: Strict = False
    max_failed: MaxFailed = None
    crops: Annotated[
        Path | None,
        option(
            "Output",
            "Save the network's input for each row as a PNG in this folder.",
            metavar="DIR",
        ),
    ] = None
    shard: Annotated[
        Text,
        option(
            "Output",
            "Run only part I of N, counted from 0. `merge` joins the parts.",
            metavar="I/N",
        ),
    ] = None


def extract(
    model: Annotated[Text, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT]...", help=_INPUT_HELP)] = None,
    layer: LayerNames = None,
    *,
    load: Loader,
    files: Annotated[_OutputFlags, Group(_OutputFlags)],
    root: Root = None,
    images: ImageFlags,
    pieces: Annotated[_FaceAndVideoFlags, Group(_FaceAndVideoFlags)],
    rows: Annotated[_RowFlags, Group(_RowFlags)],
    devices: DeviceFlags,
    cluster: Annotated[Keywords, Group(_parse_ray_flags)],
    report: Reporter,
) -> None:
    """Compute layers for many inputs, and store one row per input, face or frame.

    Run the same command again to continue an unfinished output, or to recompute changed inputs.
    With no MODEL, it uses the only checkpoint in the current folder or in ./models.

    Example: mxinspect extract model-0000 models/samples --layer fc7_output -o features.h5
    """
    is_model_named = model is not None
    if model is None:
        model = find_only_checkpoint()
        log.info("Using the model %s.", model)
    loaded = load(model)
    samples = loaded.path.with_name("samples") if loaded.path and not is_model_named else None
    options = vars(files) | vars(pieces) | vars(rows) | images | devices | cluster
    given = inputs or _find_default_inputs(samples)
    report.run(partial(mxinspect.extract, loaded, given, layer, root=root, **options))


def _find_default_inputs(samples: Path | None) -> str | Path:
    if _has_piped_input():
        log.info("Reading paths from standard input.")
        return "-"
    if samples and samples.is_dir():
        log.info("Using the inputs in %s.", samples)
        return samples
    raise UsageError("There are no inputs. Name them after the model, or pipe in a list of paths.")


def _has_piped_input() -> bool:
    """Return whether standard input has data. Schedulers leave it closed, empty or /dev/null."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (AttributeError, OSError, ValueError):
        return False
    stream: Any = sys.stdin.buffer
    return (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)) and bool(stream.peek(1))
