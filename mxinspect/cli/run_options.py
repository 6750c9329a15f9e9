"""The flags of the commands that run a network. Each group gives keywords for the library."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import mxinspect
from mxinspect.cli.flags import Group, Text, option
from mxinspect.cli.options import Shapes
from mxinspect.cpus import count_usable_cpus
from mxinspect.errors import UsageError

Keywords = dict[str, Any]
_image, _device = partial(option, "Images"), partial(option, "Devices")


def _limit_numpy_threads(context: Context, threads: int | None) -> int | None:
    """Limit NumPy's matrix products too. That is process-wide, so the library leaves it alone."""
    if threads:
        from threadpoolctl import threadpool_limits

        import_module("numpy")  # only a library that is loaded can be limited
        context.with_resource(threadpool_limits(min(threads, count_usable_cpus()), "blas"))
    return threads


Threads = Annotated[
    int | None,
    Option(
        help="Use at most this many CPUs; all by default.",
        metavar="N",
        min=1,
        callback=_limit_numpy_threads,
        rich_help_panel="Devices",
    ),
]
EngineName = Annotated[str, _device("auto, onnxruntime, openvino, torch or mxnet.", metavar="NAME")]
PrecisionName = Annotated[str, _device("fp32, tf32, fp16, bf16 or int8.", metavar="NAME")]
Root = Annotated[Path | None, _image("Where a list's relative paths start.", metavar="DIR")]
Strict = Annotated[bool, option("Output", "Exit 1 if any input fails.", "--strict")]
MaxFailed = Annotated[
    Text, option("Output", "Exit 1 if more inputs fail; 50% by default.", metavar="N|P%")
]
PIECES = "Faces and video"
MinScore = Annotated[
    float | None, option(PIECES, "The lowest score for a face; 0.8 by default.", metavar="X")
]
MaxFaces = Annotated[int | None, option(PIECES, "Only an image's largest faces.", metavar="N")]
DetectSize = Annotated[
    int | None,
    option(PIECES, "The longest side to look for faces at; 1280 by default.", metavar="PX"),
]
DetectorPreset = Annotated[
    Text, option(PIECES, "The detector's range of pixels, as in --preset.", metavar="NAME")
]
FrameStep = Annotated[
    int | None,
    option(PIECES, "A clip takes every Nth frame; by default, as in training.", metavar="N"),
]
_PRESET_HELP = (
    "raw (0-255), 0-1, plus-minus-1, insightface, gluon, gluoncv, old-resnet, old-vgg or mtcnn. "
    "By default the weights decide. The other image options override parts of it."
)
_MEAN_HELP = (
    "Subtracted from 0-255 pixels, in the network's order: R,G,B, or B,G,R if it takes BGR. "
    "Or a mean image's file."
)


def _parse_image_flags(
    shape: Shapes,
    preset: Annotated[Text, _image(_PRESET_HELP, metavar="NAME")] = None,
    size: Annotated[Text, _image("The network's input size, or native.", metavar="H[,W]")] = None,
    resize: Annotated[int | None, _image("The short side before the crop.", metavar="PX")] = None,
    crop: Annotated[Text, _image("center, or none to stretch.", metavar="MODE")] = None,
    interpolation: Annotated[
        Text, _image("nearest, bilinear, bicubic, area or lanczos.", metavar="NAME")
    ] = None,
    mean: Annotated[Text, _image(_MEAN_HELP, metavar="X[,Y,Z]")] = None,
    std: Annotated[
        Text, _image("Divides them next, in the same order and units.", metavar="X[,Y,Z]")
    ] = None,
    scale: Annotated[float | None, _image("Multiplies them last.", "--scale", metavar="X")] = None,
    bgr: Annotated[
        bool | None, _image("The order in which the network takes the channels.", "--bgr/--rgb")
    ] = None,
    no_exif: Annotated[bool, _image("Ignore EXIF rotation in image files.", "--no-exif")] = False,
    fast_decode: Annotated[
        bool, _image("Decode large JPEGs at a smaller size. Rows change a little.", "--fast-decode")
    ] = False,
) -> Keywords:
    sides = size and size.replace("x", ",")
    preprocess = mxinspect.Preprocess(
        size="native" if size == "native" else _parse_numbers("--size", sides, int),
        resize=resize,
        crop=crop,
        interpolation=interpolation,
        mean=_parse_mean(mean),
        std=_parse_numbers("--std", std, float),
        scale=scale,
        bgr=bgr,
        exif=False if no_exif else None,
        fast_decode=fast_decode or None,
    )
    return {"shape": shape, "preset": preset, "preprocess": preprocess}


def _parse_device_flags(
    gpus: Annotated[Text, _device("GPUs as `devices` numbers them, or all.", metavar="0,1")] = None,
    devices: Annotated[Text, _device("Any devices, one worker each.", metavar="cpu,cuda:0")] = None,
    engine: EngineName = "auto",
    precision: PrecisionName = "fp32",
    batch_size: Annotated[int | None, _device("Inputs per pass on a device.", metavar="N")] = None,
    threads: Threads = None,
    no_winograd: Annotated[
        bool, _device("Convolve directly: slower, in less memory.", "--no-winograd")
    ] = False,
    gpu_memory_fraction: Annotated[
        float | None, _device("The share of each GPU's memory to use.", metavar="X")
    ] = None,
    allow_soft_placement: Annotated[
        bool, _device("Go on without missing devices.", "--allow-soft-placement")
    ] = False,
    log_placement: Annotated[
        bool, _device("Print where each layer runs.", "--log-placement")
    ] = False,
) -> Keywords:
    return {
        "gpus": "all" if gpus == "all" else _parse_numbers("--gpus", gpus, int),
        "devices": devices,
        "engine": engine,
        "precision": precision,
        "batch_size": batch_size,
        "threads": threads,
        "winograd": not no_winograd,
        "gpu_memory_fraction": gpu_memory_fraction,
        "allow_soft_placement": allow_soft_placement,
        "log_placement": log_placement,
    }


def _parse_face_and_video_flags(
    faces: Annotated[
        Text, option(PIECES, "A RetinaFace checkpoint: run on each face.", metavar="DETECTOR")
    ] = None,
    max_faces: MaxFaces = None,
    detect_size: DetectSize = None,
    detector_preset: DetectorPreset = None,
    every: Annotated[
        float | None, option(PIECES, "How often a video is sampled.", metavar="SECONDS")
    ] = None,
    frame_step: FrameStep = None,
) -> Keywords:
    return {
        "faces": faces,
        "max_faces": max_faces,
        "detect_size": detect_size,
        "detector_preset": detector_preset,
        "every": every,
        "frame_step": frame_step,
    }


FaceAndVideoFlags = Annotated[Keywords, Group(_parse_face_and_video_flags)]
ImageFlags = Annotated[Keywords, Group(_parse_image_flags)]
DeviceFlags = Annotated[Keywords, Group(_parse_device_flags)]


def drop_defaults(keywords: Keywords) -> Keywords:
    """Return those of the groups' keywords that the user has set."""
    defaults = _parse_image_flags(None) | _parse_device_flags() | _parse_face_and_video_flags()
    return {name: value for name, value in keywords.items() if value != defaults[name]}


def _parse_mean(text: Text) -> Any:
    try:
        return _parse_numbers("--mean", text, float)
    except UsageError:
        if text and Path(text).exists():
            return text
        raise UsageError(
            f"--mean takes numbers separated by commas, or a file that exists, not {text!r}."
        ) from None


def _parse_numbers(flag: str, text: Text, kind: type) -> Any:
    try:
        return None if text is None else tuple(kind(part) for part in text.split(","))
    except ValueError:
        raise UsageError(f"{flag} takes numbers separated by commas, not {text!r}.") from None
