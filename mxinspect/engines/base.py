"""The contract that every engine keeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from mxinspect.engines.network import Network
from mxinspect.types import Array, Arrays

_CPU_BATCH, _LARGEST_GPU_BATCH = 16, 256
# Inputs and results together. This gives 128 images of 224 px, and fewer for a large layer,
# many batches of which wait in the host's memory.
_GPU_BATCH_VALUES = 20_000_000


@dataclass(frozen=True)
class EngineOptions:
    precision: str = "fp32"
    cpus: int = 1
    """This engine's share of the CPU budget."""
    batch_size: int | None = None
    """The size of a full batch, where the caller knows it."""
    winograd: bool = True
    memory_fraction: float | None = None
    many_inputs: bool = False
    """Whether throughput matters rather than the time that a single pass takes."""
    optimised: bool = True
    """False runs the Program exactly as lowered, as a reference for the optimised one."""
    ranges: Mapping[str, Sequence[float]] | None = None
    """For int8: the lowest and highest value seen in each tensor."""


class Engine(ABC):
    """One copy of a Network's weights on one device."""

    precisions: ClassVar[tuple[str, ...]] = ("fp32",)

    lanes = 1
    """How many threads may be inside `run` at once."""

    def __init__(self, network: Network, device: str, options: EngineOptions) -> None:
        self.network = network
        self.device = device
        self.options = options
        self.layer_precisions: dict[str, str] = {}
        """By node name, where precisions are mixed. A layer that is absent follows its input."""

    @property
    def batch_size(self) -> int:
        """The size of a full batch: the caller's choice, or else one that suits the device."""
        if self.options.batch_size or self.device == "cpu":
            return self.options.batch_size or _CPU_BATCH
        network = self.network
        shapes = [feed.shape for feed in network.feeds.values()]
        shapes += [network.shapes.get(entry, ()) for entry in network.graph.heads]
        values = max(1, sum(abs(math.prod(shape)) for shape in shapes))
        fitting = max(1, _GPU_BATCH_VALUES * network.rows // values)
        return min(_LARGEST_GPU_BATCH, 1 << (fitting.bit_length() - 1))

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
