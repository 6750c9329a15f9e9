"""The options of the commands that run a network."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from mxinspect.errors import UsageError

if TYPE_CHECKING:
    from mxinspect.data.preprocessing import Preprocess


def option(panel: str, help_text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help_text, metavar=metavar, rich_help_panel=panel)


Text = str | None

Preset = Annotated[
    Text,
    option(
        "Images",
        "raw, insightface, gluon, gluoncv, old-resnet, old-vgg or mtcnn. By default the graph "
        "decides. The options below override parts of it.",
        metavar="NAME",
    ),
]
Size = Annotated[Text, option("Images", "The network's input size.", metavar="H[,W]")]
Resize = Annotated[int | None, option("Images", "The short side before the crop.", metavar="PX")]
Crop = Annotated[Text, option("Images", "center, or none to stretch.", metavar="MODE")]
Interpolation = Annotated[
    Text, option("Images", "nearest, bilinear, bicubic, area or lanczos.", metavar="NAME")
]
Mean = Annotated[Text, option("Images", "Subtracted from 0-255 pixels.", metavar="R,G,B")]
Std = Annotated[Text, option("Images", "Divides them next, in the same units.", metavar="R,G,B")]
Scale = Annotated[float | None, option("Images", "Multiplies them last.", "--scale", metavar="X")]
Bgr = Annotated[bool | None, option("Images", "The order of the channels.", "--bgr/--rgb")]
NoExif = Annotated[bool, option("Images", "Ignore EXIF rotation in image files.", "--no-exif")]

Engine = Annotated[str, option("Devices", "auto, onnxruntime, torch or mxnet.", metavar="NAME")]
Precision = Annotated[str, option("Devices", "fp32, tf32, fp16, bf16 or int8.", metavar="NAME")]
Gpus = Annotated[Text, option("Devices", "GPUs as `devices` numbers them, or all.", metavar="0,1")]
Devices = Annotated[Text, option("Devices", "Any devices, one worker each.", metavar="cpu,cuda:0")]
BatchSize = Annotated[int | None, option("Devices", "Inputs per pass on a device.", metavar="N")]

Overwrite = Annotated[bool, option("Output", "Replace an existing output.", "--overwrite")]


def parse_preprocess(
    size: Text,
    resize: int | None,
    crop: Text,
    interpolation: Text,
    mean: Text,
    std: Text,
    scale: float | None,
    bgr: bool | None,
    no_exif: bool,
) -> Preprocess:
    from mxinspect.data.preprocessing import Preprocess

    sides = _numbers("--size", size and size.replace("x", ","), int)
    return Preprocess(
        size=sides[0] if sides and len(sides) == 1 else sides,
        resize=resize,
        crop=crop,
        interpolation=interpolation,
        mean=_numbers("--mean", mean, float),
        std=_numbers("--std", std, float),
        scale=scale,
        bgr=bgr,
        exif=False if no_exif else None,
    )


def parse_gpus(text: Text) -> tuple[int, ...] | Literal["all"] | None:
    return "all" if text == "all" else _numbers("--gpus", text, int)


def parse_devices(text: Text) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _numbers(flag: str, text: Text, kind: type) -> Any:
    try:
        return None if text is None else tuple(kind(part) for part in text.split(","))
    except ValueError:
        raise UsageError(f"{flag} takes numbers separated by commas, not {text!r}.") from None
