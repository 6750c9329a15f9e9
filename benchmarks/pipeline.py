"""The pipeline's own CPU time per image, in each process, with stand-in GPUs that compute nothing.

    python -m benchmarks.pipeline [--images N] [--gpus 1 2 4]

The images are JPEGs of 16 px, so nearly all that is left is Python. An interpreter runs one thread
at a time, so the calling process's share bounds the rate, however many GPUs and CPUs there are.
Each figure is the difference between a long run and a short one, which leaves out the start.
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np

import mxinspect
from benchmarks import stand_in
from benchmarks.measure import WORK
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.running.remote.processes import FEWEST_INPUTS

SIDE, PER_FOLDER = 16, 1000


def linked_jpegs(count: int) -> Path:
    root = WORK / f"tiny-jpegs-{count}"
    for label in range(count // PER_FOLDER):
        if not (folder := root / f"{label:05}").exists():
            folder.mkdir(parents=True)
            pixels = np.random.default_rng(label).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
            cv2.imwrite(str(folder / "0.jpg"), pixels)
            for index in range(1, PER_FOLDER):
                (folder / f"{index}.jpg").hardlink_to(folder / "0.jpg")
    return root


def seconds(images: Path, cards: int) -> np.ndarray:
    """Return a run's wall time, its CPU time in this process, and its CPU time in the children."""

    def now() -> np.ndarray:
        spent = os.times()
        children = spent.children_user + spent.children_system
        return np.array([time.perf_counter(), time.process_time(), children])

    settings = {"num_hidden": stand_in.WIDTH, "no_bias": True}
    head = Node.apply("FullyConnected", "fc", Entry(Node("data")), Entry(Node("w")), **settings)
    weights = {"w": np.zeros((stand_in.WIDTH, 3 * SIDE**2), np.float32)}
    model = mxinspect.Model(Checkpoint(Graph((head,)), weights))
    options = {"engine": stand_in.StandIn.name, "shape": (1, 3, SIDE, SIDE), "preset": "raw"}
    start = now()
    mxinspect.extract(
        model, images, "fc", WORK / "pipeline.h5", overwrite=True, gpus=range(cards), **options
    )
    return now() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    stand_in.install()
    few, many = linked_jpegs(FEWEST_INPUTS), linked_jpegs(FEWEST_INPUTS + options.images)
    seconds(few, 1)  # imports

    print("Microseconds per image\n")
    print("| GPUs | CPU in the calling process | CPU in other processes | Wall time |")
    print("|--:" * 4 + "|")
    for cards in options.gpus:
        rounds = [seconds(many, cards) - seconds(few, cards) for _ in range(options.rounds)]
        clock, own, others = (1e6 * median(x) / options.images for x in zip(*rounds, strict=True))
        print(f"| {cards} | {own:.1f} | {others:.1f} | {clock:.1f} |", flush=True)
    (WORK / "pipeline.h5").unlink()


if __name__ == "__main__":
    main()
