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
        help="Use at most this many CPU cores. By default, all are used.",
        metavar="N",
        min=1,
        callback=_limit_numpy_threads,
        rich_help_panel="Devices",
    ),
]
EngineName = Annotated[
    str, _device("The runtime: auto, onnxruntime, openvino, torch or mxnet.", metavar="NAME")
]
PrecisionName = Annotated[
    str, _device("The precision to compute in: fp32, tf32, fp16, bf16 or int8.", metavar="NAME")
]
Root = Annotated[
    Path | None, _image("The folder that the relative paths in a list start from.", metavar="DIR")
]
Strict = Annotated[bool, option("Output", "Exit with status 1 if any input fails.", "--strict")]
MaxFailed = Annotated[
    Text,
    option(
        "Output",
        "Exit with status 1 if more inputs than this fail. The default is 50%.",
        metavar="N|P%",
    ),
]
PIECES = "Faces and video"
MinScore = Annotated[
    float | None,
    option(PIECES, "The lowest detection score to accept. The default is 0.8.", metavar="X"),
]
MaxFaces = Annotated[
    int | None, option(PIECES, "Keep only the N largest faces in each image.", metavar="N")
]
DetectSize = Annotated[
    int | None,
    option(
        PIECES,
        "Shrink images to this long side to detect faces. The default is 1280.",
        metavar="PX",
    ),
]
DetectorPreset = Annotated[
    Text, option(PIECES, "The preprocessing of the face detector, as in --preset.", metavar="NAME")
]
FrameStep = Annotated[
    int | None,
    option(
        PIECES,
        "For video models, put every Nth frame in a clip. The default matches training.",
        metavar="N",
    ),
]
_PRESET_HELP = (
    "The preprocessing: raw (0-255), 0-1, plus-minus-1, insightface, gluon, gluoncv, old-resnet, "
    "old-vgg or mtcnn. By default it is inferred. The other image options override parts of it."
)
_MEAN_HELP = (
    "Subtract this from the 0-255 pixel values. Give R,G,B (B,G,R for a BGR network), one number, "
    "or the file of a mean image."
)


def _parse_image_flags(
    shape: Shapes,
    preset: Annotated[Text, _image(_PRESET_HELP, metavar="NAME")] = None,
    size: Annotated[
        Text,
        _image(
            "The input size of the network, or native to keep each image's size.", metavar="H[,W]"
        ),
    ] = None,
    resize: Annotated[
        int | None, _image("Resize the short side to this before cropping.", metavar="PX")
    ] = None,
    crop: Annotated[
        Text, _image("center to crop the centre, or none to stretch the image.", metavar="MODE")
    ] = None,
    interpolation: Annotated[
        Text, _image("How to resize: nearest, bilinear, bicubic, area or lanczos.", metavar="NAME")
    ] = None,
    mean: Annotated[Text, _image(_MEAN_HELP, metavar="X[,Y,Z]")] = None,
    std: Annotated[
        Text,
        _image("Then divide by this. It has the order and units of --mean.", metavar="X[,Y,Z]"),
    ] = None,
    scale: Annotated[
        float | None, _image("Finally, multiply by this.", "--scale", metavar="X")
    ] = None,
    bgr: Annotated[
        bool | None, _image("The channel order that the network expects.", "--bgr/--rgb")
    ] = None,
    no_exif: Annotated[bool, _image("Ignore EXIF rotation in image files.", "--no-exif")] = False,
    fast_decode: Annotated[
        bool,
        _image(
            "Decode large JPEGs at a reduced size. It is faster, but changes the results a little.",
            "--fast-decode",
        ),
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
    gpus: Annotated[
        Text, _device("The GPUs to use, as numbered by `mxinspect devices`, or all.", metavar="0,1")
    ] = None,
    devices: Annotated[
        Text, _device("The devices to use, which can mix the CPU and GPUs.", metavar="cpu,cuda:0")
    ] = None,
    engine: EngineName = "auto",
    precision: PrecisionName = "fp32",
    batch_size: Annotated[
        int | None, _device("The number of inputs in one pass on each device.", metavar="N")
    ] = None,
    threads: Threads = None,
    no_winograd: Annotated[
        bool,
        _device(
            "Turn off Winograd convolutions on the CPU, to save memory at some cost in speed.",
            "--no-winograd",
        ),
    ] = False,
    gpu_memory_fraction: Annotated[
        float | None, _device("The fraction of each GPU's memory that may be used.", metavar="X")
    ] = None,
    allow_soft_placement: Annotated[
        bool,
        _device("If a device is missing, use the others or the CPU.", "--allow-soft-placement"),
    ] = False,
    log_placement: Annotated[
        bool, _device("Print the device that runs each layer.", "--log-placement")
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
        Text,
        option(
            PIECES,
            "Find faces with this RetinaFace checkpoint, and run the model on each face.",
            metavar="DETECTOR",
        ),
    ] = None,
    max_faces: MaxFaces = None,
    detect_size: DetectSize = None,
    detector_preset: DetectorPreset = None,
    every: Annotated[
        float | None,
        option(
            PIECES, "Take a frame or a clip from each video at this interval.", metavar="SECONDS"
        ),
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
    """Return the keywords whose values differ from the defaults of their flags."""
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
