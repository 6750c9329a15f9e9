"""Photos to face rows, against a plain MXNet script that does the same. It needs the corpus.

MXINSPECT_CORPUS=/path/to/corpus python -m benchmarks.faces [COUNT]
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

import cv2
import h5py
import numpy as np

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.speed import WORKAROUNDS

SIZES = ((1200, 1600), (1600, 1200), (1080, 1920), (768, 1024), (3000, 4000))
ROUNDS = 3
MXNET_SETTINGS = {"as installed": {}, "with fused oneDNN": {"MXNET_SUBGRAPH_BACKEND": "MKLDNN"}}


def album(corpus: Path, count: int) -> Path:
    """Photos of cameras' usual sizes, each of one to three people side by side."""
    people = [cv2.imread(str(path)) for path in sorted(corpus.glob("faces/photos/*/*.jpg"))]
    folder = WORK / "album"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for index in range(count):
        group = [people[(index + place) % len(people)] for place in range(1 + index % 3)]
        strip = np.hstack([cv2.resize(x, (x.shape[1] * 2000 // len(x), 2000)) for x in group])
        height, width = SIZES[index % len(SIZES)]
        zoom = min(height / len(strip), width / strip.shape[1])
        photo = cv2.warpAffine(strip, np.eye(2, 3) * zoom, (width, height))
        cv2.imwrite(str(folder / f"{index:04}.jpg"), photo)
    return folder


def prefix_in(folder: Path) -> str:
    return str(next(folder.glob("*-symbol.json"))).removesuffix("-symbol.json")


def rows_of(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        rows = file["features/fc1_output"][:]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main(count: int) -> None:
    corpus = Path(os.environ["MXINSPECT_CORPUS"])
    detector = prefix_in(corpus / "faces/retinaface-v1")
    model = prefix_in(corpus / "trained/mobilefacenet-y1")
    folder, ours, theirs = album(corpus, count), WORK / "faces.h5", WORK / "faces-mxnet.h5"
    command = *MXINSPECT, "extract", model, folder, "--faces", detector, "-o", ours, "--overwrite"
    script = Path(__file__).with_name("baseline_faces.py")
    baseline = sys.executable, script, detector, model, folder, theirs

    runs = {name: [] for name in ("mxinspect", *MXNET_SETTINGS)}
    for _ in range(ROUNDS):
        runs["mxinspect"].append(measure(command))
        for name, settings in MXNET_SETTINGS.items():
            runs[name].append(measure(baseline, settings | WORKAROUNDS["mobilefacenet"]))
    cosines = (rows_of(ours) * rows_of(theirs)).sum(axis=1)
    print(f"{count} photos, {len(cosines)} faces; the least cosine to MXNet is {cosines.min():.4f}")
    seconds = {name: median(run.seconds for run in each) for name, each in runs.items()}
    for name, each in runs.items():
        label = name if name == "mxinspect" else f"MXNet {name}"
        rate, ratio = count / seconds[name], seconds[name] / seconds["mxinspect"]
        memory = f"{each[0].peak_megabytes:.0f} MB"
        print(f"{label}: {rate:.1f} photos a second in {memory}, {ratio:.2f} times our time")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 120)
