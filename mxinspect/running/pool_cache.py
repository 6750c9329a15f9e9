"""The open Crews of a Session: bounded in number, and safe to close or fork while in use."""

import ctypes
import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError
from mxinspect.running.engine_pool import EnginePool

# An engine takes a few times the size of its weights, so small networks get more places.
_FEWEST, _MOST, _WEIGHT_BYTES = 2, 8, 256 << 20


class PoolCache:
    def __init__(self) -> None:
        self._crews: dict[tuple[Network, Precision, Resources], EnginePool] = {}  # last used last
        self._users = Counter[EnginePool]()
        self._lock = threading.Lock()
        self._refusal: str | None = None
        _CACHES.add(self)

    @contextmanager
    def lease(
        self, network: Network, precision: Precision, resources: Resources
    ) -> Iterator[EnginePool]:
        """The EnginePool for these, which no other will displace meanwhile."""
        key = network, precision, resources
        with self._lock:
            self.check_usable()
            if (crew := self._crews.pop(key, None)) is None:
                self._make_room(network)
                crew = EnginePool(*key)
            self._crews[key] = crew
            self._users[crew] += 1
        try:
            yield crew
        finally:
            with self._lock:
                self._users -= Counter([crew])

    def check_usable(self) -> None:
        if self._refusal:
            raise DeviceError(self._refusal)

    def interrupt(self) -> None:
        """Make the passes under way give up, and refuse any more."""
        self._refusal = "The extractor was closed while these results were still being read."
        for crew in list(self._crews.values()):
            for engine in crew.engines:
                engine.interrupt()

    def close(self) -> None:
        while self._crews:
            self._crews.popitem()[1].close()

    def disown(self) -> None:
        """In a forked child the engines' threads are gone, so even freeing an engine can hang."""
        for crew in self._crews.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(crew))
            if not crew.kind.survives_fork:
                self._refusal = (
                    f"The {crew.kind.name} engine cannot run in a process that was forked after "
                    'using it. Start processes with multiprocessing.get_context("spawn").'
                )
        self._crews, self._users, self._lock = {}, Counter(), threading.Lock()

    def _make_room(self, network: Network) -> None:
        size = sum(array.nbytes for array in network.weights.values())
        places = max(_FEWEST, min(_MOST, _WEIGHT_BYTES // max(1, size)))
        for key, crew in list(self._crews.items()):
            if len(self._crews) >= places and not self._users[crew]:
                self._crews.pop(key).close()


def _disown_all() -> None:
    for cache in _CACHES:
        cache.disown()


_CACHES = weakref.WeakSet[PoolCache]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
