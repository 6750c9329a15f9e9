"""The open EnginePools of a Session: bounded in number, and safe to close or fork while in use."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from mxinspect.engines.base import Goal
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError
from mxinspect.running.engine_pool import EnginePool

# An engine takes a few times the size of its weights, so small networks get more places.
_FEWEST, _MOST, _WEIGHT_BYTES = 2, 8, 256 << 20


class PoolCache:
    """Opens each EnginePool when it is first leased, and closes the least recently used ones."""

    def __init__(self) -> None:
        self._pools: dict[tuple[Network, Precision, Resources], EnginePool] = {}  # oldest first
        self._users = Counter[EnginePool]()
        self._lock = threading.Lock()
        self._refusal: str | None = None
        _CACHES.add(self)

    @contextmanager
    def lease(
        self, network: Network, precision: Precision, resources: Resources, goal: Goal
    ) -> Iterator[EnginePool]:
        """Lend the pool for a network. One that is open already keeps the goal that it has.

        If the cache is closed during the block, a DeviceError replaces the block's result or error.
        """
        key = network, precision, resources
        with self._lock:
            self.check_usable()
            if (pool := self._pools.pop(key, None)) is None:
                self._close_oldest_idle_pools_if_full(network)
                pool = EnginePool(*key, goal)
            self._pools[key] = pool
            self._users[pool] += 1
        try:
            yield pool
        except Exception:
            self.check_usable()
            raise
        else:
            self.check_usable()
        finally:
            with self._lock:
                self._users -= Counter([pool])

    def check_usable(self) -> None:
        """Raise if the cache was closed, or its engines did not survive a fork."""
        if self._refusal:
            raise DeviceError(self._refusal)

    def interrupt(self) -> None:
        """Make the passes under way give up, and refuse any more."""
        self._refusal = "The extractor was closed while these results were still being read."
        for pool in list(self._pools.values()):
            for engine in pool.engines:
                engine.interrupt()

    def close(self) -> None:
        with self._lock:  # another thread may be opening a pool
            pools, self._pools = self._pools, {}
        while pools:
            pools.popitem()[1].close()

    def abandon_after_fork(self) -> None:
        """Forget the engines that a forked child has inherited, without ever freeing them.

        Their threads are gone, so freeing one can hang. Only a daemon thread's references outlast
        the interpreter's shutdown.
        """
        if self._pools:
            threading.Thread(
                target=_keep_reference_forever, args=[self._pools], daemon=True
            ).start()
        for pool in self._pools.values():
            if not pool.kind.survives_fork:
                self._refusal = (
                    f"The {pool.kind.name} engine cannot run in a process that was forked after "
                    'using it. Start processes with multiprocessing.get_context("spawn").'
                )
        self._pools, self._users, self._lock = {}, Counter(), threading.Lock()

    def _close_oldest_idle_pools_if_full(self, network: Network) -> None:
        size = sum(array.nbytes for array in network.weights.values())
        places = max(_FEWEST, min(_MOST, _WEIGHT_BYTES // max(1, size)))
        for key, pool in list(self._pools.items()):
            if len(self._pools) >= places and not self._users[pool]:
                self._pools.pop(key).close()


def _keep_reference_forever(_pools: object) -> None:
    threading.Event().wait()


def _abandon_caches_after_fork() -> None:
    for cache in _CACHES:
        cache.abandon_after_fork()


_CACHES = weakref.WeakSet[PoolCache]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_caches_after_fork)
