"""Calibrating int8 on the user's own inputs, and measuring what it costs in accuracy."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxinspect.data.samples import Item
from mxinspect.engines.base import EngineOptions
from mxinspect.engines.network import Network
from mxinspect.engines.placement import engine_class
from mxinspect.errors import InputError
from mxinspect.extraction.job import Job
from mxinspect.notices import log
from mxinspect.types import Array, Arrays

SAMPLE_SIZE = 48
_HELD_OUT_EVERY = 3
_POOR_COSINE = 0.99


def spread_rows(count: int) -> list[int]:
    """Evenly spaced, since inputs are often sorted by class."""
    return sorted({round(row) for row in np.linspace(0, count - 1, SAMPLE_SIZE).tolist()})


def with_ranges(options: EngineOptions, network: Network, feeds: Iterable[Arrays]) -> EngineOptions:
    from mxinspect.engines.onnx_engine import measure_ranges

    return replace(options, ranges=measure_ranges(network, feeds, options.cpus))


def calibrated(job: Job, sample: Sequence[Item]) -> tuple[Job, dict[str, str]]:
    """The Job ready for int8, and the root attributes that record its calibration."""
    job = job.placed_on(["cpu"])
    inputs, failures = job.load(sample)
    rows = [
        {name: x[i : i + 1] for name, x in inputs.items()}
        for i in range(len(sample) - len(failures))
    ]
    if not rows:
        raise InputError("int8 cannot be calibrated: none of the sampled inputs could be read.")
    held_out = rows[1::_HELD_OUT_EVERY]
    seen = [row for index, row in enumerate(rows) if index % _HELD_OUT_EVERY != 1]
    job = replace(job, options=with_ranges(job.options, job.network, map(job.as_fed, seen)))

    cosines = _cosines_to_fp32(job, held_out) if held_out else {}
    for layer, cosine in cosines.items():
        measured = f"int8 keeps a mean cosine of {cosine:.4f} to fp32 for {layer}"
        if cosine >= _POOR_COSINE:
            log.info("%s, on %d inputs that calibration did not see.", measured, len(held_out))
        else:
            log.warning("%s. That is poor: prefer --precision fp32.", measured)
    if not held_out:
        log.warning("With a single input, the accuracy of int8 cannot be measured.")
    return job, {"int8_ranges": json.dumps(job.options.ranges), "int8_cosine": json.dumps(cosines)}


def recalibrated(job: Job, attrs: Mapping[str, Any]) -> Job:
    """A resumed run takes the ranges that its file began with."""
    return replace(job, options=replace(job.options, ranges=json.loads(attrs["int8_ranges"])))


def _cosines_to_fp32(job: Job, rows: list[Arrays]) -> dict[str, float]:
    def features(precision: str) -> list[Arrays]:
        options = replace(job.options, precision=precision, winograd=False, batch_size=1)
        engine = engine_class(job.engine)(job.network, "cpu", options)
        return [job.compute(engine, row) for row in rows]

    pairs = list(zip(features("int8"), features("fp32"), strict=True))
    return {
        layer: float(np.mean([cosine(ours[layer], exact[layer]) for ours, exact in pairs]))
        for layer in job.layouts
    }


def cosine(left: Array, right: Array) -> float:
    """1 for two arrays of zeros, which agree."""
    a, b = (np.asarray(array, np.float64).ravel() for array in (left, right))
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(np.array_equal(a, b))
