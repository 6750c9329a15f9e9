"""Stand-in GPUs that compute nothing, for measuring the rest of the pipeline.

`python -m benchmarks.stand_in` is the mxinspect command, with these as the only devices.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mxinspect.engines import placement
from mxinspect.engines.base import Availability, Engine
from mxinspect.engines.devices import Gpu, list_cuda_names
from mxinspect.running.remote import processes
from mxinspect.running.remote.worker import Worker
from mxinspect.types import Array, Arrays

CARDS, WIDTH = 8, 512


class StandIn(Engine):
    """Each row is its image's first bytes."""

    name, lanes = "stand-in", 2

    @classmethod
    def availability(cls) -> Availability:
        return cls.find_devices()

    @classmethod
    def find_devices(cls) -> Availability:
        return Availability(("cpu", *list_cuda_names(CARDS)))

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        (pixels,) = inputs.values()
        (name,), (head,) = self.network.names, self.network.graph.heads
        width = self.network.shapes[head][1]
        return {name: pixels.reshape(len(pixels), -1)[:, :width].astype(np.float32)}


def cards() -> list[Gpu]:
    return [Gpu(index, "Stand-in", "", 0) for index in range(CARDS)]


def start_worker(engine: type[Engine], *arguments: Any) -> Worker:
    """Make a Worker in a process that has not heard of the stand-in engine."""
    placement.ENGINES[StandIn.name] = engine
    return Worker(*arguments)


def install(engine: type[Engine] = StandIn) -> None:
    placement.ENGINES[StandIn.name], placement.list_cuda_gpus = engine, cards
    processes.Worker = partial(start_worker, engine)


if __name__ == "__main__":
    from mxinspect.cli.main import main

    placement.ENGINES.clear()
    install()
    main()
