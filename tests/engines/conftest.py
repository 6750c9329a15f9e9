from dataclasses import dataclass, field
from uuid import UUID

import pynvml
import pytest

from mxinspect.engines import devices
from mxinspect.engines.base import Availability
from mxinspect.engines.placement import ENGINES


@dataclass
class Machine:
    """Stands in for NVIDIA's libraries: the CUDA driver, and NVML beneath pynvml."""

    cards: list = field(default_factory=lambda: ["Small", "Medium", "Large"])
    """In NVML's order. Card i has i + 1 GiB, half of it free."""
    visible: list = field(default_factory=lambda: [2, 0])
    """The cards that CUDA offers, in its order."""
    status: int = 0
    nvml_errors: dict = field(default_factory=dict)
    """The error code for a card, by the kind of query and the card's index."""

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

    def nvmlInitWithFlags(self, flags):
        return 0

    def nvmlShutdown(self):
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.cards)
        return 0

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        handle._obj.index = index.value
        return self.nvml_errors.get(("handle", index.value), 0)

    def nvmlDeviceGetName(self, handle, name, size):
        name.value = self.cards[handle.index].encode()
        return 0

    def nvmlDeviceGetUUID(self, handle, uuid, size):
        uuid.value = f"GPU-{UUID(int=handle.index)}".encode()
        return 0

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        memory._obj.total, memory._obj.free = (handle.index + 1) << 30, (handle.index + 1) << 29
        return self.nvml_errors.get(("memory", handle.index), 0)


@pytest.fixture
def functions(torch, monkeypatch):
    """`functions(op, hook)` calls `hook(*tensors)` before each use of an operator."""
    from mxinspect.engines.pytorch.operators import FUNCTIONS

    def watch(op, hook):
        original = FUNCTIONS[op]

        def watched(*inputs, **attrs):
            hook(*inputs)
            return original(*inputs, **attrs)

        monkeypatch.setitem(FUNCTIONS, op, watched)

    return watch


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
    monkeypatch.setattr(pynvml, "nvmlLib", fake)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", lambda name: getattr(fake, name))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    offer("torch", "cpu", limit="it is built without CUDA")
    offer("mxnet", limit="it is not installed")
    return fake
