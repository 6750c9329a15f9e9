"""Choosing how images are preprocessed, from the best evidence for each setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.errors import ShapeError, UsageError
from mxinspect.findings.pixels.evidence import Basis, infer_preprocessing
from mxinspect.findings.pixels.presets import Preset, adapt_preset_to_size
from mxinspect.findings.role.task import infer_task
from mxinspect.findings.shape.model_inputs import ModelInput, Origin
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.preprocess import Preprocess, as_tuple
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.spelling import has_option, option
from mxinspect.text import format_choices

FIELDS = tuple(each.name for each in fields(Preprocess))
_VALUES, _GEOMETRY = ("mean", "std", "scale"), ("resize", "crop")
_CROPPED_SHARE, _USUAL_SIDE = 0.875, 224


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Preprocess):
    """A `Preprocess` with every field set, and the source of each field.

    If the range is unknown, `mean`, `std` and `scale` are None and there are `candidates`.
    """

    origins: Mapping[str, str] = field(default_factory=dict)
    summary: str = ""
    """What is applied and why, in words."""
    candidates: tuple[str, ...] = ()
    """The flags that select each possible range, the most likely first."""


@dataclass(frozen=True)
class PreprocessingChoice:
    """The chosen image transform, with the source of each setting and the messages to show."""

    transform: Transform
    origins: dict[str, str]
    reasons: list[str]
    warnings: list[str]
    candidates: tuple[Preset, ...] = ()
    """The possible ranges if the range is unknown. The transform's values must not be used then."""
    guessed_flags: tuple[str, ...] = ()
    """The flags that override the settings which were guessed."""

    @property
    def is_guess(self) -> bool:
        guessed = {Basis.FAMILY, Basis.DEFAULT, Origin.GUESSED, Origin.SOLVED}
        return bool(self.candidates) or not guessed.isdisjoint(
            self.origins[name] for name in ("size", *_VALUES)
        )

    def to_preprocessing(self) -> Preprocessing:
        chosen = vars(self.transform.as_preprocess())
        chosen |= dict.fromkeys(_VALUES if self.candidates else ())
        flags = tuple(preset.format_flags() for preset in self.candidates)
        return Preprocessing(**chosen, origins=self.origins, summary=str(self), candidates=flags)

    def require_range(self) -> None:
        """Raise an error that lists the candidates, if the range of the pixels is unknown."""
        if self.candidates:
            lines = (f"\n  {x.format_options()}  ({x})" for x in self.candidates)
            raise UsageError(
                "The checkpoint does not show which range of pixel values it takes, and a wrong "
                f"range gives wrong results. {self.reasons[0]} Pass the options that match the "
                f"model's training code. The most likely come first:{''.join(lines)}"
            )

    def with_stored_settings(self, earlier: Mapping[str, Any]) -> "PreprocessingChoice":
        """Return this choice with an existing output's settings in place of the inferred ones."""
        kept = {name: x for name, x in earlier.items() if self.origins[name] != Basis.FLAGS}
        settings, size = replace(self.transform.as_preprocess(), **kept), self.transform
        sides = settings.size if isinstance(settings.size, tuple) else (size.height, size.width)
        size = Transform(height=sides[0], width=sides[1], channels=size.channels)
        stored = _build_transform(Preset(), settings, size)
        reasons = ["These are the settings that the existing output was started with."]
        if self.candidates and kept.keys() >= set(_VALUES):
            origins = self.origins | dict.fromkeys(_VALUES, Basis.DEFAULT)
            warning = "The output's pixel range was a guess."
            if has_option("--preset"):
                warning += f" {self._describe_candidates()}"
                warning += _advise_overwriting("with one of them")
            return PreprocessingChoice(stored, origins, reasons, [warning])
        if self.candidates or stored == self.transform:
            return self
        warning = (
            "The existing output keeps its preprocessing, but a new output would get different "
            f"preprocessing: {self}"
            f"{_advise_overwriting('with it')}"
        )
        return PreprocessingChoice(stored, self.origins, reasons, [warning])

    def log_summary(self) -> None:
        """Log the chosen preprocessing, as a warning if it is a guess."""
        options = [option(flag) for flag in self.guessed_flags if has_option(flag)]
        advice = f" Use {format_choices(options)} to override this." if options else ""
        (log.warning if self.is_guess else log.info)("Images: %s%s", self, advice)
        for warning in self.warnings:
            log.warning("%s", warning)

    def __str__(self) -> str:
        if not self.candidates:
            return " ".join([f"{self.transform}.", *self.reasons])
        why, *others = self.reasons
        steps = self.transform.describe(values="range unknown")
        return " ".join([f"{steps}.", why, self._describe_candidates(), *others])

    def _describe_candidates(self) -> str:
        options = "; ".join(preset.format_options() for preset in self.candidates)
        return f"These are the candidates, the most likely first: {options}."


def _advise_overwriting(how: str) -> str:
    if not has_option("--overwrite"):
        return ""
    return f" To recompute all rows {how}, add {option('--overwrite', True)}."


def choose_preprocessing(
    checkpoint: Checkpoint,
    image: ModelInput,
    preset: str | None = None,
    flags: Preprocess | None = None,
) -> PreprocessingChoice:
    """Choose the preprocessing of an image input.

    In order of priority, the sources are: flags, an export's record, the weights, the graph and the
    model's family. If none of them shows the range, the choice has candidates.
    """
    flags = flags or Preprocess()
    size = find_input_size(image, flags)
    evidence = infer_preprocessing(checkpoint, image, size)
    given = {name for name in FIELDS if getattr(flags, name) is not None}
    origins: dict[str, str] = dict.fromkeys(FIELDS, Basis.DEFAULT)
    origins |= dict.fromkeys(_VALUES, evidence.values) | dict.fromkeys(_GEOMETRY, evidence.geometry)
    origins |= {"bgr": evidence.order, "size": image.origin}
    is_resized = evidence.better_side and image.origin is Origin.GUESSED and flags.size is None
    if evidence.better_side and is_resized:
        size = replace(size, height=evidence.better_side, width=evidence.better_side)

    base, reasons = evidence.preset, [evidence.reason]
    if preset:
        base, reasons = adapt_preset_to_size(preset, size), [f"This is the preset {preset}."]
        given |= {*_VALUES, *_GEOMETRY, "bgr"}
    elif given.intersection(_VALUES):
        # Mixing a flag with the rest of an inferred convention would give one that nobody intended.
        is_per_channel = any(isinstance(x, tuple | MeanImage) for x in (flags.mean, flags.std))
        if is_per_channel:
            origins["bgr"] = Basis.FLAGS
        order = evidence.family_preset.bgr if is_per_channel else base.bgr
        base, reasons = (
            replace(evidence.family_preset.with_channel_order(order), crops=base.crops),
            [],
        )
        given.update(_VALUES)
    if given.intersection(_GEOMETRY) or flags.is_native:
        given.update(_GEOMETRY)
    origins |= dict.fromkeys(given, Basis.FLAGS)
    if origins["size"] == Origin.GIVEN:
        origins["size"] = Basis.FLAGS

    transform = _build_transform(base, flags, size)
    is_range_guessed = origins["mean"] in (Basis.FAMILY, Basis.DEFAULT)
    guessed_flags = ["--preset", "--mean", "--std"] if is_range_guessed else []
    if transform.channels == 3 and origins["bgr"] == Basis.DEFAULT:
        reasons.append("The channel order is a guess: the model may take BGR.")
        guessed_flags.append("--bgr")
    if size_reason := _describe_size(origins["size"], bool(is_resized)):
        reasons.append(size_reason)
        guessed_flags.append("--size")

    warnings = []
    sets_values = given.intersection([*_VALUES, "bgr"])
    if sets_values and (contradiction := evidence.find_transform_warning(transform)):
        warnings.append(contradiction)
    preset_crops = transform.resize and flags.crop is None and flags.resize is None
    if preset and preset_crops and infer_task(View(checkpoint)).task.needs_whole_image:
        warnings.append(_describe_unwanted_crop(preset))
    candidates = () if given.intersection(_VALUES) else evidence.candidates
    if flags.bgr is not None:
        candidates = tuple(preset.with_channel_order(transform.bgr) for preset in candidates)
    return PreprocessingChoice(
        transform, origins, reasons, warnings, candidates, tuple(guessed_flags)
    )


def _describe_unwanted_crop(preset: str) -> str:
    warning = f"The preset {preset} crops the centre of each image, so its edges are left out."
    if not has_option("--crop"):
        return warning
    return f"{warning} To use the whole image, add {option('--crop', 'none')}."


def _describe_size(origin: str, is_resized: bool) -> str:
    """Return a sentence on an image size that was inferred or guessed, or "" for any other."""
    if is_resized:
        return "The size is a guess: it fits the weights better than the usual 224×224."
    if origin == Origin.GUESSED:
        return "The size is a guess."
    if origin == Origin.SOLVED:
        return "The size was inferred from the model, but similar sizes may also fit."
    return ""


def find_input_size(image: ModelInput, overrides: Preprocess) -> Transform:
    """Return a Transform that holds only the size and channel count that the network takes."""
    if not image.shape and overrides.size is None:
        raise ShapeError(
            f"The image size of {image.name} is unknown. Pass its shape, such as "
            f"{option('--shape', (1, 3, 224, 224))}."
        )
    found = image.sizes
    channels = found.get("C", 3)
    if image.shape and (not image.layout or channels not in (1, 3, 4)):
        advice = f", or give {option('--shape')} as batch, channels, height and width"
        other = advice if has_option("--shape") else ""
        raise ShapeError(
            f"{image.name} has the shape {image.shape}, which is not that of grey or RGB images. "
            f"Pass float arrays of that shape{other}."
        )
    usual = found.get("H", _USUAL_SIDE), found.get("W", _USUAL_SIDE)
    sides = usual if overrides.is_native else as_tuple(overrides.size or usual)
    return Transform(height=sides[0], width=sides[-1], channels=channels)


def _build_transform(preset: Preset, overrides: Preprocess, size: Transform) -> Transform:
    """Combine a preset, the user's overrides and the input size into one Transform."""
    preset = preset if overrides.bgr is None else preset.with_channel_order(overrides.bgr)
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
            name = option(f"--{key}")
            raise UsageError(f"The model takes {taken}, so {name} must be one number{others}.")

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
