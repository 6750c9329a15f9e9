"""What this machine offers to compute on. None of it needs a GPU, a driver or torch."""

import ctypes
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


@dataclass(frozen=True)
class Gpu:
    index: int | None
    """As CUDA and `--gpus` count it; None for a card that CUDA does not offer."""
    name: str
    uuid: str
    total_bytes: int | None
    free_bytes: int | None = None


class NoDriver(Exception):
    """NVIDIA's driver is absent or does not start."""


def cpu_budget() -> int:
    """The CPUs that this process may use, which can be fewer than the machine has."""
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([allowed, *_cpu_quotas()])


def cuda_names(count: int) -> list[str]:
    return [f"cuda:{index}" for index in range(count)]


def cuda_gpus() -> list[Gpu]:
    """The driver's own list, so it has CUDA's order and honours CUDA_VISIBLE_DEVICES.

    This takes no memory on any card. Raises NoDriver.
    """
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        raise NoDriver("no NVIDIA driver is installed") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise NoDriver(f"the NVIDIA driver fails with CUDA error {status}")

    if driver.cuInit(0) == _NO_DEVICE:
        return []
    count, handle, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.pointer(count))
    gpus = []
    for index in range(count.value):
        call("cuDeviceGet", ctypes.pointer(handle), index)
        call("cuDeviceGetName", name, len(name), handle)
        call("cuDeviceGetUuid", uuid, handle)
        call("cuDeviceTotalMem_v2", ctypes.pointer(total), handle)
        label = name.value.decode(errors="replace")
        gpus.append(Gpu(index, label, f"GPU-{UUID(bytes=uuid.raw)}", total.value))
    return gpus


def installed_gpus() -> list[Gpu]:
    """Every card that nvidia-smi shows, with its free memory. Its order is not CUDA's."""
    query = "--query-gpu=uuid,memory.total,memory.free,name", "--format=csv,noheader,nounits"
    try:
        listing = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.split(", ", 3) for line in listing.stdout.splitlines() if line.count(", ") >= 3]
    return [Gpu(None, name, uuid, _bytes(total), _bytes(free)) for uuid, total, free, name in rows]


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) << 20 if mebibytes.isdecimal() else None  # else "[N/A]"


def _cpu_quotas() -> Iterator[int]:
    """The limits of this process's control groups and of their parents, in whole CPUs."""
    try:
        memberships = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                text = " ".join((_CGROUPS / controllers / level / f).read_text() for f in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
