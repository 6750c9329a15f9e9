"""How fast images reach a network that costs nothing, against two plain loops, as whole processes.

    python -m benchmarks.feed [--inputs folder rec tar] [--sizes 112 290] [--rounds 3]

mxinspect runs `extract` on one stand-in GPU, so it also lists, checks and stamps the inputs, and
writes a row of 512 values for each. The others only decode. Needs torch and a quiet machine.
"""

import argparse
import io
import struct
import sys
import tarfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.measure import WORK, measure
from benchmarks.networks import Net, make_jpeg, save, seeded_weights
from benchmarks.stand_in import WIDTH
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.signatures import RECORDIO

# By the side of the JPEGs: the side that is fed, the preset, and the number of images.
SIZES = {112: (112, "insightface", 200_000), 290: (224, "gluon", 40_000)}
DISTINCT, PER_SHARD = 500, 2000


def list_jpegs(size: int, count: int) -> Iterator[tuple[str, bytes]]:
    distinct = [make_jpeg(seed, size, size) for seed in range(DISTINCT)]
    return ((f"{n // PER_SHARD:04}/{n:07}.jpg", distinct[n % DISTINCT]) for n in range(count))


def write_folder(root: Path, jpegs: Iterator[tuple[str, bytes]]) -> None:
    for name, data in jpegs:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def write_rec(path: Path, jpegs: Iterator[tuple[str, bytes]]) -> None:
    with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
        for number, (_, data) in enumerate(jpegs):
            print(number, file.tell(), sep="\t", file=index)
            header = struct.pack("<IIfQ8x", 24 + len(data), 0, number // PER_SHARD, number)
            file.write(RECORDIO + header + data + bytes(-len(data) % 4))


def write_tar(root: Path, jpegs: Iterator[tuple[str, bytes]]) -> None:
    root.mkdir()
    for number, shard in enumerate(zip(*[jpegs] * PER_SHARD, strict=True)):
        with tarfile.open(root / f"{number:04}.tar", "w") as tar:
            for name, data in shard:
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


WRITERS = {"folder": write_folder, "rec": write_rec, "tar": write_tar}


def read_into_cache(inputs: Path) -> None:
    for path in filter(Path.is_file, [inputs, *inputs.rglob("*")]):
        path.read_bytes()


def race(kind: str, size: int, rounds: int) -> list[str]:
    (side, preset, count), folder, net = SIZES[size], WORK / f"feed-{size}", Net()
    pooled = net.add("Pooling", Entry(Node("data")), global_pool=True, kernel=(1, 1))
    graph = Graph((net.add("FullyConnected", pooled, name="fc", num_hidden=WIDTH),))
    shape, inputs, output = (1, 3, side, side), folder / f"images.{kind}", folder / "rows.h5"
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "model", graph, seeded_weights(graph, shape), {"data": shape})
    if not inputs.exists():
        WRITERS[kind](inputs, list_jpegs(size, count))

    ours = sys.executable, "-m", "benchmarks.stand_in", "extract", folder / "model", inputs
    ours += "--layer", "fc", "--preset", preset, "--gpus", 0, "-o", output, "--strict"
    script = sys.executable, Path(__file__).with_name("baseline_feed.py")
    commands = ours, (*script, "opencv", inputs, side), (*script, "dataloader", inputs, side)
    times = []
    for _ in range(rounds):
        output.unlink(missing_ok=True)
        read_into_cache(inputs)
        times.append([measure(command).seconds for command in commands])
    rates = [f"{count / median(each):,.0f}" for each in zip(*times, strict=True)]
    return rates + [f"**{median(x[other] / x[0] for x in times):.2f}**" for other in (1, 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--inputs", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        "| Images a second | mxinspect | OpenCV loop | DataLoader | To the loop | To DataLoader |"
    )
    print("|---|" + "--:|" * 5)
    for size, kind in product(options.sizes, options.inputs):
        cells = race(kind, size, options.rounds)
        print(f"| {size} px, {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
