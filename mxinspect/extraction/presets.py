"""Choosing the preprocessing from what the model implies and what the user says."""

import math
from dataclasses import asdict, dataclass, replace

from mxinspect.data.preprocessing import Preprocess, Preprocessing, as_tuple
from mxinspect.errors import ShapeError, UsageError
from mxinspect.findings.family import Family, find_family
from mxinspect.findings.inputs import Input, Origin
from mxinspect.findings.normalisation import find_normalisation, normalising_steps
from mxinspect.model import Model
from mxinspect.notices import log


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A family's conventions, in the units of `Preprocess`."""

    crops: bool = False
    """Whether it is evaluated the ImageNet way, on the centre of a slightly larger image."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0
    bgr: bool = False


PRESETS = {
    "raw": Preset(),
    "insightface": Preset(),
    "gluon": Preset(crops=True, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)),
    "gluoncv": Preset(crops=True),
    "old-resnet": Preset(crops=True),
    "old-vgg": Preset(crops=True, mean=(123.68, 116.779, 103.939)),
    "mtcnn": Preset(mean=(127.5,), scale=0.0078125, bgr=True),
}

_FAMILY_PRESETS = {
    Family.INSIGHTFACE: "insightface",
    Family.GLUON: "gluon",
    Family.GLUONCV_EXPORT: "gluoncv",
    Family.OLD_RESNET: "old-resnet",
    Family.OLD_VGG: "old-vgg",
    Family.MTCNN: "mtcnn",
}
# Gluon is used for more than ImageNet: GluonCV's CIFAR statistics, and a bare ToTensor.
_GLUON_CIFAR = Preset(mean=(125.307, 122.961, 113.8575), std=(51.5865, 50.847, 51.255))
_GLUON_GREY = Preset(std=(255.0,))
_CIFAR_SIZE = (32, 32)
_CROPPED_SHARE = 0.875
_SMALLEST_CROPPED = 96


def choose_preprocessing(
    model: Model, image: Input, preset: str | None, overrides: Preprocess
) -> Preprocessing:
    """Also says, in one line, what it chose and what it guessed."""
    if preset is not None and preset not in PRESETS:
        raise UsageError(f"There is no preset {preset}. Choose from {', '.join(PRESETS)}.")
    size = _input_size(image, overrides)
    name = preset or _default_preset(model, size)
    steps = _settle(_fitted(name, size), overrides, size)

    guesses = []
    if preset is None:
        guesses.append("the preset (--preset overrides it)")
    if overrides.size is None and image.origin in (Origin.GUESSED, Origin.SOLVED):
        guesses.append("the size (--size overrides it)")
    line = f"Preprocessing {name}: {steps}."
    if guesses:
        log.warning("%s Guessed %s.", line, " and ".join(guesses))
    else:
        log.info("%s", line)
    if steps.normalises and _takes_raw_pixels(model):
        log.warning(
            "The graph itself computes %s, so images are normalised twice. "
            "--preset raw, without --mean, --std or --scale, leaves it to the graph.",
            find_normalisation(model),
        )
    return steps


def _input_size(image: Input, overrides: Preprocess) -> Preprocessing:
    """The size and channels that the network takes, and no more."""
    if not image.shape and overrides.size is None:
        raise ShapeError(f"The image size of {image.name} is unknown. Pass --shape 1,3,224,224.")
    found = dict(zip(image.layout or "", image.shape or (), strict=False))
    channels = found.get("C", 3)
    if image.shape and (not image.layout or channels not in (1, 3)):
        raise ShapeError(
            f"{image.name} has the shape {image.shape}, which is not that of grey or RGB images. "
            "Pass float arrays of that shape, or an image shape such as --shape 1,1,28,28."
        )
    sides = as_tuple(overrides.size or (found["H"], found["W"]))
    return Preprocessing(height=sides[0], width=sides[-1], channels=channels)


def _takes_raw_pixels(model: Model) -> bool:
    """Gluon's ResNet v2 starts with a BatchNorm, and yet is trained on normalised images."""
    steps = normalising_steps(model._checkpoint)
    if find_family(model) is Family.GLUON:
        return any("BatchNorm" not in node.op for node in steps)
    return bool(steps)


def _default_preset(model: Model, size: Preprocessing) -> str:
    name = _FAMILY_PRESETS.get(find_family(model), "raw")
    preset = _fitted(name, size)
    normalises_twice = _takes_raw_pixels(model) and (any(preset.mean) or preset.std != (1,))
    return "raw" if normalises_twice or len(preset.mean) > size.channels else name


def _fitted(name: str, size: Preprocessing) -> Preset:
    """ImageNet's habits are not those of digits, thumbnails or strips of text."""
    if name == "gluon" and size.channels == 1:
        return _GLUON_GREY
    if name == "gluon" and (size.height, size.width) == _CIFAR_SIZE:
        return _GLUON_CIFAR
    is_photo = size.height == size.width >= _SMALLEST_CROPPED
    return PRESETS[name] if is_photo else replace(PRESETS[name], crops=False)


def _settle(preset: Preset, overrides: Preprocess, size: Preprocessing) -> Preprocessing:
    if overrides.bgr not in (None, preset.bgr):  # each statistic stays with its colour
        preset = replace(preset, mean=preset.mean[::-1], std=preset.std[::-1])
    given = {key: value for key, value in asdict(overrides).items() if value is not None}
    values = asdict(size) | asdict(preset) | given

    statistics = {key: tuple(map(float, as_tuple(values[key]))) for key in ("mean", "std")}
    for key, numbers in statistics.items():
        if len(numbers) > size.channels:
            raise UsageError(f"The model takes grey images, so --{key} must be one number.")

    resize = overrides.resize
    if resize is None and (overrides.crop == "center" or (preset.crops and not overrides.crop)):
        short = min(size.height, size.width)
        resize = math.ceil(short / _CROPPED_SHARE) if preset.crops else short
    return replace(
        size,
        resize=resize,
        interpolation=values["interpolation"],
        mean=statistics["mean"],
        std=statistics["std"],
        scale=float(values["scale"]),
        bgr=bool(values["bgr"]) and size.channels == 3,
        exif=bool(values["exif"]),
    )
