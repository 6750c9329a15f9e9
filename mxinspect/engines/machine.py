"""What `mxinspect devices` reports."""

import os
from dataclasses import dataclass, replace

from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.base import Availability
from mxinspect.engines.devices import Gpu, list_installed_gpus
from mxinspect.engines.placement import ENGINES, list_visible_gpus


@dataclass(frozen=True)
class Machine:
    """The CPUs, GPUs and engines that `devices` finds."""

    cpus: dict[str, int | None]
    """The number of CPUs that are "usable" by this process, and the "total"."""
    gpus: list[Gpu]
    """The GPUs that `gpus=` can select, followed by the cards that CUDA hides."""
    driver_problem: str | None
    cuda_visible_devices: str | None
    engines: dict[str, Availability]


def devices() -> Machine:
    """Return this machine's CPUs and GPUs, and which engines can use them."""
    visible, driver_problem = list_visible_gpus()
    cards = {card.uuid: card for card in list_installed_gpus()}
    # A MIG slice has the UUID of its card, but only a part of that card's memory.
    measured = [
        replace(gpu, free_bytes=card.free_bytes)
        if (card := cards.get(gpu.uuid)) and "MIG" not in gpu.name
        else gpu
        for gpu in visible
    ]
    offered = {gpu.uuid for gpu in visible}
    return Machine(
        {"usable": count_usable_cpus(), "total": os.cpu_count()},
        measured + [card for card in cards.values() if card.uuid not in offered],
        driver_problem,
        os.environ.get("CUDA_VISIBLE_DEVICES"),
        {name: engine.availability() for name, engine in ENGINES.items()},
    )
