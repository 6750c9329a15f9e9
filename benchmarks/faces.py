"""Photos to face rows. It needs the corpus.

MXINSPECT_CORPUS=/path/to/corpus python -m benchmarks.faces [COUNT] [--without-mxnet]

It compares the search for faces with a single pass of the detector, on several kinds of photo. Then
it compares `extract` with a plain MXNet script.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

import cv2
import h5py
import numpy as np

import mxinspect
from benchmarks.measure import MXINSPECT, WORK, measure, seconds_of
from benchmarks.speed import WORKAROUNDS
from mxinspect.faces.retinaface import suppress_overlaps
from mxinspect.faces.scanner import Scanner
from mxinspect.faces.search import FoundFaces

SIZES = ((1200, 1600), (1600, 1200), (1080, 1920), (768, 1024), (3000, 4000))
WITH_PEOPLE = ("astronaut", "camera")
ROUNDS = 3
MXNET_SETTINGS = {"as installed": {}, "with fused oneDNN": {"MXNET_SUBGRAPH_BACKEND": "MKLDNN"}}


class SinglePass:
    """Stands in for FaceSearch: one pass, whose faces are not checked."""

    def __init__(self, scanner: Scanner, min_score: float, max_faces: int | None) -> None:
        self.found = scanner.scan(0, scanner.side, min_score)

    def run(self) -> FoundFaces:
        return FoundFaces(suppress_overlaps(self.found).sort_by_size(), 0)


def read_people(corpus: Path) -> list[np.ndarray]:
    return [cv2.imread(str(path)) for path in sorted(corpus.glob("faces/photos/*/*.jpg"))]


def make_portraits(corpus: Path) -> Iterator[np.ndarray]:
    """Photos of cameras' usual sizes, each of one to three people side by side."""
    people = read_people(corpus)
    for index, (height, width) in enumerate(cycle(SIZES)):
        group = [people[(index + place) % len(people)] for place in range(1 + index % 3)]
        strip = np.hstack([cv2.resize(x, (x.shape[1] * 2000 // len(x), 2000)) for x in group])
        zoom = min(height / len(strip), width / strip.shape[1])
        yield cv2.warpAffine(strip, np.eye(2, 3) * zoom, (width, height))


def make_thumbnails(corpus: Path, side: int) -> Iterator[np.ndarray]:
    """Small squares, each of one person's head and shoulders."""
    tops = [person[: person.shape[1]] for person in read_people(corpus)]
    return cycle(cv2.resize(top, (side, side), interpolation=cv2.INTER_AREA) for top in tops)


def make_crowds(corpus: Path) -> Iterator[np.ndarray]:
    """Photos of 35 people each."""
    people = make_thumbnails(corpus, 180)
    while True:
        yield np.vstack([np.hstack(list(islice(people, 7))) for _ in range(5)])


def make_scenes(corpus: Path, sizes: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Photos without people."""
    paths = [x for x in sorted(corpus.glob("images/photos/*")) if x.stem not in WITH_PEOPLE]
    for scene, size in zip(cycle(cv2.imread(str(path)) for path in paths), cycle(sizes)):
        yield cv2.resize(scene, size[::-1])


def write_album(photos: Iterator[np.ndarray], count: int) -> Path:
    folder = WORK / "album"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for index, photo in enumerate(islice(photos, count)):
        cv2.imwrite(str(folder / f"{index:04}.jpg"), photo)
    return folder


def prefix_in(folder: Path) -> str:
    return str(next(folder.glob("*-symbol.json"))).removesuffix("-symbol.json")


def rows_of(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        rows = file["features/fc1_output"][:]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def time_both_searches(extractor: mxinspect.Extractor, folder: Path) -> str:
    """Time the way from files to rows, without the start of the process."""

    def count_rows() -> int:
        return sum(len(batch.ids) for batch in extractor.batches(folder))

    single_pass = patch("mxinspect.faces.detector.FaceSearch", SinglePass)
    rows, seconds, single_seconds = count_rows(), [], []
    with single_pass:
        single_rows = count_rows()
    for _ in range(ROUNDS):
        seconds.append(seconds_of(count_rows))
        with single_pass:
            single_seconds.append(seconds_of(count_rows))
    ours, single = median(seconds), median(single_seconds)
    return (
        f"{rows} faces in {ours:.2f} s; a single pass gives {single_rows} in {single:.2f} s: "
        f"{ours / single - 1:+.0%}"
    )


def compare_with_single_pass(corpus: Path, model: str, detector: str, count: int) -> None:
    crops = cycle(cv2.imread(str(x)) for x in sorted(corpus.glob("faces/aligned/*/*.jpg")))
    albums = {
        "upright photos with faces": (make_portraits(corpus), count),
        "photos of 250 px": (make_thumbnails(corpus, 250), 4 * count),
        "crowds": (make_crowds(corpus), max(1, count // 6)),
        "tight crops of a face": (crops, 4 * count),
        "sideways photos": (map(np.rot90, make_portraits(corpus)), count),
        "photos without faces": (make_scenes(corpus, SIZES), count),
        "720p frames without faces": (make_scenes(corpus, [(720, 1280)]), count),
        "360p frames without faces": (make_scenes(corpus, [(360, 640)]), 2 * count),
    }
    with mxinspect.Extractor(mxinspect.load(model), faces=detector) as extractor:
        for name, (photos, size) in albums.items():
            print(f"{size} {name}: {time_both_searches(extractor, write_album(photos, size))}")


def compare_with_mxnet(corpus: Path, model: str, detector: str, count: int) -> None:
    folder = write_album(make_portraits(corpus), count)
    ours, theirs = WORK / "faces.h5", WORK / "faces-mxnet.h5"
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


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int, nargs="?", default=120)
    parser.add_argument("--without-mxnet", action="store_true")
    arguments, corpus = parser.parse_args(), Path(os.environ["MXINSPECT_CORPUS"])
    detector = prefix_in(corpus / "faces/retinaface-v1")
    model = prefix_in(corpus / "trained/mobilefacenet-y1")
    compare_with_single_pass(corpus, model, detector, arguments.count)
    if not arguments.without_mxnet:
        compare_with_mxnet(corpus, model, detector, arguments.count)


if __name__ == "__main__":
    main()
