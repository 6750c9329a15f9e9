"""`mxinspect extract`."""

import os
import stat
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import mxinspect
from mxinspect.checkpoint.locate import only_checkpoint
from mxinspect.cli import run_options as run
from mxinspect.cli.options import MODEL_HELP, LayerNames, Params, Shapes, parse_shapes
from mxinspect.cli.run_options import Text, option
from mxinspect.errors import UsageError
from mxinspect.model import Model
from mxinspect.notices import log

_INPUT_HELP = (
    "Folders, images, globs, path lists, .rec, .bin, tar or zip archives, or arrays. "
    "By default, paths from a pipe, or else the samples folder beside the model."
)
_ROWS = "After the network"


def extract(
    model: Annotated[Text, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT]...", help=_INPUT_HELP)] = None,
    layer: LayerNames = None,
    params: Params = None,
    shape: Shapes = None,
    output: Annotated[
        Path, option("Output", "An HDF5 file, or .npy.", "--output", "-o", metavar="FILE")
    ] = Path("features.h5"),
    dtype: Annotated[
        str, option("Output", "Store float32 or float16.", metavar="NAME")
    ] = "float32",
    overwrite: run.Overwrite = False,
    strict: Annotated[bool, option("Output", "Exit 1 if any input fails.", "--strict")] = False,
    root: Annotated[
        Path | None, option("Images", "Where a list's relative paths start.", metavar="DIR")
    ] = None,
    preset: run.Preset = None,
    size: run.Size = None,
    resize: run.Resize = None,
    crop: run.Crop = None,
    interpolation: run.Interpolation = None,
    mean: run.Mean = None,
    std: run.Std = None,
    scale: run.Scale = None,
    bgr: run.Bgr = None,
    no_exif: run.NoExif = False,
    pool: Annotated[Text, option(_ROWS, "Reduce each channel.", metavar="avg|max")] = None,
    flip: Annotated[bool, option(_ROWS, "Add the mirrored image's row.", "--flip")] = False,
    l2: Annotated[bool, option(_ROWS, "Scale each row to length 1.", "--l2")] = False,
    flatten: Annotated[bool, option(_ROWS, "Make each row a vector.", "--flatten")] = False,
    gpus: run.Gpus = None,
    devices: run.Devices = None,
    engine: run.Engine = "auto",
    precision: run.Precision = "fp32",
    batch_size: run.BatchSize = None,
    no_winograd: Annotated[
        bool, option("Devices", "Convolve directly: slower, in less memory.", "--no-winograd")
    ] = False,
    gpu_memory_fraction: Annotated[
        float | None, option("Devices", "The share of each GPU's memory to use.", metavar="X")
    ] = None,
    allow_soft_placement: Annotated[
        bool, option("Devices", "Go on without missing devices.", "--allow-soft-placement")
    ] = False,
    log_placement: Annotated[
        bool, option("Devices", "Print where each layer runs.", "--log-placement")
    ] = False,
    ray: Annotated[Text, option("Ray", "HOST:PORT, auto or local.", metavar="ADDRESS")] = None,
    ray_workers: Annotated[int | None, option("Ray", "How many workers.", metavar="N")] = None,
    ray_cpus: Annotated[int | None, option("Ray", "CPUs for each worker.", metavar="N")] = None,
    ray_gpus: Annotated[float, option("Ray", "GPUs for each worker.", metavar="N")] = 0,
) -> None:
    """Compute layers for many inputs, and store one row per input.

    Run the same command again to continue an unfinished output. With no MODEL, it takes the only
    checkpoint in this folder or in ./models.

    Example: mxinspect extract model-0000 models/samples --layer fc7_output -o features.h5
    """
    if ray is None and (ray_workers or ray_cpus or ray_gpus):
        raise UsageError("--ray-workers, --ray-cpus and --ray-gpus need --ray ADDRESS.")
    if model is None:
        model = only_checkpoint()
        log.info("Using the model %s.", model)
    loaded = mxinspect.load(model, params=params)
    options: dict[str, Any] = {"dtype": dtype, "pool": pool}  # the library checks these words
    mxinspect.extract(
        loaded,
        inputs or _default_inputs(loaded),
        layer,
        output,
        root=root,
        overwrite=overwrite,
        strict=strict,
        progress=True,
        ray=ray and mxinspect.Ray(ray, workers=ray_workers, cpus=ray_cpus, gpus=ray_gpus),
        shape=parse_shapes(shape),
        preset=preset,
        preprocess=run.parse_preprocess(
            size, resize, crop, interpolation, mean, std, scale, bgr, no_exif
        ),
        flip=flip,
        l2=l2,
        flatten=flatten,
        gpus=run.parse_gpus(gpus),
        devices=run.parse_devices(devices),
        engine=engine,
        precision=precision,
        batch_size=batch_size,
        winograd=not no_winograd,
        gpu_memory_fraction=gpu_memory_fraction,
        allow_soft_placement=allow_soft_placement,
        log_placement=log_placement,
        **options,
    )


def _default_inputs(model: Model) -> str | Path:
    if _has_piped_input():
        log.info("Reading paths from standard input.")
        return "-"
    symbol = model._checkpoint.symbol_path
    if symbol and (samples := symbol.with_name("samples")).is_dir():
        log.info("Using the inputs in %s.", samples)
        return samples
    raise UsageError("Name the inputs after the model, or pipe in a list of paths.")


def _has_piped_input() -> bool:
    """Scripts and schedulers leave standard input closed, empty or on /dev/null."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (AttributeError, OSError, ValueError):
        return False
    stream: Any = sys.stdin.buffer
    return (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)) and bool(stream.peek(1))
