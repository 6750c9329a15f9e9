"""The output file, format version 1."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from mxinspect.data.samples import Reason
from mxinspect.data.sources import Source
from mxinspect.extraction.pipeline import Batch
from mxinspect.files import written_aside
from mxinspect.types import Shape
from mxinspect.version import __version__

FORMAT_VERSION = 1
PENDING, DONE, FAILED = range(3)


def write_features(
    path: Path,
    source: Source,
    row_shapes: Mapping[str, Shape],
    attrs: Mapping[str, str],
    batches: Iterable[Batch],
) -> None:
    count = len(source)
    reasons = h5py.enum_dtype({reason.name.lower(): reason.value for reason in Reason}, np.uint8)
    with written_aside(path) as draft, h5py.File(draft, "w") as file:
        file.attrs.update(attrs, format_version=FORMAT_VERSION, mxinspect_version=__version__)
        file.create_dataset("ids", data=list(source.ids), dtype=h5py.string_dtype())
        status = file.create_dataset("status", (count,), np.uint8)
        reason = file.create_dataset("reason", (count,), reasons)
        for name, shape in row_shapes.items():
            file.create_dataset(f"features/{name}", (count, *shape), np.float32)
        for batch in batches:
            rows = slice(batch.rows[0], batch.rows[-1] + 1)
            for name, features in batch.features.items():
                file["features"][name][rows] = features
            reason[rows] = [batch.failures.get(row, Reason.NONE) for row in batch.rows]
            status[rows] = [FAILED if row in batch.failures else DONE for row in batch.rows]
