from dataclasses import dataclass, field
from subprocess import CompletedProcess
from uuid import UUID

import pytest

from mxinspect.engines import devices
from mxinspect.engines.base import Availability
from mxinspect.engines.placement import ENGINES


@dataclass
class Machine:
    """Stands in for NVIDIA's driver library and for nvidia-smi."""

    cards: list = field(default_factory=lambda: ["Small", "Medium", "Large"])
    """In nvidia-smi's order. Card i has i + 1 GiB, half of it free."""
    visible: list = field(default_factory=lambda: [2, 0])
    """The cards that CUDA offers, in its order."""
    status: int = 0

    def cuInit(self, flags):
        return self.status or (0 if self.visible else 100)

    def cuDeviceGetCount(self, count):
        count[0] = len(self.visible)

    def cuDeviceGet(self, handle, index):
        handle[0] = self.visible[index]

    def cuDeviceGetName(self, name, size, handle):
        name.value = self.cards[handle.value].encode()

    def cuDeviceGetUuid(self, uuid, handle):
        uuid.raw = UUID(int=handle.value).bytes

    def cuDeviceTotalMem_v2(self, total, handle):
        total[0] = (handle.value + 1) << 30

    def nvidia_smi(self, command, **_):
        lines = [
            f"GPU-{UUID(int=i)}, {(i + 1) * 1024}, {(i + 1) * 512}, {name}\n"
            for i, name in enumerate(self.cards)
        ]
        return CompletedProcess(command, 0, "".join(lines))


@pytest.fixture
def offer(monkeypatch):
    """`offer(engine, *devices, limit=...)` decides what an engine says that it can use."""

    def set_support(engine, *names, limit=None):
        monkeypatch.setattr(ENGINES[engine], "availability", lambda: Availability(names, limit))

    return set_support


@pytest.fixture
def machine(monkeypatch, offer):
    """Three cards, of which CUDA offers two, and no engine that can use them."""
    fake, load = Machine(), devices.ctypes.CDLL
    monkeypatch.setattr(
        devices.ctypes,
        "CDLL",
        lambda name, *rest, **named: (
            fake if name == devices._DRIVER else load(name, *rest, **named)
        ),
    )
    monkeypatch.setattr(devices.subprocess, "run", fake.nvidia_smi)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    offer("torch", "cpu", limit="it is built without CUDA")
    offer("mxnet", limit="it is not installed")
    return fake
