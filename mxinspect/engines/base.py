"""The contract that every engine keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from mxinspect.engines.network import Network
from mxinspect.types import Array, Arrays


@dataclass(frozen=True)
class EngineOptions:
    precision: str = "fp32"
    cpus: int = 1
    """This engine's share of the CPU budget."""
    batch_size: int | None = None
    """The size of a full batch, where the caller knows it."""
    winograd: bool = True
    memory_fraction: float | None = None


class Engine(ABC):
    """One copy of a Network's weights on one device."""

    precisions: ClassVar[tuple[str, ...]] = ("fp32",)

    lanes = 1
    """How many threads may be inside `run` at once."""

    def __init__(self, network: Network, device: str, options: EngineOptions) -> None:
        self.network = network
        self.device = device
        self.options = options

    @property
    def batch_size(self) -> int:
        """The size of a full batch: the caller's choice, or else one that suits the device."""
        return self.options.batch_size or (16 if self.device == "cpu" else 64)

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        """One forward pass. The results belong to the caller.

        The inputs have their feeds' dtypes and shapes, at any batch size unless the Network has
        `fixed_rows`. Raises DeviceMemoryError where a smaller batch might fit.
        """

    def interrupt(self) -> None:
        """Make the passes under way give up soon, if the engine can. It is then only closed."""

    def close(self) -> None:
        """Release the device."""
