"""Finding this machine's GPUs. It works without a GPU, a driver or torch."""

import ctypes
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from uuid import UUID

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


@dataclass(frozen=True)
class Gpu:
    index: int | None
    """The index that CUDA and `--gpus` use, or None for a card that CUDA hides."""
    name: str
    uuid: str
    total_bytes: int | None
    free_bytes: int | None = None


class NoDriverError(Exception):
    """NVIDIA's driver is absent or does not start."""


def list_cuda_names(count: int) -> list[str]:
    return [f"cuda:{index}" for index in range(count)]


def list_cuda_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA offers, in its order and under CUDA_VISIBLE_DEVICES.

    This takes no memory on any card. Raises NoDriverError.
    """
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        raise NoDriverError("no NVIDIA driver is installed") from None

    def call_driver(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise NoDriverError(f"the NVIDIA driver fails with CUDA error {status}")

    if driver.cuInit(0) == _NO_DEVICE:
        return []
    count, handle, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call_driver("cuInit", 0)
    call_driver("cuDeviceGetCount", ctypes.pointer(count))
    gpus = []
    for index in range(count.value):
        call_driver("cuDeviceGet", ctypes.pointer(handle), index)
        call_driver("cuDeviceGetName", name, len(name), handle)
        call_driver("cuDeviceGetUuid", uuid, handle)
        call_driver("cuDeviceTotalMem_v2", ctypes.pointer(total), handle)
        label = name.value.decode(errors="replace")
        gpus.append(Gpu(index, label, f"GPU-{UUID(bytes=uuid.raw)}", total.value))
    return gpus


def list_installed_gpus() -> list[Gpu]:
    """Return every card that NVML reports, with its free memory. The order is not CUDA's."""
    import pynvml as nvml

    gpus = []
    with suppress(nvml.NVMLError), ExitStack() as stack:  # there may be no driver
        nvml.nvmlInit()
        stack.callback(nvml.nvmlShutdown)
        for index in range(nvml.nvmlDeviceGetCount()):
            with suppress(nvml.NVMLError):  # this process may have no access to a card
                card = nvml.nvmlDeviceGetHandleByIndex(index)
                name, uuid = nvml.nvmlDeviceGetName(card), nvml.nvmlDeviceGetUUID(card)
                try:
                    memory = nvml.nvmlDeviceGetMemoryInfo(card)
                    gpus.append(Gpu(None, name, uuid, memory.total, memory.free))
                except nvml.NVMLError:  # some cards do not report their memory
                    gpus.append(Gpu(None, name, uuid, None))
    return gpus
