"""Timing a command as a whole process, or a call within this one."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

WORK = Path(__file__).parent / "work"
MXINSPECT = (sys.executable, "-m", "mxinspect")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float
    stderr: str
    milestone_seconds: float | None


def measure(
    command: Sequence[object],
    environment: Mapping[str, str] | None = None,
    milestone: Callable[[], bool] | None = None,
) -> Measurement:
    """Run `command`, which must succeed. `milestone` is polled until it first holds."""
    reached = None
    _compile_sources()
    with tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        # A child's peak memory starts from its parent's, so a small process stands in between.
        launcher = subprocess.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        while milestone and reached is None and launcher.poll() is None:
            time.sleep(0.02)
            reached = time.perf_counter() - start if milestone() else None
        report, _ = launcher.communicate()
        stderr.seek(0)
        messages = stderr.read()
    if launcher.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{messages}")
    seconds, kilobytes = map(float, report.split())
    return Measurement(seconds, kilobytes / 1024, messages, reached)


@cache
def _compile_sources() -> None:
    """Write the bytecode that an installed package has, which a checkout may lack."""
    compileall.compile_dir(WORK.parents[1] / "mxinspect", quiet=1)


_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
