"""Limiting how many very large images are in memory at once, however many threads decode."""

import os
import threading
from collections.abc import Callable
from types import TracebackType

from mxinspect.inputs.types import BadSample, Reason

MAX_PHOTO_PIXELS = 2**28
"""The limit on a JPEG or HEIC, in which phones save 200 megapixels, and on an image in memory."""

_LARGE_PIXELS = 2**26  # smaller images never wait


class _Budget:
    """The pixels that the large images of one process may have together."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._free, self._changed = MAX_PHOTO_PIXELS, threading.Condition()

    def take(self, pixels: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels

    def give_back(self, pixels: int) -> None:
        with self._changed:
            self._free += pixels
            self._changed.notify_all()


class _SharedBudget(_Budget):
    """Another process's budget. That process knows when to give the pixels back."""

    def __init__(self, reserve: Callable[[int], None]) -> None:
        self._reserve = reserve

    def take(self, pixels: int) -> None:
        self._reserve(pixels)

    def give_back(self, pixels: int) -> None:
        pass


class _Reservation(threading.local):
    """A context manager within which a thread keeps what it has reserved. Blocks may be nested."""

    depth = 0
    pixels = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.depth -= 1
        if self.pixels and not self.depth:
            self.release()

    def release(self) -> None:
        pixels, self.pixels = self.pixels, 0
        _budget.give_back(pixels)


_budget = _Budget()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that would give pixels back
    os.register_at_fork(after_in_child=_budget.reset)

holding_image = _Reservation()
"""Put `with holding_image:` around the code that decodes one image and uses it at full size."""


def check_photo_size(pixels: int) -> None:
    """Raise BadSample if a photo has more pixels than the limit."""
    if pixels > MAX_PHOTO_PIXELS:
        raise BadSample(Reason.TOO_LARGE)


def share_budget(reserve: Callable[[int], None]) -> None:
    """Make this process use another's budget. `reserve` calls that one's `reserve_memory`."""
    global _budget
    _budget = _SharedBudget(reserve)


def reserve_memory(pixels: int) -> None:
    """Wait until there is room for an image, and keep it until `holding_image` is left."""
    if holding_image.depth and pixels > max(_LARGE_PIXELS, holding_image.pixels):
        holding_image.release()  # threads that waited while holding pixels could block each other
        _budget.take(pixels)
        holding_image.pixels = pixels
