"""What this machine offers to compute on."""

import os


def cpu_budget() -> int:
    """The CPUs that this process may use, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
