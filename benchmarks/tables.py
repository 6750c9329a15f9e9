"""How the time and memory of reading a list, a manifest or a Parquet table grow with its rows.

python -m benchmarks.tables [--rows 100000 400000]
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import WORK, measure

WIDTH = 512

_READ = """
import sys
from mxinspect.inputs.landmarks import LandmarkUse
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources.one_image import ImageShape
source = open_source(sys.argv[1], taken=ImageShape(3, 112, 112, lambda: LandmarkUse(aligns=True)))
for _ in source.samples(range(len(source))):
    pass
"""


def write_tables(folder: Path, rows: int) -> Iterator[Path]:
    """Write each kind of table in turn. The lists all name one file, which is never read."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a.jpg").touch()
    labelled = {"source-ref": "s3://bucket/a.jpg", "job": 0, "job-metadata": {"class-name": "cat"}}
    lines = {
        "paths.csv": "a.jpg,cat",
        "landmarks.txt": "a.jpg 38.3 51.7 73.5 51.5 56.0 71.7 41.5 92.4 70.7 92.2 0.99",
        "output.manifest": json.dumps(labelled),
    }
    for name, line in lines.items():
        (folder / name).write_text(f"{line}\n" * rows)
        yield folder / name
    values = np.random.default_rng(0).random(rows * WIDTH, np.float32)
    tables = {
        "paths.parquet": {"path": ["a.jpg"] * rows, "label": ["cat"] * rows},
        "vectors.parquet": {"vector": pa.FixedSizeListArray.from_arrays(values, WIDTH)},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / name)
        yield folder / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=(100_000, 400_000))
    for rows in parser.parse_args().rows:
        print(f"{rows:,} rows")
        for path in write_tables(WORK / "tables", rows):
            run = measure([sys.executable, "-c", _READ, path])
            print(f"  {path.name:<16} {run.seconds:6.2f} s {run.peak_megabytes:6.0f} MB")
            path.unlink()


if __name__ == "__main__":
    main()
