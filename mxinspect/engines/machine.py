"""What `mxinspect devices` reports."""

import os
from dataclasses import dataclass, replace

from mxinspect.engines.base import Availability
from mxinspect.engines.devices import Gpu, cpu_budget, list_installed_gpus
from mxinspect.engines.placement import ENGINES, visible_gpus


@dataclass(frozen=True)
class Machine:
    """What `devices` finds."""

    cpus: dict[str, int | None]
    """How many are "usable" by this process, and their "total"."""
    gpus: list[Gpu]
    """Those that `gpus=` counts, and then the cards that CUDA hides."""
    driver_problem: str | None
    cuda_visible_devices: str | None
    engines: dict[str, Availability]


def devices() -> Machine:
    """The CPUs and GPUs here, and which engines can use them."""
    visible, trouble = visible_gpus()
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
        {"usable": cpu_budget(), "total": os.cpu_count()},
        measured + [card for card in cards.values() if card.uuid not in offered],
        trouble,
        os.environ.get("CUDA_VISIBLE_DEVICES"),
        {name: engine.availability() for name, engine in ENGINES.items()},
    )
