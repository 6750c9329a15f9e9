"""Choosing the memory layout in which a device convolves."""

import torch

# The first major compute capability whose tensor cores take each precision.
_TENSOR_CORES_SINCE = {"fp16": 7, "bf16": 8, "tf32": 8}


def choose_layout(device: torch.device, precision: str) -> torch.memory_format:
    """Return channels-last for tensor cores and CPUs, whose kernels work in it, or else NCHW."""
    if device.type == "cuda" and not torch.version.hip and precision in _TENSOR_CORES_SINCE:
        card = torch.cuda.get_device_properties(device)
        # The GTX 16 series has Turing's compute capability, but not its tensor cores.
        is_faster = card.major >= _TENSOR_CORES_SINCE[precision] and "GTX" not in card.name
    else:
        is_faster = device.type == "cpu"
    return torch.channels_last if is_faster else torch.contiguous_format
