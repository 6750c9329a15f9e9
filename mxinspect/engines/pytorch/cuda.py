"""The torch engine's CUDA code: streams, pinned memory, graphs and the memory cap."""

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

# One thread queues the work of every GPU, and callers only wait for their results. A graph capture
# thus never overlaps a call that could break it, and cuDNN, which tunes per thread, tunes once.
_ISSUER = ThreadPoolExecutor(1, "mxinspect-cuda")

# For each capped device, the host program's memory fraction and then those of the open runners.
_fractions: dict[torch.device, list[float]] = {}

_NO_MEMORY = re.compile("out of memory|can't allocate memory|ALLOC(ATION)?_FAILED")
# cuDNN reports these when no algorithm has room for its workspace, and when none suits the card.
NO_ALGORITHM = re.compile("unable to find an engine|Unable to find a valid cuDNN algorithm")


def may_be_out_of_memory(error: Exception) -> bool:
    return any(words.search(str(error)) for words in (_NO_MEMORY, NO_ALGORITHM))


@dataclass(frozen=True)
class _CapturedGraph:
    graph: Any
    inputs: Tensors
    outputs: Tensors


class _PinnedBuffers:
    """The pinned host buffers of one lane.

    Only the thread that holds the lane may free one. Freeing records an event on the lane's stream,
    which could otherwise be capturing.
    """

    def __init__(self) -> None:
        self._buffers: Tensors = {}

    def get_buffer(self, name: str, x: Tensor) -> Tensor:
        """Return a buffer of the shape and dtype of `x`, reusing the last one of this name."""
        if name not in self._buffers or len(self._buffers[name]) < x.numel():
            self._buffers[name] = _allocate_pinned(x.numel(), x.dtype)
        return self._buffers[name][: x.numel()].view(x.shape)


def _allocate_pinned(size: int, dtype: torch.dtype) -> Tensor:
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)


@dataclass
class _Lane:
    """The stream and buffers that one pass at a time uses."""

    stream: Any
    inbound: _PinnedBuffers = field(default_factory=_PinnedBuffers)
    outbound: _PinnedBuffers = field(default_factory=_PinnedBuffers)
    is_warm: bool = False
    captured: _CapturedGraph | None = None


class CudaRunner:
    """Runs forward passes on one GPU. While one lane computes, another copies."""

    def __init__(self, device: torch.device, lanes: int, memory_fraction: float | None) -> None:
        self._device, self._fraction = device, memory_fraction
        self._may_capture = self._may_hold_graphs = True
        self._lanes = self.issue(lambda: [_Lane(cuda.Stream(device)) for _ in range(lanes)])
        self._free: SimpleQueue[_Lane] = SimpleQueue()
        for lane in self._lanes:
            self._free.put(lane)
        self.issue(self._cap_memory)

    def issue(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` on the issuing thread, with this device as the current one."""

        def call_on_device() -> _Result:
            with cuda.device(self._device), torch.inference_mode():
                return work()

        return _ISSUER.submit(call_on_device).result()

    def upload(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """Copy tensors to the GPU, and wait until every lane may read them."""
        copies = self.issue(lambda: {name: x.to(self._device) for name, x in tensors.items()})
        self.issue(cuda.synchronize)
        return copies

    def run(self, forward: Forward, inputs: Tensors, repeatable: bool) -> Tensors:
        """Run a pass from host tensors to host tensors, retrying without graphs if memory ends.

        `repeatable` promises the same work on the same shapes as every other pass that sets it.
        """
        if self._may_hold_graphs:
            try:
                return self._run_on_lane(forward, inputs, repeatable)
            except RuntimeError as error:
                if not may_be_out_of_memory(error):
                    raise
            # Outside the except block, the error and the failed pass's tensors have been freed.
            self.issue(self._drop_graphs)
        return self._run_on_lane(forward, inputs, repeatable)

    def close(self) -> None:
        for release in (self._uncap_memory, self._drop_graphs):
            # After some errors every call to the device fails, which must not hide the first.
            with suppress(RuntimeError):
                self.issue(release)

    def _run_on_lane(self, forward: Forward, inputs: Tensors, repeatable: bool) -> Tensors:
        """Run a pass on a free lane. NumPy copies, as torch would start threads for each caller."""
        lane = self._free.get()
        try:
            with cuda.device(self._device):
                pinned = {name: lane.inbound.get_buffer(name, x) for name, x in inputs.items()}
            for name, x in inputs.items():
                np.copyto(pinned[name].numpy(), x.numpy())
            outputs, arrived = self.issue(
                lambda: self._queue_pass(lane, forward, pinned, repeatable)
            )
            arrived.synchronize()
            return {name: torch.from_numpy(x.numpy().copy()) for name, x in outputs.items()}
        finally:
            self._free.put(lane)

    def _drop_graphs(self) -> None:
        """Free the CUDA graphs, each of which holds a whole pass's memory, and capture no more."""
        cuda.synchronize()
        self._may_capture = self._may_hold_graphs = False
        for lane in self._lanes:
            lane.captured = None
        cuda.empty_cache()

    def _queue_pass(
        self, lane: _Lane, forward: Forward, pinned: Tensors, repeatable: bool
    ) -> tuple[Tensors, Any]:
        """Queue a pass. Return its host outputs, and an event that fires when they are filled."""
        with cuda.stream(lane.stream):
            inputs = {name: x.to(self._device, non_blocking=True) for name, x in pinned.items()}
            # A lane's first pass is never captured: it tunes cuDNN and allocates workspaces.
            if repeatable and lane.is_warm and self._may_capture and not lane.captured:
                lane.captured = self._capture(lane, forward, inputs)
            if repeatable and lane.captured:
                for name, x in inputs.items():
                    lane.captured.inputs[name].copy_(x)
                lane.captured.graph.replay()
                outputs = lane.captured.outputs
            else:
                outputs = forward(inputs)
                lane.is_warm |= repeatable
            copies = {
                name: lane.outbound.get_buffer(name, x).copy_(x, non_blocking=True)
                for name, x in outputs.items()
            }
            arrived = cuda.Event(blocking=True)  # the waiting thread sleeps rather than spins
            arrived.record(lane.stream)
        return copies, arrived

    def _capture(self, lane: _Lane, forward: Forward, inputs: Tensors) -> _CapturedGraph | None:
        """Capture a pass as a CUDA graph, or return None if that fails."""
        graph, own = cuda.CUDAGraph(), {name: x.clone() for name, x in inputs.items()}
        try:
            # In the default mode, another thread's wait for its own pass would break the capture.
            with cuda.graph(graph, stream=lane.stream, capture_error_mode="thread_local"):
                return _CapturedGraph(graph, own, forward(own))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0][:200]
            log.info("Going on without CUDA graphs on %s: %s", self._device, cause)
            self._may_capture = False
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
