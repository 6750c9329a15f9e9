"""All that is particular to CUDA: streams, pinned memory, graphs and the memory cap."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mxinspect.notices import log

Tensors = dict[str, Tensor]
Forward = Callable[[Tensors], Tensors]
_Result = TypeVar("_Result")

cuda: Any = torch.cuda

# One thread queues the work of every GPU, and callers only wait for theirs. So no capture overlaps
# another call that could spoil it, and cuDNN, which tunes once per thread, tunes once.
_ISSUER = ThreadPoolExecutor(1, "mxinspect-cuda")

# For each capped device, the host program's fraction and then those of the open runners.
_fractions: dict[torch.device, list[float]] = {}


_NO_MEMORY = re.compile("out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")
# cuDNN says these when no algorithm has room for its workspace, but also when none suits the card.
NO_ALGORITHM = re.compile("unable to find an engine|Unable to find a valid cuDNN algorithm")


def may_be_out_of_memory(error: Exception) -> bool:
    return any(words.search(str(error)) for words in (_NO_MEMORY, NO_ALGORITHM))


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: Tensors
    outputs: Tensors


class _Staging:
    """Pinned memory that one lane keeps.

    Freeing it records an event on the lane's stream, so only the lane's holder may: the stream
    could otherwise be capturing.
    """

    def __init__(self) -> None:
        self._buffers: Tensors = {}

    def like(self, name: str, x: Tensor) -> Tensor:
        if name not in self._buffers or len(self._buffers[name]) < x.numel():
            self._buffers[name] = _pinned(x.numel(), x.dtype)
        return self._buffers[name][: x.numel()].view(x.shape)


def _pinned(size: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)


@dataclass
class _Lane:
    stream: Any
    inbound: _Staging = field(default_factory=_Staging)
    outbound: _Staging = field(default_factory=_Staging)
    is_warm: bool = False
    recording: _Recording | None = None


class CudaRunner:
    """Passes on one device. While one lane computes, another copies."""

    def __init__(self, device: torch.device, lanes: int, memory_fraction: float | None) -> None:
        self._device, self._fraction = device, memory_fraction
        self._may_record = self._may_hold_graphs = True
        self._lanes = self.issue(lambda: [_Lane(cuda.Stream(device)) for _ in range(lanes)])
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        for lane in self._lanes:
            self._free.put(lane)
        self.issue(self._cap_memory)

    def issue(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` on the issuing thread, with this device as the current one."""

        def on_device() -> _Result:
            with cuda.device(self._device), torch.inference_mode():
                return work()

        return _ISSUER.submit(on_device).result()

    def upload(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """Copies that every lane may read."""
        copies = self.issue(lambda: {name: x.to(self._device) for name, x in tensors.items()})
        self.issue(cuda.synchronize)
        return copies

    def run(self, forward: Forward, inputs: Tensors, repeats: bool) -> Tensors:
        """From host tensors to host tensors.

        `repeats` promises the same work on the same shapes as every other pass that says so.
        """
        if self._may_hold_graphs:
            try:
                return self._run(forward, inputs, repeats)
            except RuntimeError as error:
                if not may_be_out_of_memory(error):
                    raise
            # Only here is the error gone, and with it the tensors of the pass that failed.
            self.issue(self._drop_graphs)
        return self._run(forward, inputs, repeats)

    def close(self) -> None:
        for release in (self._uncap_memory, self._drop_graphs):
            # After some errors every call to the device fails, which must not hide the first.
            with suppress(RuntimeError):
                self.issue(release)

    def _run(self, forward: Forward, inputs: Tensors, repeats: bool) -> Tensors:
        """NumPy copies on the host, as torch would start a team of threads for each caller."""
        lane = self._free.get()
        try:
            with cuda.device(self._device):
                pinned = {name: lane.inbound.like(name, x) for name, x in inputs.items()}
            for name, x in inputs.items():
                np.copyto(pinned[name].numpy(), x.numpy())
            outputs, arrived = self.issue(lambda: self._start(lane, forward, pinned, repeats))
            arrived.synchronize()
            return {name: torch.from_numpy(x.numpy().copy()) for name, x in outputs.items()}
        finally:
            self._free.put(lane)

    def _drop_graphs(self) -> None:
        """For good: each keeps a whole pass's memory."""
        cuda.synchronize()
        self._may_record = self._may_hold_graphs = False
        for lane in self._lanes:
            lane.recording = None
        cuda.empty_cache()

    def _start(
        self, lane: _Lane, forward: Forward, pinned: Tensors, repeats: bool
    ) -> tuple[Tensors, Any]:
        with cuda.stream(lane.stream):
            inputs = {name: x.to(self._device, non_blocking=True) for name, x in pinned.items()}
            # A lane's first pass is never recorded: it tunes cuDNN and allocates workspaces.
            if repeats and lane.is_warm and self._may_record and not lane.recording:
                lane.recording = self._record(lane, forward, inputs)
            if repeats and lane.recording:
                for name, x in inputs.items():
                    lane.recording.inputs[name].copy_(x)
                lane.recording.graph.replay()
                outputs = lane.recording.outputs
            else:
                outputs = forward(inputs)
                lane.is_warm |= repeats
            copies = {
                name: lane.outbound.like(name, x).copy_(x, non_blocking=True)
                for name, x in outputs.items()
            }
            arrived = cuda.Event(blocking=True)  # the waiting thread sleeps rather than spins
            arrived.record(lane.stream)
        return copies, arrived

    def _record(self, lane: _Lane, forward: Forward, inputs: Tensors) -> _Recording | None:
        graph, own = cuda.CUDAGraph(), {name: x.clone() for name, x in inputs.items()}
        try:
            # In the default mode, another thread's wait for its own pass would spoil the capture.
            with cuda.graph(graph, stream=lane.stream, capture_error_mode="thread_local"):
                return _Recording(graph, own, forward(own))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0][:200]
            log.info("Going on without CUDA graphs on %s: %s", self._device, cause)
            self._may_record = False
            return None

    def _cap_memory(self) -> None:
        if self._fraction is not None:
            # Before torch 2.6 the host program's fraction cannot be read.
            read = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)
            fractions = _fractions.setdefault(self._device, [read(self._device)])
            fractions.append(float(self._fraction))
            cuda.set_per_process_memory_fraction(min(fractions), self._device)
            cuda.empty_cache()  # blocks that are already cached escape the cap

    def _uncap_memory(self) -> None:
        if self._fraction is not None:
            host, *ours = _fractions.pop(self._device)
            ours.remove(self._fraction)
            self._fraction = None
            if ours:
                _fractions[self._device] = [host, *ours]
            cuda.set_per_process_memory_fraction(min([host, *ours]), self._device)
