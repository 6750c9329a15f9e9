"""All that is particular to CUDA: streams, pinned memory, graphs and the memory cap."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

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


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: Tensors
    outputs: Tensors


@dataclass
class _Lane:
    stream: Any
    is_warm: bool = False
    recording: _Recording | None = None


class CudaRunner:
    """Passes on one device. While one lane computes, another copies."""

    def __init__(self, device: torch.device, lanes: int, memory_fraction: float | None) -> None:
        self._device, self._fraction = device, memory_fraction
        self._may_record = True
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
        with cuda.device(self._device):
            pinned = {name: x.pin_memory() for name, x in inputs.items()}
        lane = self._free.get()
        try:
            outputs, arrived = self.issue(lambda: self._start(lane, forward, pinned, repeats))
            arrived.synchronize()
        finally:
            self._free.put(lane)
        # Pinned memory is scarce, so the caller gets an ordinary copy.
        return {name: torch.from_numpy(x.numpy().copy()) for name, x in outputs.items()}

    def release_memory(self) -> None:
        """Give up the graphs, each of which keeps a whole pass's memory, for good."""

        def release() -> None:
            cuda.synchronize()
            self._may_record = False
            for lane in self._lanes:
                lane.recording = None
            cuda.empty_cache()

        self.issue(release)

    def close(self) -> None:
        self.issue(self._uncap_memory)
        self.release_memory()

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
                name: x.to("cpu", non_blocking=True, copy=True) for name, x in outputs.items()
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
