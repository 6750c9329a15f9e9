"""MobileNetV2 on JPEGs of 12 megapixels, with and without --fast-decode, as whole processes.

python -m benchmarks.photos [COUNT]
"""

import sys
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.networks import NETWORKS, checkpoint

SIZE, DISTINCT, ROUNDS = (4032, 3024), 8, 3
QUALITIES = 85, 92  # the time of fast decoding depends on the size of the file


def photo_folder(count: int, quality: int) -> Path:
    """Write JPEGs that are as large on disk as a phone's photos. Most are hard links."""
    folder = WORK / f"photos-{count}-{quality}"
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        if (path := folder / f"{index:05}.jpg").exists():
            continue
        if index >= DISTINCT:
            path.hardlink_to(folder / f"{index % DISTINCT:05}.jpg")
            continue
        random = np.random.default_rng(index)
        octaves = (
            cv2.resize(random.standard_normal((cells, cells, depth), np.float32) * spread, SIZE)
            for cells, depth, spread in ((4, 3, 55), (40, 3, 25), (400, 1, 14), (2400, 1, 5))
        )
        pixels = np.clip(128 + sum(map(np.atleast_3d, octaves)), 0, 255).astype(np.uint8)
        cv2.imwrite(str(path), pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return folder


def compare(count: int, quality: int) -> None:
    spec, folder = NETWORKS["mobilenetv2"], photo_folder(count, quality)
    command = *MXINSPECT, "extract", checkpoint("mobilenetv2", WORK), folder
    options = "-l", spec.layer, "--preset", spec.preset, "-o", WORK / "photos.h5", "--overwrite"
    rounds = [
        [measure([*command, *options, *flag]).seconds for flag in ([], ["--fast-decode"])]
        for _ in range(ROUNDS)
    ]
    whole, fast = (count / median(seconds) for seconds in zip(*rounds, strict=True))
    ratios = sorted(slow / quick for slow, quick in rounds)
    megabytes = (folder / "00000.jpg").stat().st_size / 1e6
    print(
        f"{count} photos of {megabytes:.1f} MB: {whole:.1f} a second, or {fast:.1f} with "
        f"--fast-decode. That is {median(ratios):.2f} times ({ratios[0]:.2f}–{ratios[-1]:.2f})."
    )


if __name__ == "__main__":
    for quality in QUALITIES:
        compare(int(sys.argv[1]) if sys.argv[1:] else 500, quality)
