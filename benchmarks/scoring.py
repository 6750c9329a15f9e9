"""Searching and scoring probes against a gallery, at two sizes, as whole processes.

python -m benchmarks.scoring [GALLERY_ROWS]
"""

import sys
from pathlib import Path

import numpy as np

import mxinspect
from benchmarks.measure import MXINSPECT, WORK, measure
from tests.networks import dense, model_of, variable

WIDTH, ROWS_PER_CLASS, ROWS_PER_PROBE = 512, 10, 10


def store(name: str, centres: np.ndarray, count: int) -> Path:
    """Write an output whose rows lie around the centres of their classes."""
    random = np.random.default_rng(count)
    labels = random.integers(0, len(centres), count)
    rows = centres[labels] + random.standard_normal((count, WIDTH), np.float32)
    np.savez(inputs := WORK / f"{name}.npz", data=rows, label=labels)
    data = variable("data", __shape__=f"(1, {WIDTH})")
    model = model_of(dense("fc", data, WIDTH), fc_weight=np.eye(WIDTH, dtype=np.float32))
    return mxinspect.extract(model, inputs, "fc", WORK / f"{name}.h5", overwrite=True).path


def main(largest: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    for count in (largest // 2, largest):
        shape = count // ROWS_PER_CLASS, WIDTH
        centres = np.random.default_rng(0).standard_normal(shape, np.float32)
        probes = count // ROWS_PER_PROBE
        files = store("gallery", centres, count), store("probes", centres, probes)
        for command in (["search"], ["score"], ["score", "--errors"]):
            run = measure([*MXINSPECT, *command, *files])
            cost = f"{run.seconds:.1f} s, {run.peak_megabytes:,.0f} MB"
            print(f"{' '.join(command)}, {probes:,} probes against {count:,} rows: {cost}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
