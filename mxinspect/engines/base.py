"""`Engine`, the base class of all engines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from importlib.util import find_spec
from typing import ClassVar

from mxinspect.engines.gpu_batch import choose_gpu_batch_size
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, DeviceMemoryError, install_hint
from mxinspect.graph.node import Entry, Node
from mxinspect.spelling import has_option, option
from mxinspect.types import Array, Arrays

_CPU_BATCH = 16
_CPU_CACHE_VALUES, _MAX_CPU_BATCH = 2_500_000, 128


@dataclass(frozen=True)
class Availability:
    """The devices that an engine can use on this machine."""

    devices: tuple[str, ...]
    limit: str | None = None
    """Why the engine cannot use some GPUs, or any device at all, and what to install."""


LONG_JOB = 10**9
"""The rows to prepare an engine for, so that it computes as it does in any long run."""


class Goal(Enum):
    """What an engine is set up for when it is opened."""

    LATENCY = auto()
    """Spread each pass over all the CPUs, so that it finishes soon."""
    THROUGHPUT = auto()
    """Run many passes at once with one CPU each, so that no thread waits for another."""
    REFERENCE = auto()
    """Run the Program exactly as it was lowered, to check the optimised one against."""


class Engine(ABC):
    """One copy of a Network's weights on one device, ready to run forward passes.

    To add an engine, set `name`, implement `find_devices`, `load` and `run`, and add the class to
    `ENGINES` in placement.py. Import the runtime inside these methods, because every command that
    chooses an engine imports its module.
    """

    name: ClassVar[str]
    """The value of `--engine`. It also names the runtime's module and the extra with it."""
    precisions: ClassVar[tuple[str, ...]] = ("fp32",)
    uses_gpus: ClassVar[bool] = True
    runs_programs: ClassVar[bool] = True
    """False if the engine runs MXNet's graph directly, and so needs no Program."""
    is_specialist: ClassVar[bool] = False
    """True if the engine supports only some Programs, which it runs faster."""
    survives_fork: ClassVar[bool] = False
    """Whether a forked child can open this engine after its parent has used it."""

    lanes = 1
    """How many threads may be inside `run` at once."""

    def __init__(
        self,
        network: Network,
        precision: Precision,
        device: str,
        resources: Resources,
        goal: Goal = Goal.LATENCY,
    ) -> None:
        """Load the network. `resources.cpus` is this engine's own share of the CPUs."""
        self.network, self.precision = network, precision
        self.device, self.resources, self.goal = device, resources, goal
        self.layer_precisions: dict[str, str] = {}
        """Each layer's precision, if they are mixed. A missing layer has that of its input."""
        self.load()

    def load(self) -> None:
        """Optimise `self.network.program` for this runtime, and put it on `self.device`."""

    def prepare_for(self, rows: int) -> None:
        """Prepare for this many more rows, optimising further if the job is now large enough.

        Rounding may differ afterwards. Until the next call, equal inputs give equal results.
        """

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.name) is not None

    @classmethod
    def availability(cls) -> Availability:
        """Return the devices that this engine can use here, or how to install it."""
        if not cls.is_installed():
            return Availability((), f"it is not installed; {install_hint(cls.name)}")
        return cls.find_devices()

    @classmethod
    @abstractmethod
    def find_devices(cls) -> Availability:
        """Return the devices that the runtime can use. It is known to be installed."""

    @classmethod
    def supports_operator(cls, node: Node) -> bool:
        """Return whether this engine supports a node's operator, whatever its attributes."""
        return node.operator is None or node.operator.is_lowered

    @classmethod
    def is_preferred(cls, network: Network, precision: str) -> bool:
        """Return whether `--engine auto` may choose this engine for a network."""
        return True

    @property
    def batch_size(self) -> int:
        """The size of a full batch: the caller's choice, or else one that suits the device."""
        if self.resources.batch_size or self.device == "cpu":
            return self.resources.batch_size or _CPU_BATCH
        return choose_gpu_batch_size(self.network, self.resources, self.lanes)

    def choose_cpu_batch_size(self, minimum: int = 1) -> int:
        """Return a batch size whose layers fit in the CPU's cache, at most the caller's own."""
        network = self.network
        sizes = (
            math.prod(network.shapes.get(Entry(node), ())) for node in network.input_dependent_nodes
        )
        fitting = _CPU_CACHE_VALUES * network.rows // max([1, *sizes])
        limit = min(self.resources.batch_size or _MAX_CPU_BATCH, _MAX_CPU_BATCH)
        return min(limit, max(minimum, fitting))

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        """Run one forward pass, and return new arrays that belong to the caller.

        The inputs have their feeds' dtypes and shapes, at any batch size unless the Network has
        `fixed_rows`. Raises DeviceMemoryError if a smaller batch might fit.
        """

    def interrupt(self) -> None:
        """Stop the running passes early, if possible. Only `close` may be called afterwards."""

    def close(self) -> None:
        """Release the device."""


def make_cpu_memory_error() -> DeviceMemoryError:
    """Return the error for a CPU engine that could not allocate memory."""
    advice = f" Try a smaller {option('--shape')}." if has_option("--shape") else ""
    return DeviceMemoryError(f"The CPU ran out of memory.{advice}")


def make_runtime_error(runtime: str, cause: str) -> DeviceError:
    """Return the error for any other failure of a runtime, such as "ONNX Runtime"."""
    advice = f" Try another {option('--engine')}." if has_option("--engine") else ""
    return DeviceError(f"{runtime} failed: {cause[:400].rstrip('.')}.{advice}")
