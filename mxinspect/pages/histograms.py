"""The statistics and histogram of each stored weight."""

from collections import defaultdict
from typing import Any

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.inspection.health import check_weights, iter_chunks
from mxinspect.types import Array, ShapeOption

_BINS = 41  # odd, so that the peak of a symmetric array falls into one bin


def describe_weights(checkpoint: Checkpoint, shape: ShapeOption) -> dict[str, dict[str, Any]]:
    """Return, for each stored array that the graph uses, what `params` reports and a histogram."""
    if checkpoint.params_path is None:
        return {}
    found, problems = check_weights(checkpoint, shape), defaultdict(list)
    for problem in found.warnings:
        problems[problem.name].append(problem.message)
    described: dict[str, dict[str, Any]] = {}
    for report in (each for each in found.arrays if each.name in checkpoint.roles):
        name, low, high = report.name, report.min, report.max
        described[name] = {"dtype": report.dtype, "problems": problems[name]}
        if low is not None and high is not None:
            numbers = {"min": low, "max": high, "mean": report.mean, "std": report.std}
            described[name] |= {key: format_number(x) for key, x in numbers.items()}
            if 0 < high - low < np.inf:
                described[name]["counts"] = _count_values(checkpoint.weights[name], low, high)
    return described


def format_number(value: float | None) -> str | None:
    """Return a statistic as text. Unlike a JSON number, text can say that it is infinite."""
    return None if value is None else f"{value:.4g}"


def _count_values(array: Array, low: float, high: float) -> list[int]:
    """Count the finite values in equal bins. np.histogram refuses a very narrow range."""
    counts = np.zeros(_BINS, np.int64)
    for chunk in iter_chunks(array):
        shares = (chunk[np.isfinite(chunk)].astype(np.float64) - low) / (high - low)
        counts += np.bincount(np.minimum((shares * _BINS).astype(int), _BINS - 1), minlength=_BINS)
    return [int(count) for count in counts]
