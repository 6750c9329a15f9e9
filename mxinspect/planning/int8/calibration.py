"""Calibrating int8 on the user's own inputs, and measuring what it costs in accuracy."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.base import Goal
from mxinspect.engines.network import FP32, Network, Precision
from mxinspect.engines.trials import get_trial_resources, open_engine
from mxinspect.errors import InputError, UnsupportedError, abridge
from mxinspect.notices import log
from mxinspect.planning.int8.sensitivity import choose_values_to_round
from mxinspect.planning.int8.speed import time_pass, warn_if_slower
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import Piece
from mxinspect.program.passes import optimise
from mxinspect.program.passes.equalise import Link, choose_gains, find_links
from mxinspect.program.passes.quantise import (
    find_integer_steps,
    list_quantised_values,
    with_range_outputs,
)
from mxinspect.program.program import Program
from mxinspect.similarity import cosine
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Arrays

_T = TypeVar("_T")

SAMPLE_SIZE = 48
_LARGE_WEIGHT_BYTES = 32 << 20
_HELD_OUT_EVERY = 3
_POOR_COSINE = 0.99
# Aim at half the loss that counts as poor, since a few inputs give only an estimate.
_LOSS_AIMED_AT = (1 - _POOR_COSINE) / 2
_INPUTS_PER_TRIAL = 4


def calibrate(plan: Plan, pieces: Sequence[Piece], rows: int = 0) -> Precision:
    """Calibrate the plan's network on some of these pieces, and report its accuracy on the rest.

    `rows` is the size of the job, if that is known. The user is told if fp32 would be faster.
    """
    start = time.perf_counter()
    is_large = sum(array.nbytes for array in plan.network.weights.values()) > _LARGE_WEIGHT_BYTES
    pieces = pick_evenly(pieces, SAMPLE_SIZE // 3 if is_large else SAMPLE_SIZE)
    held_out = pieces[1::_HELD_OUT_EVERY]
    del pieces[1::_HELD_OUT_EVERY]
    batches = [plan.stack_pieces([piece]) for piece in pieces]
    precision = calibrate_ranges(plan.precision, plan.network, batches)
    if not held_out:
        log.warning(
            "The accuracy of int8 cannot be measured on a single input. For one input, fp32 is "
            "faster."
        )
        return replace(precision, cosines={})

    meter = _AccuracyMeter(plan, held_out)
    cosines = meter.measure_cosines(precision)
    if 1 - min(cosines.values()) > _LOSS_AIMED_AT:
        precision = _spare_sensitive_layers(precision, plan, pick_evenly(pieces, _INPUTS_PER_TRIAL))
        cosines = meter.measure_cosines(precision)
    for layer, mean in cosines.items():
        measured = f"int8 has a mean cosine of {mean:.4f} to fp32 for {layer}"
        if mean >= _POOR_COSINE:
            inputs = format_count(len(held_out), "input")
            log.info("%s, measured on %s that calibration did not use.", measured, inputs)
        else:
            log.warning("%s. That is poor, so prefer %s.", measured, option("--precision", "fp32"))
    seconds, spent = meter.row_seconds, time.perf_counter() - start
    warn_if_slower(plan, held_out[0], seconds["int8"], seconds["fp32"], spent, rows)
    return replace(precision, cosines=cosines)


def calibrate_ranges(
    precision: Precision, network: Network, batches: Sequence[Arrays]
) -> Precision:
    """Add to an int8 precision the range that each rounded value has on these input batches.

    Any other precision is returned as it is.
    """
    if not precision.needs_calibration:
        return precision
    program = optimise(network.program)
    links = find_links(program)
    seen, gains = _measure_extremes(program, links.values(), batches), {}
    for first, link in links.items():
        widths = np.max([np.abs(seen[value]) for value in link.values if value in seen], (0, 1))
        gains[first] = choose_gains(link, widths, program)
        seen |= {value: seen[value] * gains[first] for value in link.values if value in seen}
    ranges = {value: [float(low.min()), float(high.max())] for value, (low, high) in seen.items()}
    return replace(precision, ranges=ranges, gains=gains)


def find_fp32_layers(network: Network, precision: Precision) -> list[str]:
    """Return the layers that have an integer kernel, but that a calibration leaves in fp32."""
    steps, rounded = find_integer_steps(optimise(network.program)), set(precision.ranges or ())
    return [step.layer for step, values in steps.items() if not rounded.issuperset(values)]


def leave_in_fp32(precision: Precision, network: Network, layers: Sequence[str]) -> Precision:
    """Return a calibrated precision that no longer rounds the values around these layers."""
    program, ranges = optimise(network.program), precision.ranges or {}
    exact = {
        x
        for step, pair in find_integer_steps(program).items()
        if step.layer in layers
        for x in pair
    }
    return replace(precision, ranges={x: ranges[x] for x in list_quantised_values(program, exact)})


def pick_evenly(items: Sequence[_T], most: int) -> list[_T]:
    """Return up to `most` evenly spaced items. Inputs are often sorted by class."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).tolist()
    return [items[round(at)] for at in places]


def _measure_extremes(program: Program, links: Iterable[Link], batches: Sequence[Arrays]) -> Arrays:
    """Return the lowest and highest numbers in each rounded value, by channel if it has a Link."""
    from mxinspect.engines.onnx_session import open_session, translate_errors

    ranks = {
        value: program.constants[link.readers[0].inputs[1]].ndim
        for link in links
        for value in link.values
    }
    program = with_range_outputs(program, ranks)
    if not program.outputs:
        raise UnsupportedError(
            "These layers have no convolution or dense layer for int8 to speed up."
        )
    session = open_session(program, max(1, count_usable_cpus() // len(batches)))
    with ThreadPoolExecutor(count_usable_cpus()) as pool, translate_errors():
        passes = list(pool.map(partial(session.run, None), batches))
    seen = {}
    for name, *found in zip(program.outputs, *passes, strict=True):
        if not np.isfinite(found).all():
            raise InputError("int8 cannot be calibrated: the network gives NaN or infinity.")
        seen[name.removesuffix("/range")] = np.stack([np.min(found, 0)[0], np.max(found, 0)[1]])
    return seen


class _AccuracyMeter:
    """Compares the rows that a precision gives for some pieces with those of fp32."""

    def __init__(self, plan: Plan, pieces: Sequence[Piece]) -> None:
        self._plan = plan
        self._passes = [plan.prepare_passes(plan.stack_pieces([piece])) for piece in pieces]
        self.row_seconds: dict[str, float] = {}
        """By precision: the least time that a row took when it was last computed."""
        self._exact = self._compute_rows(FP32)

    def measure_cosines(self, precision: Precision) -> dict[str, float]:
        """Return each layer's mean cosine similarity to fp32."""
        pairs = list(zip(self._compute_rows(precision), self._exact, strict=True))
        return {
            layer: float(
                np.mean([cosine(ours[layer][0], exact[layer][0]) for ours, exact in pairs])
            )
            for layer in self._plan.layouts
        }

    def _compute_rows(self, precision: Precision) -> list[Arrays]:
        resources = replace(get_trial_resources(), batch_size=1)
        with (
            open_engine(self._plan.network, precision, resources, Goal.THROUGHPUT) as engine,
            ThreadPoolExecutor(engine.lanes) as threads,
        ):
            engine.prepare_for(len(self._passes))
            timed = list(threads.map(partial(time_pass, self._plan, engine), self._passes))
        self.row_seconds[precision.name] = min(seconds for _, seconds in timed)
        return [rows for rows, _ in timed]


def _spare_sensitive_layers(precision: Precision, plan: Plan, pieces: Sequence[Piece]) -> Precision:
    """Return the precision with the layers that lose most by rounding left in fp32."""
    meter, ranges = _AccuracyMeter(plan, pieces), precision.ranges or {}

    def keep_ranges_of(values: Iterable[str]) -> Precision:
        return replace(precision, ranges={value: ranges[value] for value in values})

    def measure_loss(values: Iterable[str]) -> float:
        return 1 - min(meter.measure_cosines(keep_ranges_of(values)).values())

    program = optimise(plan.network.program)
    kept = set(choose_values_to_round(program, measure_loss, _LOSS_AIMED_AT))
    sparing = keep_ranges_of(value for value in ranges if value in kept)
    if spared := find_fp32_layers(plan.network, sparing):
        counted = f"{len(spared)} of {len(find_integer_steps(program))} layers"
        log.info("int8 leaves %s in fp32, to keep the accuracy: %s.", counted, abridge(spared))
    return sparing
