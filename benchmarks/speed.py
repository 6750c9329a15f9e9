"""mxinspect against tuned MXNet, end to end, as whole processes that take turns.

    python -m benchmarks.speed [CASE...] [--rounds 3] [--seconds 20]

Needs the mxnet extra and a quiet machine.
"""

import argparse
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import h5py
import numpy as np

import mxinspect
from benchmarks.measure import MXINSPECT, WORK, Measurement, measure
from benchmarks.networks import NETWORKS, checkpoint, jpeg_folder
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.cpus import count_usable_cpus
from mxinspect.model import view_of
from mxinspect.types import Array

TUNED = {"OMP_NUM_THREADS": str(count_usable_cpus()), "MXNET_MKLDNN_ENABLED": "1"}
# MXNet's fused dense layer fails on what MobileFaceNet's last convolution hands it.
WORKAROUNDS = {"mobilefacenet": {"MXNET_DISABLE_MKLDNN_FC_OPT": "1"}}
OURS, THEIRS = WORK / "ours.h5", WORK / "theirs.h5"


@dataclass(frozen=True)
class Case:
    network: str
    flags: tuple[str, ...] = ()
    reference: str = "mxnet"
    """"mxnet", or mxinspect without Winograd ("direct") or denormals ("clean")."""
    images: int | None = None
    """By default, as many as give mxinspect the seconds of work that were asked for."""


CASES = {
    **{name: Case(name) for name in NETWORKS},
    "arcface50-one": Case("arcface50", images=1),
    "resnet50-int8": Case("resnet50", ("--precision", "int8")),
    "mobilenetv2-denormal": Case("mobilenetv2", reference="clean"),
    "resnet50-winograd": Case("resnet50", reference="direct"),
}


def run_mxinspect(prefix: Path, name: str, images: Path, output: Path, *flags: str) -> Measurement:
    network = NETWORKS[name]
    output.unlink(missing_ok=True)
    options = "--layer", network.layer, "--preset", network.preset, "-o", output, *flags
    # The file appears once the first rows are computed, and they are written straight away.
    return measure([*MXINSPECT, "extract", prefix, images, *options], milestone=output.exists)


def run_mxnet(prefix: Path, name: str, images: Path) -> Measurement:
    network, started = NETWORKS[name], Path(f"{THEIRS}.started")
    started.unlink(missing_ok=True)
    script = Path(__file__).with_name("baseline.py")
    batch = min(network.batch, len(list(images.iterdir())))
    arguments = prefix, images, network.layer, network.size, network.preset, batch, THEIRS
    settings = TUNED | WORKAROUNDS.get(name, {})
    return measure([sys.executable, script, *arguments], settings, started.exists)


def with_denormals(prefix: Path) -> Path:
    """Write a copy in which a third of each convolution's filters are denormal numbers."""
    model, copy = mxinspect.load(prefix), WORK / "denormal" / prefix.name
    weights = {name: array for part in model.get_params() for name, array in part.items()}
    for array in weights.values():
        if array.ndim == 4:
            array[::3] *= np.float32(1e-39)
    write_checkpoint(copy, view_of(model).graph, weights)
    shutil.copy(prefix.with_name("model-shapes.json"), copy.parent)
    return copy


def rows_of(path: Path) -> Array:
    with h5py.File(path) as file:
        (features,) = file["features"].values()
        return features[:]


def compare(case: Case, rounds: int, seconds: float) -> list[str]:
    name, clean = case.network, checkpoint(case.network, WORK)
    prefix = with_denormals(clean) if case.reference == "clean" else clean

    def ours(images: Path) -> Measurement:
        return run_mxinspect(prefix, name, images, OURS, *case.flags)

    def theirs(images: Path) -> Measurement:
        if case.reference == "mxnet":
            return run_mxnet(clean, name, images)
        flags = ["--no-winograd"] if case.reference == "direct" else []
        return run_mxinspect(clean, name, images, THEIRS, *flags)

    batch = NETWORKS[name].batch  # whole batches, so that the baseline never binds again
    count = 4 * batch
    while not case.images:  # until the faster side has enough work after its first rows
        trial = ours(jpeg_folder(WORK, count))
        working = trial.seconds - (trial.milestone_seconds or 0)
        if working > seconds / 8:
            count = batch * math.ceil(1.15 * count * seconds / working / batch)
            break
        count *= 4
    count = case.images or count
    images = jpeg_folder(WORK, count)
    pairs = [(ours(images), theirs(images)) for _ in range(rounds)]

    def both(figure: str, digits: int) -> str:
        sides = zip(*pairs, strict=True)
        return " / ".join(
            f"{median(getattr(m, figure) for m in side):.{digits}f}" for side in sides
        )

    ratios = sorted(other.seconds / own.seconds for own, other in pairs)
    rates = (count / median(m.seconds for m in side) for side in zip(*pairs, strict=True))
    actual, expected = rows_of(OURS), rows_of(THEIRS)
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    return [
        f"{count:,}",
        " / ".join(f"{rate:.1f}" for rate in rates),
        f"**{median(ratios):.2f}** ({ratios[0]:.2f}–{ratios[-1]:.2f})",
        both("peak_megabytes", 0),
        both("milestone_seconds", 1),
        "" if case.reference == "clean" else f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    print("| Case | Images | Images/s | Ratio | Peak MB | First row, s | Error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.cases or CASES:
        cells = compare(CASES[name], arguments.rounds, arguments.seconds)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
