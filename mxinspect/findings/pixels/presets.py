"""How each family of models expects its images."""

from dataclasses import dataclass, replace

import numpy as np

from mxinspect.findings.role.family import Family
from mxinspect.media.transform import Transform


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

    def is_similar(self, other: "Preset") -> bool:
        """Return whether two presets map pixels to nearly the same range of values."""
        steps = [np.mean(each.std) / each.scale for each in (self, other)]
        shift = abs(np.mean(self.mean) - np.mean(other.mean))
        return bool(shift < 10 and 0.8 < steps[0] / steps[1] < 1.25)


PRESETS = {
    "raw": Preset(),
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
_GLUON_GREY = Preset(std=(255.0,))
_CIFAR_SIZE = (32, 32)
_SMALLEST_CROPPED = 96


def adapt_preset_to_size(name: str, size: Transform) -> Preset:
    """Return a named preset, without ImageNet's conventions for digits, thumbnails or text."""
    if name == "gluon" and size.channels == 1:
        return _GLUON_GREY
    if name == "gluon" and (size.height, size.width) == _CIFAR_SIZE:
        return CIFAR
    is_photo = size.height == size.width >= _SMALLEST_CROPPED
    return PRESETS[name] if is_photo else replace(PRESETS[name], crops=False)
