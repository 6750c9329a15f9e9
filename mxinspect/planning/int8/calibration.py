"""Calibrating int8 on the user's own inputs, and measuring what it costs in accuracy."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from mxinspect.engines.devices import cpu_budget
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, UnsupportedError, abridge
from mxinspect.inputs.batches import Input, Piece
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.planning.int8.sensitivity import values_to_round
from mxinspect.planning.plan import Plan
from mxinspect.program.passes import optimise
from mxinspect.program.passes.equalise import Link, choose_gains, find_links
from mxinspect.program.passes.quantise import integer_steps, with_range_outputs
from mxinspect.program.program import Program
from mxinspect.running.session import Session
from mxinspect.similarity import cosine
from mxinspect.types import Arrays

_T = TypeVar("_T")

SAMPLE_SIZE = 48
_LARGE_WEIGHT_BYTES = 32 << 20
_HELD_OUT_EVERY = 3
_POOR_COSINE = 0.99
# Half of what is allowed, since a few inputs give only an estimate.
_LOSS_AIMED_AT = (1 - _POOR_COSINE) / 2
_INPUTS_PER_TRIAL = 4


def fitted(precision: Precision, network: Network, feeds: Sequence[Arrays]) -> Precision:
    """With the ranges that these feeds give the values that are rounded, if it needs any."""
    if not precision.needs_calibration:
        return precision
    program = optimise(network.program)
    links = find_links(program)
    seen, gains = _extremes(program, links.values(), feeds), {}
    for first, link in links.items():
        widths = np.max([np.abs(seen[value]) for value in link.values if value in seen], (0, 1))
        gains[first] = choose_gains(link, widths, program)
        seen |= {value: seen[value] * gains[first] for value in link.values if value in seen}
    ranges = {value: [float(low.min()), float(high.max())] for value, (low, high) in seen.items()}
    return replace(precision, ranges=ranges, gains=gains)


def calibrated(plan: Plan, sample: Iterable[Input], resources: Resources) -> Plan:
    """The Plan ready to run. The sample is read only if its precision needs it."""
    if not plan.precision.needs_calibration:
        return plan
    choose_engine(plan.network, plan.precision.name, resources)  # refuse before the work
    pieces = [piece for piece in _pieces_of(plan, list(sample), resources) if plan.takes(piece)]
    if not pieces:
        lack = " and held a face" if plan.recipe.faces else ""
        raise InputError(
            f"int8 cannot be calibrated: none of the sampled inputs could be read{lack}."
        )
    is_large = sum(array.nbytes for array in plan.network.weights.values()) > _LARGE_WEIGHT_BYTES
    pieces = _spread(pieces, SAMPLE_SIZE // 3 if is_large else SAMPLE_SIZE)
    held_out = pieces[1::_HELD_OUT_EVERY]
    del pieces[1::_HELD_OUT_EVERY]
    precision = fitted(plan.precision, plan.network, [plan.stack([piece]) for piece in pieces])

    cosines = {}
    if held_out:
        judge = _Judge(plan, held_out)
        cosines = judge.cosines(precision)
        if 1 - min(cosines.values()) > _LOSS_AIMED_AT:
            precision = _sparing(precision, plan, _spread(pieces, _INPUTS_PER_TRIAL))
            cosines = judge.cosines(precision)
    for layer, mean in cosines.items():
        measured = f"int8 keeps a mean cosine of {mean:.4f} to fp32 for {layer}"
        if mean >= _POOR_COSINE:
            log.info("%s, on %d inputs that calibration did not see.", measured, len(held_out))
        else:
            log.warning("%s. That is poor: prefer --precision fp32.", measured)
    if not held_out:
        log.warning("With a single input, the accuracy of int8 cannot be measured.")
    return replace(plan, precision=replace(precision, cosines=cosines))


def calibrated_for_file(
    plan: Plan, source: Source, resources: Resources, earlier: Mapping[str, Any] | None
) -> tuple[Plan, dict[str, str]]:
    """Also the attributes to store. A continued run takes the ranges that its file began with."""
    if not plan.precision.needs_calibration:
        return plan, {}
    if earlier:
        ranges = json.loads(earlier["int8_ranges"])
        gains = json.loads(earlier.get("int8_gains", "{}"))
        return replace(plan, precision=replace(plan.precision, ranges=ranges, gains=gains)), {}
    plan = calibrated(plan, source.inputs(_spread(range(len(source)), SAMPLE_SIZE)), resources)
    found = plan.precision
    stored = {"int8_ranges": found.ranges, "int8_gains": found.gains, "int8_cosine": found.cosines}
    return plan, {name: json.dumps(value) for name, value in stored.items()}


def _pieces_of(plan: Plan, sample: Sequence[Input], resources: Resources) -> Iterator[Piece]:
    """Videos give their first few."""
    with Session(resources) as session:
        for each in sample:
            for part in islice(plan.split([each], {}), -(-SAMPLE_SIZE // len(sample))):
                yield from session.pieces(plan, [part])[0]


def _spread(items: Sequence[_T], most: int) -> list[_T]:
    """Evenly spaced, since inputs are often sorted by class."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).tolist()
    return [items[round(at)] for at in places]


def _extremes(program: Program, links: Iterable[Link], feeds: Sequence[Arrays]) -> Arrays:
    """A row of lows and one of highs for each rounded value: by channel, if it is in a Link."""
    from mxinspect.engines.onnx_session import open_session, reporting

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
    session = open_session(program, max(1, cpu_budget() // len(feeds)))
    with ThreadPoolExecutor(cpu_budget()) as pool, reporting():
        passes = list(pool.map(partial(session.run, None), feeds))
    seen = {}
    for name, *found in zip(program.outputs, *passes, strict=True):
        if not np.isfinite(found).all():
            raise InputError("int8 cannot be calibrated: the network gives NaN or infinity.")
        seen[name.removesuffix("/range")] = np.stack([np.min(found, 0)[0], np.max(found, 0)[1]])
    return seen


class _Judge:
    """Compares a precision with fp32 on some pieces."""

    def __init__(self, plan: Plan, pieces: Sequence[Piece]) -> None:
        self._plan, self._pieces = plan, pieces
        self._exact = self._rows(Precision())

    def cosines(self, precision: Precision) -> dict[str, float]:
        """The mean for each layer."""
        pairs = list(zip(self._rows(precision), self._exact, strict=True))
        return {
            layer: float(np.mean([cosine(ours[layer], exact[layer]) for ours, exact in pairs]))
            for layer in self._plan.layouts
        }

    def _rows(self, precision: Precision) -> list[Arrays]:
        plan = replace(self._plan, precision=precision)
        # Winograd's weights take longer to prepare than they save on so few inputs.
        resources = Resources(winograd=False, batch_size=1, many_inputs=True)
        with ThreadPoolExecutor(resources.cpus) as pool, Session(resources) as session:
            return list(pool.map(lambda piece: session.compute(plan, [piece]), self._pieces))


def _sparing(precision: Precision, plan: Plan, pieces: Sequence[Piece]) -> Precision:
    """With the steps that rounding hurts most left in fp32."""
    judge, ranges = _Judge(plan, pieces), precision.ranges or {}

    def rounding(values: Iterable[str]) -> Precision:
        return replace(precision, ranges={value: ranges[value] for value in values})

    def loss(values: Iterable[str]) -> float:
        return 1 - min(judge.cosines(rounding(values)).values())

    program = optimise(plan.network.program)
    kept = set(values_to_round(program, loss, _LOSS_AIMED_AT))
    steps = integer_steps(program)
    if spared := [step.layer for step, ends in steps.items() if not kept.issuperset(ends)]:
        counted = f"{len(spared)} of {len(steps)} layers"
        log.info("int8 leaves %s in fp32, as rounding hurts them: %s.", counted, abridge(spared))
    return rounding(value for value in ranges if value in kept)
