"""`Port`: the interface through which `verify` runs a user's conversion of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from mxinspect.types import Array, Arrays


class PortValues(NamedTuple):
    outputs: Arrays
    inner: Arrays
    """Every value that the port computed, in order, under a name that its author will recognise."""


class Port(ABC):
    name: str
    """The port's name in messages."""
    output_names: Sequence[str] = ()
    """The names of the port's outputs, if it has any. They may be the model's layer names."""

    def get_batch_size(self, axis: int) -> int | None:
        """Return the size of this axis of the port's first input, or None if it is dynamic."""
        return None

    @abstractmethod
    def run(self, tensors: Arrays, pixels: Array | None) -> PortValues:
        """Run one pass on the model's inputs.

        `tensors` are what the model's graph is fed. For images, `pixels` are the same before they
        were normalised, as bytes with the channels last.
        """
