"""The contract that every engine keeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from importlib.util import find_spec
from typing import ClassVar

from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import install_hint
from mxinspect.graph.node import Entry, Node
from mxinspect.program.program import Program
from mxinspect.types import Array, Arrays

Pass = Callable[[Program], Program]

_CPU_BATCH, _LARGEST_GPU_BATCH = 16, 256
# Inputs and results together. This gives 128 images of 224 px, and fewer for a large layer,
# many batches of which wait in the host's memory.
_GPU_BATCH_VALUES = 20_000_000
_CACHED_VALUES, _MOST_CACHED_ROWS = 2_500_000, 128


@dataclass(frozen=True)
class Availability:
    """The devices that an engine can use on this machine."""

    devices: tuple[str, ...]
    limit: str | None = None
    """Why it can use no GPU, or nothing at all, and what to install."""


class Goal(Enum):
    """What an engine is set up for when it is opened."""

    LATENCY = auto()
    """Finish each pass soon, by spreading it over all the CPUs."""
    THROUGHPUT = auto()
    """Finish many passes soon, by giving each pass one CPU, so that no thread waits."""
    REFERENCE = auto()
    """Run the Program exactly as it was lowered, to check the optimised one against."""


class Engine(ABC):
    """One copy of a Network's weights on one device.

    The class declares what it can do, and so its module imports no runtime at the top.
    """

    name: ClassVar[str]
    """Also that of the module that it needs, and of the extra that installs it."""
    precisions: ClassVar[tuple[str, ...]] = ("fp32",)
    uses_gpus: ClassVar[bool] = True
    runs_programs: ClassVar[bool] = True
    """False if it takes MXNet's graph as it is, and so needs no lowering."""
    is_specialist: ClassVar[bool] = False
    """True if it takes only some Programs, to run them faster."""
    survives_fork: ClassVar[bool] = False
    """Whether a forked child can open it anew after its parent has used it."""

    lanes = 1
    """How many threads may be inside `run` at once."""
    prefers_full_batches = False
    """Whether a batch that is nearly full is quicker with filler rows than as it is."""

    def __init__(
        self,
        network: Network,
        precision: Precision,
        device: str,
        resources: Resources,
        goal: Goal = Goal.LATENCY,
    ) -> None:
        """`resources.cpus` is this engine's own share of the CPUs."""
        self.network, self.precision = network, precision
        self.device, self.resources, self.goal = device, resources, goal
        self.layer_precisions: dict[str, str] = {}
        """By node name, where precisions are mixed. A layer that is absent follows its input."""
        self.load()

    def load(self) -> None:
        """Prepare the network and put its weights on the device."""

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.name) is not None

    @classmethod
    def availability(cls) -> Availability:
        if not cls.is_installed():
            return Availability((), f"it is not installed; {install_hint(cls.name)}")
        return cls.find_devices()

    @classmethod
    @abstractmethod
    def find_devices(cls) -> Availability:
        """Called only if it is installed."""

    @classmethod
    def computes(cls, node: Node) -> bool:
        """Judged by the operator alone."""
        return node.operator is None or node.operator.is_lowered

    @classmethod
    def is_preferred(cls, network: Network, precision: str) -> bool:
        """False leaves a run to the other engines, unless this one is asked for by name."""
        return True

    def passes(self) -> Sequence[Pass]:
        """The rewrites that make a Program fast here."""
        return ()

    def program(self) -> Program:
        program = self.network.program
        for rewrite in self.passes():
            program = rewrite(program)
        return program

    @property
    def batch_size(self) -> int:
        """The size of a full batch: the caller's choice, or else one that suits the device."""
        if self.resources.batch_size or self.device == "cpu":
            return self.resources.batch_size or _CPU_BATCH
        network = self.network
        shapes = [feed.shape for feed in network.feeds.values()]
        shapes += [network.shapes.get(entry, ()) for entry in network.graph.heads]
        values = max(1, sum(abs(math.prod(shape)) for shape in shapes))
        fitting = max(1, _GPU_BATCH_VALUES * network.rows // values)
        return min(_LARGEST_GPU_BATCH, 1 << (fitting.bit_length() - 1))

    def cached_rows(self, fewest: int = 1) -> int:
        """A batch whose layers stay in a CPU's cache. The caller's choice is only a limit."""
        network = self.network
        sizes = (math.prod(network.shapes.get(Entry(node), ())) for node in network.fed)
        fitting = _CACHED_VALUES * network.rows // max(1, *sizes, 1)
        return min(
            self.resources.batch_size or _MOST_CACHED_ROWS, _MOST_CACHED_ROWS, max(fewest, fitting)
        )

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
