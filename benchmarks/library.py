"""Keeping a library: checking it, what its stamps cost, and searching it against FAISS.

python -m benchmarks.library [check] [stamps] [search] [--scale 0.01]
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from statistics import median

import h5py
import numpy as np

import mxinspect
from benchmarks.measure import WORK, measure, seconds_of
from benchmarks.networks import NETWORKS, checkpoint, jpeg_folder
from mxinspect.inputs.checksums import read_and_stamp
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.reading import read_file
from mxinspect.store.record import StatusWriter

MODELS = Path(__file__).parent.parent / "models"
FILES, PHOTOS, ROWS, WIDTH, QUERIES = 200_000, 1000, 1_000_000, 512, 100

_OURS = """
import sys, numpy, mxinspect
with mxinspect.open_features(sys.argv[1]) as features:
    found = features.search(vectors=numpy.load(sys.argv[2]))
numpy.save(sys.argv[3], [[match.row for match in each.matches] for each in found])
"""
_FAISS = """
import sys, faiss, h5py, numpy
with h5py.File(sys.argv[1]) as file:
    rows = file["features/fc7_output"][:]
queries = numpy.load(sys.argv[2])
faiss.normalize_L2(rows)
faiss.normalize_L2(queries)
index = faiss.IndexFlatIP(rows.shape[1])
index.add(rows)
numpy.save(sys.argv[3], index.search(queries, 5)[1])
"""


def check(scale: float) -> None:
    """A call that finds nothing to do, against os.walk with an os.stat for each file."""
    count, model = int(FILES * scale), mxinspect.load(MODELS / "model")
    folder, output = WORK / f"library-{count}", WORK / f"library-{count}.h5"
    if not output.exists():
        digits = [path.read_bytes() for path in sorted(MODELS.glob("samples/*/*"))]
        for index in range(count):
            (place := folder / f"{index // 1000:03}").mkdir(parents=True, exist_ok=True)
            (place / f"{index:06}.png").write_bytes(digits[index % len(digits)])

    def extract() -> int:
        return mxinspect.extract(model, folder, "fc7", output).computed

    def list_and_stat() -> None:
        for place, _, names in os.walk(folder):
            for name in names:
                os.stat(os.path.join(place, name))  # noqa: PTH116, PTH118 (pathlib is slower)

    extract()
    assert not extract()
    ours, plain = np.median(
        [(seconds_of(extract), seconds_of(list_and_stat)) for _ in range(5)], axis=0
    )
    print(f"Checking {count:,} files: {ours:.2f} s, {ours / plain:.2f} times list and stat")


def stamps(scale: float) -> None:
    """Time the stamping alone, because it is far below the noise between two whole runs."""
    folder, output = jpeg_folder(WORK / "jpegs", max(8, int(PHOTOS * scale))), WORK / "stamps.h5"
    model, layer = mxinspect.load(checkpoint("mobilenetv2", WORK)), NETWORKS["mobilenetv2"].layer
    run = seconds_of(lambda: mxinspect.extract(model, folder, layer, output, overwrite=True))
    source = open_source(folder)
    inputs = list(source.stamped_inputs(range(len(source))))

    def stamp_all() -> None:
        stamps = {each.position: read_and_stamp(each.sample, each.stamp)[1] for each in inputs}
        with StatusWriter(output) as statuses:
            statuses.write_stamps(stamps)

    def read() -> None:
        for each in inputs:
            read_file(os.fspath(each.sample))

    cost = median(seconds_of(stamp_all) - seconds_of(read) for _ in range(5))
    print(f"Stamping {len(inputs):,} JPEGs: {cost:.3f} s, {cost / run:.2%} of a MobileNetV2 run")


def search(scale: float) -> None:
    """Two whole processes, each of which loads the file."""
    count, random = int(ROWS * scale), np.random.default_rng(0)
    path, queries = WORK / f"rows-{count}.h5", WORK / "queries.npy"
    np.save(queries, random.standard_normal((QUERIES, WIDTH), np.float32))
    if not path.exists():
        _random_output(path, count, random)
    scripts = {"mxinspect": _OURS, "FAISS": _FAISS}
    commands = {x: (sys.executable, "-c", scripts[x], path, queries, WORK / x) for x in scripts}
    rounds = [[measure(command) for command in commands.values()] for _ in range(3)]
    agreement = np.mean(np.equal(*(np.load(WORK / f"{name}.npy") for name in scripts)))
    print(f"Searching {count:,} rows for {QUERIES} queries; {agreement:.1%} of the matches agree")
    for name, runs in zip(scripts, zip(*rounds, strict=True), strict=True):
        peak = max(run.peak_megabytes for run in runs)
        print(f"  {name}: {median(run.seconds for run in runs):.2f} s, {peak:,.0f} MB")


def _random_output(path: Path, count: int, random: np.random.Generator) -> None:
    """The demo's output, with its rows swapped for many more."""
    draft = WORK / "draft.h5"
    model = mxinspect.load(MODELS / "model")
    mxinspect.extract(model, MODELS / "samples", "fc7", draft, overwrite=True)
    with h5py.File(draft, "r+") as file:
        for name in list(file):
            del file[name]
        file["ids"] = np.array([f"{row:07}.jpg" for row in range(count)], h5py.string_dtype())
        file["status"], file["reason"] = np.ones(count, np.uint8), np.zeros(count, np.uint8)
        rows = file.create_dataset("features/fc7_output", (count, WIDTH), np.float32)
        for start in range(0, count, 10_000):
            shape = min(10_000, count - start), WIDTH
            rows[start : start + 10_000] = random.standard_normal(shape, np.float32)
    shutil.move(draft, path)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (check, stamps, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes")
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for name in arguments.parts or parts:
        parts[name](arguments.scale)
