"""Metrics on the scores of genuine pairs, which share a label, and of impostor pairs."""

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.spelling import option
from mxinspect.types import Array


def check_far(far: float) -> None:
    if not 0 < far < 1:
        raise UsageError(f"{option('--far')} must be between 0 and 1, not {far}.")


def measure_average_precision(genuine: Array, impostors: Array) -> float:
    """Return the average precision of ranking by score. Equal scores share the worst rank."""
    genuine = np.sort(genuine)
    rivals = np.sort(impostors[impostors >= genuine[0]])
    found = len(genuine) - np.searchsorted(genuine, genuine)
    wrong = len(rivals) - np.searchsorted(rivals, genuine)
    return float(np.mean(found / (found + wrong)))


def measure_accept_rate(genuine: Array, impostors: Array, far: float) -> float | None:
    """Return the `AcceptRate` of scores that are all at hand."""
    rate = AcceptRate(far, len(impostors))
    rate.add(genuine, impostors)
    return rate.measure()


class AcceptRate:
    """Measures the true-accept rate at a false-accept rate of `far`, from blocks of scores.

    The threshold is the lowest one that at most `far` of the impostor scores pass. Only the highest
    impostor scores are kept in memory, so their number must not exceed `most_impostors`.
    """

    def __init__(self, far: float, most_impostors: int) -> None:
        self._far, self._kept = far, self._count_allowed(far, most_impostors) + 1
        self._genuine: list[Array] = []
        self._highest: list[Array] = []
        self._impostors, self._held, self._floor = 0, 0, -np.inf

    def add(self, genuine: Array, impostors: Array) -> None:
        self._genuine.append(genuine)
        self._highest.append(impostors[impostors > self._floor])
        self._impostors += len(impostors)
        self._held += len(self._highest[-1])
        if self._held >= 2 * self._kept:
            self._floor = self._keep_highest(self._kept)

    def measure(self) -> float | None:
        """Return the rate, or None if there are no scores of one of the two kinds."""
        if not (self._impostors and (total := sum(map(len, self._genuine)))):
            return None
        threshold = self._keep_highest(self._count_allowed(self._far, self._impostors) + 1)
        return sum(int(np.count_nonzero(x > threshold)) for x in self._genuine) / total

    def _keep_highest(self, count: int) -> float:
        """Drop all but the highest `count` impostor scores, and return the lowest of those."""
        highest = np.partition(np.concatenate(self._highest), -count)[-count:]
        self._highest, self._held = [highest], count
        return float(highest[0])

    @staticmethod
    def _count_allowed(far: float, impostors: int) -> int:
        """Return how many impostors may pass. In floating point, 0.29 * 100 is below 29."""
        count = round(far * impostors)
        return count - 1 if count and count / impostors > far else count
