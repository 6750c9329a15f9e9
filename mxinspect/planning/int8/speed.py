"""Telling the user when int8 does not save time, which depends on the processor and the network."""

import time
from collections.abc import Sequence

from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.base import LONG_JOB, Engine, Goal
from mxinspect.engines.network import FP32
from mxinspect.engines.resources import Resources
from mxinspect.engines.trials import open_engine
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import Piece
from mxinspect.spelling import option
from mxinspect.types import Arrays

# A long run in fp32 is faster than a trial, but not by this much.
_MOST_GAIN_OVER_TRIAL = 3
_TIMED_PASSES = 3


def time_pass(plan: Plan, engine: Engine, passes: Sequence[Arrays]) -> tuple[Arrays, float]:
    """Return the rows of `Plan.compute_rows`, and the seconds that they took."""
    start = time.perf_counter()
    return plan.compute_rows(engine, passes), time.perf_counter() - start


def warn_if_slower(
    plan: Plan, piece: Piece, int8: float, fp32: float, calibration: float, rows: int
) -> None:
    """Warn if a job of so many rows, or of an unknown number if 0, would be faster in fp32.

    `int8` and `fp32` are the seconds that a row took in trials, and `calibration` is the
    time that the whole calibration took.
    """
    if int8 * _MOST_GAIN_OVER_TRIAL > fp32:
        fp32 = min(fp32, _time_long_run(plan, piece))
    if int8 >= fp32:
        log.warning(
            "On this processor, int8 takes %.2f times as long as fp32 for this network. Prefer %s.",
            int8 / fp32,
            option("--precision", "fp32"),
        )
    elif 0 < rows < (enough := calibration * count_usable_cpus() / (fp32 - int8)):
        log.warning(
            "Calibrating int8 took longer than it saves. Below about %s inputs, fp32 is faster.",
            f"{float(f'{enough:.2g}'):,.0f}",
        )


def _time_long_run(plan: Plan, piece: Piece) -> float:
    """Return the seconds that a row takes on one CPU in fp32, with every optimisation."""
    with open_engine(plan.network, FP32, Resources(cpus=1), Goal.THROUGHPUT) as engine:
        engine.prepare_for(LONG_JOB)
        rows = 1 if plan.network.fixed_rows else engine.batch_size  # trials pad a row likewise
        passes = plan.prepare_passes(plan.stack_pieces([piece] * rows))
        return min(time_pass(plan, engine, passes)[1] for _ in range(_TIMED_PASSES)) / rows
