"""How each family of models expects its images."""

from dataclasses import dataclass, replace

import numpy as np

from mxinspect.findings.role.family import Family
from mxinspect.media.preprocess import as_tuple
from mxinspect.media.transform import Transform
from mxinspect.spelling import format_flag, get_command_flags


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A family's preprocessing conventions, in the units of `Preprocess`."""

    crops: bool = False
    """Whether to resize slightly larger and crop the centre, as ImageNet evaluation does."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0
    bgr: bool = False

    def with_channel_order(self, bgr: bool) -> "Preset":
        """Return this preset for BGR or RGB input, with each mean and std following its colour."""
        step = 1 if bgr == self.bgr else -1
        return replace(self, mean=self.mean[::step], std=self.std[::step], bgr=bgr)

    def __str__(self) -> str:
        steps = Transform(
            height=1, width=1, channels=3, mean=self.mean, std=self.std, scale=self.scale
        )
        return ("BGR, " if self.bgr else "") + steps.describe_values()

    def format_flags(self) -> str:
        """Return the flags that select these values and this order of the channels."""
        name, overrides = self._split_into_options()
        flags = [format_flag("--preset", name)]
        flags += [format_flag(f"--{key}", numbers) for key, numbers in overrides.items()]
        return " ".join([*flags, "--bgr"] if self.bgr else flags)

    def format_options(self) -> str:
        """Return `format_flags()` on the command line, and the same as arguments in Python."""
        if get_command_flags() is not None:
            return self.format_flags()
        name, overrides = self._split_into_options()
        fields = [
            f"{key}={numbers[0]}" if len(numbers) == 1 else f"{key}=({', '.join(numbers)})"
            for key, numbers in overrides.items()
        ]
        fields += ["bgr=True"] if self.bgr else []
        preprocess = f", preprocess=Preprocess({', '.join(fields)})" if fields else ""
        return f"preset={name!r}{preprocess}"

    def _split_into_options(self) -> tuple[str, dict[str, list[str]]]:
        """Return the name of a preset, and the numbers that must override it to give this one."""
        plain = replace(self, crops=False, bgr=False)
        if name := next((name for name, preset in PRESETS.items() if preset == plain), None):
            return name, {}
        return "raw", {
            key: [f"{number:.9g}" for number in numbers]
            for key, neutral in {"mean": 0, "std": 1, "scale": 1}.items()
            if set(numbers := as_tuple(getattr(self, key))) != {neutral}
        }

    def is_similar(self, other: "Preset", levels: float = 10) -> bool:
        """Return whether two presets scale pixels alike, and shift them alike within `levels`."""
        steps = [np.mean(each.std) / each.scale for each in (self, other)]
        shift = abs(np.mean(self.mean) - np.mean(other.mean))
        return bool(shift < levels and 0.8 < steps[0] / steps[1] < 1.25)


PRESETS = {
    "raw": Preset(),
    "0-1": Preset(std=(255.0,)),
    "plus-minus-1": Preset(mean=(127.5,), std=(127.5,)),
    "insightface": Preset(),
    "gluon": Preset(crops=True, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)),
    "gluoncv": Preset(crops=True),
    "old-resnet": Preset(crops=True),
    "old-vgg": Preset(crops=True, mean=(123.68, 116.779, 103.939)),
    "mtcnn": Preset(mean=(127.5,), scale=0.0078125, bgr=True),
}

FAMILY_PRESETS = {
    Family.INSIGHTFACE: "insightface",
    Family.GLUON: "gluon",
    Family.GLUONCV_EXPORT: "gluoncv",
    Family.OLD_RESNET: "old-resnet",
    Family.OLD_VGG: "old-vgg",
    Family.MTCNN: "mtcnn",
}
# Gluon is used for more than ImageNet: GluonCV's CIFAR statistics, and a bare ToTensor.
CIFAR = Preset(mean=(125.307, 122.961, 113.8575), std=(51.5865, 50.847, 51.255))
_MNIST, _GREY_IMAGENET = Preset(mean=(33.3,), std=(78.6,)), Preset(mean=(114.5,), std=(57.6,))
_CIFAR_SIZE = (32, 32)
_SMALLEST_CROPPED = 96


def adapt_preset_to_size(name: str, size: Transform) -> Preset:
    """Return a named preset, without ImageNet's conventions for digits, thumbnails or text."""
    if name == "gluon" and size.channels == 1:
        return PRESETS["0-1"]
    if name == "gluon" and (size.height, size.width) == _CIFAR_SIZE:
        return CIFAR
    is_photo = size.height == size.width >= _SMALLEST_CROPPED
    return PRESETS[name] if is_photo else replace(PRESETS[name], crops=False)


def get_standardisation(channels: int, side: int) -> Preset:
    """Return the constants of the best-known training set with images of this kind."""
    if channels == 3:
        return CIFAR if side == 32 else replace(PRESETS["gluon"], crops=False)
    return _MNIST if side == 28 else _GREY_IMAGENET


def list_common_presets(channels: int, side: int) -> dict[Preset, float]:
    """Return the five usual conventions, each with rough odds that a model follows it."""
    standard = get_standardisation(channels, side)
    centred = Preset(mean=PRESETS["old-vgg"].mean if channels == 3 else standard.mean)
    return {PRESETS["0-1"]: 3, Preset(): 2, PRESETS["plus-minus-1"]: 1.5, standard: 1, centred: 1}
