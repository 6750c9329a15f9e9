"""How a run grows with its inputs, how fast one writer is, and what Ray costs.

python -m benchmarks.scale [inputs] [writer] [ray]
"""

import sys
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.networks import checkpoint, jpeg_folder
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.opening import open_source
from mxinspect.store.formats import choose_writer
from mxinspect.store.paths import OutputPaths
from mxinspect.store.run_info import RunInfo

OUTPUT = WORK / "scale.h5"


def tiny_network() -> Path:
    """Write a network so small that a run shows only the overhead of each input."""
    head = Node.apply(
        "FullyConnected", "fc", Entry(Node("data")), Entry(Node("w")), num_hidden=8, no_bias=True
    )
    write_checkpoint(WORK / "tiny/model", Graph((head,)), {"w": np.ones((8, 64), np.float32)})
    return WORK / "tiny/model"


def linked_folder(count: int) -> Path:
    """`count` names, a thousand to a class, with each class's names linked to one small image."""
    root = WORK / f"links-{count}"
    for label in range(count // 1000):
        folder = root / f"person_{label:06}"
        if not folder.exists():
            folder.mkdir(parents=True)
            cv2.imwrite(str(folder / "photo_000000.png"), np.full((8, 8), label % 256, np.uint8))
            for index in range(1, 1000):
                (folder / f"photo_{index:06}.png").hardlink_to(folder / "photo_000000.png")
    return root


def inputs() -> None:
    options = "-l", "fc", "--shape", "1,1,8,8", "-o", OUTPUT, "--overwrite"
    few, many = (
        measure([*MXINSPECT, "extract", tiny_network(), linked_folder(count), *options])
        for count in (100_000, 1_000_000)
    )
    growth = (many.peak_megabytes - few.peak_megabytes) * 2**20 / 900_000
    print(
        f"100,000 to 1,000,000 files: {few.seconds:.1f} to {many.seconds:.1f} s "
        f"({many.seconds / few.seconds:.1f} times), {few.peak_megabytes:.0f} to "
        f"{many.peak_megabytes:.0f} MB ({growth:.0f} bytes an input)"
    )


def writer() -> None:
    count, size = 512_000, 256
    source = open_source(np.zeros((count, 1), np.float32))
    hashes = {"symbol_sha256": "", "params_sha256": ""}
    info = RunInfo(layers=["fc"], **hashes, preprocessing={}, postprocessing={}, precision="fp32")
    for width in (512, 2048):
        output = choose_writer(OutputPaths(OUTPUT, "hdf5"), count, {"fc": (width,)}, "float32", ())
        features = {"fc": np.random.default_rng(0).random((size, width), np.float32)}
        start = time.perf_counter()
        output.create(source, info)
        created = time.perf_counter()
        with output.open():
            for first in range(0, count, size):
                rows = range(first, first + size)
                output.write(RowBatch(dict.fromkeys(rows, ""), owners=[*rows], features=features))
        rate = count / (time.perf_counter() - created)
        print(
            f"Rows of {width}: {rate:,.0f} a second, after {created - start:.1f} s to create them"
        )


def ray() -> None:
    count = 1000
    command = *MXINSPECT, "extract", checkpoint("mobilenetv2", WORK), jpeg_folder(WORK, count)
    options = "-l", "flatten", "--preset", "gluon", "-o", OUTPUT, "--overwrite"
    runs: dict[str, list[tuple[float, float]]] = {"": [], "--ray=local": []}
    for flag in list(runs) * 3:
        OUTPUT.unlink(missing_ok=True)
        run = measure([*command, *options, *flag.split()], milestone=OUTPUT.exists)
        first = run.milestone_seconds or 0
        runs[flag].append((first, count / (run.seconds - first)))
    for flag, figures in runs.items():
        first, rate = map(median, zip(*figures, strict=True))
        print(f"{flag or 'local'}: first row after {first:.1f} s, then {rate:.0f} images a second")


if __name__ == "__main__":
    for part in (inputs, writer, ray):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    OUTPUT.unlink(missing_ok=True)
