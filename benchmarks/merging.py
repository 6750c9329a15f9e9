"""How the time and the memory of `merge` grow with the rows, for each file type and format.

python -m benchmarks.merging [--rows 100000 1000000] [--parts 100] [--types h5 npy parquet csv]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import MXINSPECT, WORK, Measurement, measure
from mxinspect.inputs.batches import DETAILS, RowBatch
from mxinspect.inputs.names import Names
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.sources.part import Part, PartNumber
from mxinspect.store.finishing import finish_output
from mxinspect.store.formats import choose_writer
from mxinspect.store.parts import describe_part
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import split_into_blocks
from mxinspect.store.run_info import PartInfo, RunInfo

WIDTH, BATCH = 512, 1000
FACE_DETAILS = ("boxes", "landmarks", "scores")


def write_parts(folder: Path, count: int, parts: int, details: tuple[str, ...]) -> None:
    """Write HDF5 parts as `extract` would, with a random row for each of `count` photos."""
    whole = ImageFiles(folder, Names(f"person_{x // 100:06}/{x:09}.jpg" for x in range(count)))
    whole.labels = np.arange(count) // 100
    whole.classes = [f"person_{x:06}" for x in range(whole.labels[-1] + 1)]
    job = describe_part(Part(whole, PartNumber(0, parts)))
    for number in range(parts):
        about = job.copy()
        about["number"] = number
        write_part(
            folder / f"part{number}.h5", Part(whole, PartNumber(number, parts)), about, details
        )


def write_part(path: Path, part: Part, about: PartInfo, details: tuple[str, ...]) -> None:
    info = RunInfo(
        layers=["fc"],
        symbol_sha256="",
        params_sha256="",
        preprocessing={},
        postprocessing={},
        precision="fp32",
        faces={"min_score": 0.8} if details else None,
        inputs_listing=part.hash_listing(),
        part=about,
    )
    writer = choose_writer(OutputPaths(path, "hdf5"), len(part), {"fc": (WIDTH,)}, "f4", details)
    writer.create(part, info)
    random = np.random.default_rng(about["number"])
    with writer.open():
        for block in split_into_blocks(len(part), BATCH):
            rows = list(range(block.start, block.stop))
            batch = RowBatch(
                dict.fromkeys(rows, ""),
                stamps={row: tuple(random.integers(1, 2**62, 5)) for row in rows},
                owners=rows,
                features={"fc": random.random((len(rows), WIDTH), np.float32)},
                details={name: np.ones(len(rows), DETAILS[name]) for name in details},
            )
            writer.write(batch)
    finish_output(writer)


def measure_merges(
    count: int, parts: int, details: tuple[str, ...], types: list[str]
) -> list[Measurement]:
    runs = []
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        write_parts(Path(folder), count, parts, details)
        for suffix in types:
            with tempfile.TemporaryDirectory(dir=folder) as merged:
                names = f"{folder}/part*.h5", "-o", f"{merged}/all.{suffix}"
                runs.append(measure([*MXINSPECT, "merge", *names]))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--parts", type=int, default=100)
    parser.add_argument("--types", nargs="+", default=["h5", "npy", "parquet", "csv"])
    asked = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for version, details in ((1, ()), (2, FACE_DETAILS)):
        for count in asked.rows:
            runs = measure_merges(count, asked.parts, details, asked.types)
            for suffix, run in zip(asked.types, runs, strict=True):
                cost = f"{run.seconds:.1f} s, {run.peak_megabytes:.0f} MB"
                print(f"Format {version}, {count:,} rows to .{suffix}: {cost}", flush=True)


if __name__ == "__main__":
    main()
