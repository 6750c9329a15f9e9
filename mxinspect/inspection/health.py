"""Statistics of each stored array, and signs that it is damaged or does not belong."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import CheckpointError, ShapeError
from mxinspect.findings.shape.misshapen import find_misshapen_weights
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.graph.roles import Role
from mxinspect.notices import log
from mxinspect.ops.shapes import format_shape
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Array, Shape, ShapeOption

_CHUNK = 2**18
# Trained weights stay below about 1e4, and variances below about 1e6.
_HUGE_WEIGHT, _HUGE_VARIANCE = 1e10, 1e20
_ABNORMAL = {"nan": "NaN", "infinity": "infinite", "denormal": "denormal, which slows a CPU down"}


@dataclass(frozen=True)
class ArrayReport:
    """One stored array. The statistics cover its finite values, and are None if it has none."""

    name: str
    kind: str
    """"arg" or "aux"."""
    shape: Shape
    dtype: str
    storage: str
    min: float | None
    max: float | None
    mean: float | None
    std: float | None


@dataclass(frozen=True)
class Problem:
    name: str
    kind: str
    message: str


@dataclass(frozen=True)
class Weights:
    """The result of `params`."""

    arrays: list[ArrayReport]
    warnings: list[Problem]


def check_weights(
    checkpoint: Checkpoint, shape: ShapeOption = None, match: str | None = None
) -> Weights:
    """Return the statistics and problems of every stored array, or of those that match a glob."""
    if checkpoint.params_path is None and not checkpoint.weights:
        raise CheckpointError(
            f"There is no .params file for {checkpoint.symbol_path}. "
            f"Name one with {option('--params')}."
        )
    reports: list[ArrayReport] = []
    problems: list[Problem] = []
    uses, arrays = _find_batchnorm_roles(checkpoint), checkpoint.select_arrays(match)
    for name, record in arrays.records.items():
        kind = "aux" if name in checkpoint.aux_params else "arg"
        statistics, abnormal = _measure_array(arrays[name])
        report = ArrayReport(name, kind, record.shape, record.dtype, record.storage, *statistics)
        reports.append(report)
        problems += _find_value_problems(report, abnormal, uses[name])
    if not checkpoint.graph.heads:
        log.info("%s has no graph, so only its values are checked.", checkpoint.params_path)
    elif mismatch := checkpoint.mismatch:
        log.warning("%s", mismatch)
    else:
        found = _find_graph_mismatches(checkpoint, shape)
        problems += (x for x in found if x.name in arrays or fnmatchcase(x.name, match or "*"))
    return Weights(reports, problems)


def iter_chunks(array: Array) -> Iterator[Array]:
    """Yield an array's values in pieces, so that arithmetic on it needs little memory."""
    flat = array.reshape(-1)
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


class _Statistics(NamedTuple):
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None


@np.errstate(all="ignore")
def _measure_array(array: Array) -> tuple[_Statistics, Counter[str]]:
    """Return an array's statistics, and its counts of NaN, infinite and denormal values."""
    abnormal = Counter[str]()
    pieces = []
    for chunk in iter_chunks(array):
        values = chunk.astype(np.float64)
        if array.dtype.kind == "f":
            abnormal["nan"] += int(np.isnan(values).sum())
            abnormal["infinity"] += int(np.isinf(values).sum())
            # Half precision is computed in single, where its denormals are ordinary numbers.
            tiny = np.finfo(np.promote_types(array.dtype, np.float32)).tiny
            abnormal["denormal"] += int(((np.abs(values) < tiny) & (values != 0)).sum())
            values = values[np.isfinite(values)]
        if values.size:
            pieces.append((values.size, values.min(), values.max(), values.mean(), values.var()))
    if not pieces:
        return _Statistics(), abnormal
    counts, lows, highs, means, variances = np.array(pieces).T
    mean = np.average(means, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    low, high = float(lows.min()), float(highs.max())
    return _Statistics(low, high, float(mean), math.sqrt(variance)), abnormal


def _find_batchnorm_roles(checkpoint: Checkpoint) -> defaultdict[str, set[str]]:
    """Return which arrays are running variances, and which are gammas that fix_gamma ignores."""
    uses = defaultdict(set)
    if checkpoint.mismatch:  # without a graph, rely on MXNet's naming convention
        for name in checkpoint.weights:
            if name.endswith(("moving_var", "running_var")):
                uses[name].add("moving_var")
    for node in checkpoint.graph.nodes:
        for slot in ("moving_var", "gamma") if node.setting("fix_gamma") else ("moving_var",):
            for entry in node.inputs_named([slot]).values():
                uses[entry.name].add(slot)
    return uses


def _find_value_problems(
    report: ArrayReport, counts: Counter[str], uses: set[str]
) -> Iterator[Problem]:
    name, size, extremes = report.name, math.prod(report.shape), (report.min, report.max)
    for kind, what in _ABNORMAL.items():
        if counts[kind]:
            share = f"{counts[kind]:,} of {format_count(size, 'value')}"
            yield Problem(name, kind, f"{share} {'is' if counts[kind] == 1 else 'are'} {what}")
    if extremes == (0, 0) and not counts.total():
        yield Problem(name, "all_zero", "every value is zero")
    largest = max(report.min or 0, report.max or 0, key=abs)
    limit = _HUGE_VARIANCE if "moving_var" in uses else _HUGE_WEIGHT
    if "float" in report.dtype and abs(largest) > limit:
        yield Problem(
            name, "huge", f"it holds {largest:.3g}, which is too large for a trained weight"
        )
    if "moving_var" in uses and report.min is not None and report.min < 0:
        yield Problem(name, "negative_variance", f"a variance is negative ({report.min:.3g})")
    if "gamma" in uses and extremes != (1, 1):
        yield Problem(
            name, "ignored_gamma", "its values are ignored, because fix_gamma replaces them by 1"
        )


def _find_graph_mismatches(checkpoint: Checkpoint, shape: ShapeOption) -> Iterator[Problem]:
    stored = checkpoint.shapes
    for name in checkpoint.list_variables(Role.WEIGHT):
        if name not in stored:
            yield Problem(name, "missing", "the graph needs it, but it is not stored")
    for name in stored:
        if name not in checkpoint.roles:
            yield Problem(name, "unused", "it is stored, but the graph does not use it")

    try:
        misshapen = find_misshapen_weights(checkpoint, find_inputs(checkpoint, shape))
    except ShapeError as error:
        log.warning("Cannot check the shapes of the weights. %s", error)
        return
    for name, wanted in misshapen.items():
        found, expected = format_shape(stored[name]), format_shape(wanted)
        yield Problem(name, "misshapen", f"it is {found}, but the graph needs {expected}")
