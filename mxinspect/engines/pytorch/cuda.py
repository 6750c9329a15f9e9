"""The torch engine's CUDA code: issuing threads, streams, pinned memory and the memory cap."""

import os
import re
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mxinspect.engines.pytorch.tensors import to_torch_dtype
from mxinspect.types import Array, Arrays, Shape

Tensors = dict[str, Tensor]
Forward = Callable[[Tensors], Tensors]
_Result = TypeVar("_Result")

cuda: Any = torch.cuda

_NO_MEMORY = re.compile("out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")
# cuDNN reports these when no algorithm has room for its workspace, and when none suits the card.
NO_ALGORITHM = re.compile("unable to find an engine|Unable to find a valid cuDNN algorithm")


def may_be_out_of_memory(error: Exception) -> bool:
    return any(words.search(str(error)) for words in (_NO_MEMORY, NO_ALGORITHM))


class _Card:
    """What all the engines on one GPU share. Its lists belong to its issuing thread.

    One thread queues all of the card's work, because cuDNN keeps its tuned algorithms per thread.
    The streams are shared because torch caches memory and a cuBLAS workspace for each stream.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._issuer = ThreadPoolExecutor(1, f"mxinspect-{device}")
        self._streams: list[Any] = []
        self._fractions: list[float] = []  # the host program's, and then the open engines'

    def issue(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` on the issuing thread, with this card as the current device."""
        return self._issuer.submit(self._call, work).result()

    def get_streams(self, count: int) -> list[Any]:
        self._streams += [cuda.Stream(self._device) for _ in range(count - len(self._streams))]
        return self._streams[:count]

    def add_cap(self, fraction: float) -> None:
        # Before torch 2.6 the host program's fraction cannot be read.
        read = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)
        self._fractions = [*(self._fractions or [read(self._device)]), fraction]
        cuda.set_per_process_memory_fraction(min(self._fractions), self._device)
        cuda.empty_cache()  # blocks that are already cached escape the cap

    def remove_cap(self, fraction: float) -> None:
        host, *ours = self._fractions
        ours.remove(fraction)
        self._fractions = [host, *ours] if ours else []
        cuda.set_per_process_memory_fraction(min([host, *ours]), self._device)

    def _call(self, work: Callable[[], _Result]) -> _Result:
        with cuda.device(self._device), torch.inference_mode():
            try:
                return work()
            except RuntimeError as error:
                if may_be_out_of_memory(error):
                    # The traceback holds the failed pass's tensors, and the next pass starts now.
                    traceback.clear_frames(error.__traceback__)
                    cuda.empty_cache()  # cuDNN and cuBLAS also allocate outside torch's cache
                raise


_cards: dict[tuple[int, torch.device], _Card] = {}  # by process, as a fork loses threads


class _PinnedBuffers:
    def __init__(self) -> None:
        self._buffers: Tensors = {}

    def get_buffer(self, name: str, shape: Shape, dtype: torch.dtype) -> Tensor:
        """Return a pinned host tensor, reusing the memory of the last one of this name."""
        size = torch.Size(shape).numel()
        last = self._buffers.get(name)
        if last is None or len(last) < size or last.dtype != dtype:
            self._buffers[name] = _allocate_pinned(size, dtype)
        return self._buffers[name][:size].view(shape)


def _allocate_pinned(size: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)


@dataclass
class _Lane:
    """The stream and buffers of one pass at a time.

    A pass allocates, uses and frees its device memory on this one stream, and waits for an event of
    its own. So it is safe for other work to share the stream.
    """

    stream: Any
    inbound: _PinnedBuffers = field(default_factory=_PinnedBuffers)
    outbound: _PinnedBuffers = field(default_factory=_PinnedBuffers)


class CudaRunner:
    """Runs one network's forward passes on a GPU. While one lane computes, another copies."""

    def __init__(self, device: torch.device, lanes: int) -> None:
        self._device = device
        self._card = card = _cards.setdefault((os.getpid(), device), _Card(device))
        self._fraction: float | None = None
        self._weights: Tensors = {}
        self._lanes = [_Lane(stream) for stream in card.issue(lambda: card.get_streams(lanes))]
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        for lane in self._lanes:
            self._free.put(lane)

    def load(self, weights: Mapping[str, Tensor], memory_fraction: float | None) -> None:
        """Cap the card's memory until `close`, and copy the weights to it."""

        def upload() -> None:
            if memory_fraction is not None:
                self._fraction = float(memory_fraction)
                self._card.add_cap(self._fraction)
            self._weights = {name: x.to(self._device) for name, x in weights.items()}
            cuda.synchronize()  # the lanes' streams do not wait for the one that copies

        self._card.issue(upload)

    def run(self, forward: Forward, inputs: Mapping[str, Array]) -> Arrays:
        """Call `forward` with the weights and the inputs on the GPU, and return new arrays.

        Only the calling thread reads `inputs`. NumPy copies, as torch would start threads for it.
        """
        lane = self._free.get()
        try:
            with cuda.device(self._device):  # or else pinning would take memory on the first card
                pinned = {}
                for name, x in inputs.items():
                    pinned[name] = lane.inbound.get_buffer(name, x.shape, to_torch_dtype(x.dtype))
                    np.copyto(pinned[name].numpy(), x)
                outputs, arrived = self._card.issue(lambda: self._queue_pass(lane, forward, pinned))
                arrived.synchronize()
            return {name: x.numpy().copy() for name, x in outputs.items()}
        finally:
            self._free.put(lane)

    def close(self) -> None:
        for release in (self._remove_cap, self._free_memory):
            # After some errors every call to the device fails, which must not hide the first.
            with suppress(RuntimeError):
                self._card.issue(release)

    def _queue_pass(self, lane: _Lane, forward: Forward, pinned: Tensors) -> tuple[Tensors, Any]:
        """Queue a pass. Return its host outputs, and an event that fires when they are filled."""
        with cuda.stream(lane.stream):
            inputs = {name: x.to(self._device, non_blocking=True) for name, x in pinned.items()}
            copies = {
                name: lane.outbound.get_buffer(name, x.shape, x.dtype).copy_(x, non_blocking=True)
                for name, x in forward(self._weights | inputs).items()
            }
            arrived = cuda.Event(blocking=True)  # the waiting thread sleeps rather than spins
            arrived.record(lane.stream)
        return copies, arrived

    def _remove_cap(self) -> None:
        fraction, self._fraction = self._fraction, None
        if fraction is not None:
            self._card.remove_cap(fraction)

    def _free_memory(self) -> None:
        cuda.synchronize()  # a pass that failed or was interrupted may still be reading the weights
        self._weights = {}
        for lane in self._lanes:
            lane.inbound, lane.outbound = _PinnedBuffers(), _PinnedBuffers()
        cuda.empty_cache()
