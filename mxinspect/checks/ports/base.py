"""`Port`: somebody's translation of a model, as far as `verify` needs to know it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from mxinspect.types import Array, Arrays


class PortValues(NamedTuple):
    outputs: Arrays
    inner: Arrays
    """Every value that the port computed, in that order, by a name that its author will know."""


class Port(ABC):
    name: str
    """What messages call it."""
    output_names: Sequence[str] = ()
    """The names that it gives its outputs, if it has any. They may be the model's."""

    def get_batch_size(self, axis: int) -> int | None:
        """Return the size that it fixes for this axis of its first input, if any."""
        return None

    @abstractmethod
    def run(self, tensors: Arrays, pixels: Array | None) -> PortValues:
        """Run one pass on the model's inputs.

        `tensors` are what the model's graph is fed. For images, `pixels` are the same before they
        were normalised, as bytes with the channels last.
        """
