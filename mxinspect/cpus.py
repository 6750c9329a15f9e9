"""Counting the CPUs that a run may use, limiting them, and spreading work over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TypeVar

from mxinspect.errors import UsageError
from mxinspect.spelling import option

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_limit = ContextVar[int | None]("limit", default=None)


def count_usable_cpus() -> int:
    """Return how many CPUs this thread may use, which can be fewer than the machine has."""
    if limit := _limit.get():
        return limit
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([allowed, *_get_cpu_quotas()])


@contextmanager
def limit_cpus(threads: int | None) -> Iterator[None]:
    """Limit the number of CPUs for the work that this thread starts within the block.

    A generator must not yield within the block, or the limit would apply to its caller too.
    """
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise UsageError(
            f"{option('--threads')} must be a whole number of at least 1, not {threads!r}."
        )
    token = _limit.set(min(int(threads), count_usable_cpus()) if threads else _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def map_in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """Yield `function` of each item in order. Unlike `Executor.map`, it holds only a few items."""
    pending = deque[Future[_Result]]()
    with ThreadPoolExecutor(threads, "mxinspect") as executor:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _get_cpu_quotas() -> list[int]:
    return list(_read_cpu_quotas())


def _read_cpu_quotas() -> Iterator[int]:
    """Yield the CPU limits of this process's control groups and their parents, rounded up.

    `loky.cpu_count` reads only the root group. Under a nested quota of 2.5 CPUs, as systemd sets
    one, it reports all 64 CPUs of a machine. It also takes about 30 ms to import.
    """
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
