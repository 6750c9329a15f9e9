"""Choosing how images are fed, from the best evidence that there is for each part of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import ShapeError, UsageError
from mxinspect.findings.pixels.evidence import Basis, infer_preprocessing
from mxinspect.findings.pixels.presets import Preset, fitted_preset
from mxinspect.findings.shape.model_inputs import ModelInput, Origin
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.preprocess import Preprocess, as_tuple
from mxinspect.media.transform import Transform
from mxinspect.notices import log

FIELDS = tuple(each.name for each in fields(Preprocess))
_VALUES, _GEOMETRY = ("mean", "std", "scale"), ("resize", "crop")
_CROPPED_SHARE, _USUAL_SIDE = 0.875, 224


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Preprocess):
    """A whole `Preprocess`, and how each field is known."""

    origins: Mapping[str, str] = field(default_factory=dict)
    summary: str = ""
    """What is applied and why, in words."""


@dataclass(frozen=True)
class Choice:
    transform: Transform
    origins: dict[str, str]
    reasons: list[str]
    warnings: list[str]

    @property
    def is_guess(self) -> bool:
        guessed = {Basis.FAMILY, Basis.DEFAULT, Origin.GUESSED, Origin.SOLVED}
        return not guessed.isdisjoint(self.origins[name] for name in ("size", *_VALUES))

    def explained(self) -> Preprocessing:
        chosen = vars(self.transform.as_preprocess())
        return Preprocessing(**chosen, origins=self.origins, summary=str(self))

    def continuing(self, earlier: Mapping[str, Any]) -> "Choice":
        """With what an output began with in place of what is inferred today."""
        kept = {name: x for name, x in earlier.items() if self.origins[name] != Basis.FLAGS}
        fields = replace(self.transform.as_preprocess(), **kept)
        height, width = (
            fields.size
            if isinstance(fields.size, tuple)
            else (self.transform.height, self.transform.width)
        )
        size = Transform(height=height, width=width, channels=self.transform.channels)
        if (begun := _settle(Preset(), fields, size)) == self.transform:
            return self
        warning = f"The evidence now says otherwise: {self} --overwrite computes all rows so."
        return Choice(begun, self.origins, ["The output began that way."], [warning])

    def announce(self) -> None:
        (log.warning if self.is_guess else log.info)("Images: %s", self)
        for warning in self.warnings:
            log.warning("%s", warning)

    def __str__(self) -> str:
        return " ".join([f"{self.transform}.", *self.reasons])


def choose_preprocessing(
    checkpoint: Checkpoint,
    image: ModelInput,
    preset: str | None = None,
    flags: Preprocess | None = None,
) -> Choice:
    """In order of weight: flags, an export's record, the weights, the graph, the family."""
    flags = flags or Preprocess()
    size = input_size(image, flags)
    evidence = infer_preprocessing(checkpoint, image, size)
    given = {name for name in FIELDS if getattr(flags, name) is not None}
    origins: dict[str, str] = dict.fromkeys(FIELDS, Basis.DEFAULT)
    origins |= dict.fromkeys(_VALUES, evidence.values) | dict.fromkeys(_GEOMETRY, evidence.geometry)
    origins |= {"bgr": evidence.order, "size": image.origin}

    base, reasons = evidence.preset, [evidence.reason]
    if preset:
        base, reasons = fitted_preset(preset, size), [f"That is the preset {preset}."]
        given |= {*_VALUES, *_GEOMETRY, "bgr"}
    elif given.intersection(_VALUES):
        # One flag beside half of an inferred convention would make a third that nobody meant.
        is_per_channel = any(isinstance(x, tuple | MeanImage) for x in (flags.mean, flags.std))
        if is_per_channel:
            origins["bgr"] = Basis.FLAGS
        order = evidence.customary.bgr if is_per_channel else base.bgr
        base, reasons = replace(evidence.customary.in_order(order), crops=base.crops), []
        given.update(_VALUES)
    if given.intersection(_GEOMETRY) or flags.is_native:
        given.update(_GEOMETRY)
    origins |= dict.fromkeys(given, Basis.FLAGS)
    if origins["size"] == Origin.GIVEN:
        origins["size"] = Basis.FLAGS

    transform = _settle(base, flags, size)
    if transform.channels == 3 and origins["bgr"] == Basis.DEFAULT:
        reasons.append("Nothing shows whether it takes RGB or BGR (--bgr).")
    if origins["size"] in (Origin.GUESSED, Origin.SOLVED):
        how = (
            "is a guess"
            if origins["size"] == Origin.GUESSED
            else "fits the model, as near ones may"
        )
        reasons.append(f"The size {how} (--size).")
    objection = evidence.objection_to(transform) if given.intersection([*_VALUES, "bgr"]) else None
    return Choice(transform, origins, reasons, [objection] if objection else [])


def input_size(image: ModelInput, overrides: Preprocess) -> Transform:
    """The size and channels that the network takes, and no more."""
    if not image.shape and overrides.size is None:
        raise ShapeError(f"The image size of {image.name} is unknown. Pass --shape 1,3,224,224.")
    found = image.sizes
    channels = found.get("C", 3)
    if image.shape and (not image.layout or channels not in (1, 3, 4)):
        raise ShapeError(
            f"{image.name} has the shape {image.shape}, which is not that of grey or RGB images. "
            "Pass float arrays of that shape, or an image shape such as --shape 1,1,28,28."
        )
    usual = found.get("H", _USUAL_SIDE), found.get("W", _USUAL_SIDE)
    sides = usual if overrides.is_native else as_tuple(overrides.size or usual)
    return Transform(height=sides[0], width=sides[-1], channels=channels)


def _settle(preset: Preset, overrides: Preprocess, size: Transform) -> Transform:
    preset = preset if overrides.bgr is None else preset.in_order(overrides.bgr)
    given = {key: value for key, value in vars(overrides).items() if value is not None}
    values = vars(size) | vars(preset) | given
    mean_image = overrides.mean if isinstance(overrides.mean, MeanImage) else None
    if mean_image:
        values["mean"] = 0

    statistics = {key: tuple(map(float, as_tuple(values[key]))) for key in ("mean", "std")}
    for key, numbers in statistics.items():
        if len(numbers) not in (1, size.channels):
            taken = "grey images" if size.channels == 1 else f"{size.channels} channels"
            others = f" or {size.channels}" if size.channels > 1 else ""
            raise UsageError(f"The model takes {taken}, so --{key} must be one number{others}.")

    resize = overrides.resize
    crops = overrides.crop == "center" or (preset.crops and not overrides.crop)
    if resize is None and crops and not overrides.is_native:
        short = min(size.height, size.width)
        resize = math.ceil(short / _CROPPED_SHARE) if preset.crops else short
    return replace(
        size,
        resize=resize,
        native=overrides.is_native,
        interpolation=values["interpolation"],
        mean=statistics["mean"],
        mean_image=mean_image,
        std=statistics["std"],
        scale=float(values["scale"]),
        bgr=bool(values["bgr"]) and size.channels > 1,
        exif=bool(values["exif"]),
        fast_decode=bool(values["fast_decode"]),
    )
