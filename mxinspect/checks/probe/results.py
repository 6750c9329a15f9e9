"""The result of `probe`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerStatistics:
    """One layer's values over all the inputs. `min` to `std` describe those that are finite."""

    name: str
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    not_finite: int
    """How many values were NaN or infinite."""
    channels: int | None
    dead_channels: int | None
    """How many channels had the same value at every position, for every input."""
    batchnorm_misfit: float | None
    """For a BatchNorm: how far its input is from the stored statistics. 0 is a perfect fit."""
    seconds: float | None
    """The time for one input on one CPU core, with no layers fused."""


@dataclass(frozen=True)
class Probe:
    """The result of `probe`: a verdict on the model, and statistics of each layer."""

    verdict: list[str]
    """The findings in plain words."""
    first_not_finite: str | None
    first_constant: str | None
    """The first layer that is the same for every input, although the layers it reads vary."""
    batchnorm_misfit: float | None
    """The geometric mean over all the BatchNorm layers."""
    better_flags: str | None
    """The flags of a preprocessing that fits the BatchNorm statistics far better."""
    inputs: int
    failed: int
    seconds: float
    """The sum over all the layers that were computed, whether they are listed or not."""
    layers: list[LayerStatistics]
