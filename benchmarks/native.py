"""Images of 500 sizes at `--size native`, against as many pixels at one size.

python -m benchmarks.native [NETWORK]...
"""

import sys
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.networks import NETWORKS, checkpoint

COUNT, SIDE = 500, 224


def folder_of(name: str, sizes: list[tuple[int, int]]) -> Path:
    folder, random = WORK / name, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for index, (height, width) in enumerate(sizes):
        picture = cv2.resize(random.integers(0, 256, (24, 24, 3), np.uint8), (width, height))
        cv2.imwrite(str(folder / f"{index:04}.jpg"), picture)
    return folder


def main(names: list[str]) -> None:
    steps = np.random.default_rng(0).choice(129**2, COUNT, replace=False)
    sizes = [(SIDE - 64 + step // 129, SIDE - 64 + step % 129) for step in steps.tolist()]
    folders = {
        "native": folder_of("mixed", sizes),
        str(SIDE): folder_of("even", [(SIDE, SIDE)] * COUNT),
    }
    pixels = sum(height * width for height, width in sizes) / (COUNT * SIDE**2)
    for name in names:
        options = (
            "-l",
            NETWORKS[name].layer,
            "--crop",
            "none",
            "-o",
            WORK / "native.h5",
            "--overwrite",
        )
        command = *MXINSPECT, "extract", checkpoint(name, WORK), *options
        rounds = [
            [measure([*command, x, "--size", size]) for size, x in folders.items()]
            for _ in range(3)
        ]
        share = median(pixels * even.seconds / mixed.seconds for mixed, even in rounds)
        peaks = " against ".join(f"{run.peak_megabytes:.0f}" for run in rounds[0])
        print(f"{name}: {share:.0%} of the rate at one size, in {peaks} MB")


if __name__ == "__main__":
    main(sys.argv[1:] or ["resnet50", "mobilenetv2"])
