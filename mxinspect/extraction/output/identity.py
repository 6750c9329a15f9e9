"""What makes two runs the same run, so that one may finish the other's file."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.data.folders import read_head
from mxinspect.data.source import Source
from mxinspect.errors import OutputError
from mxinspect.extraction.binding import Cut
from mxinspect.extraction.job import Job
from mxinspect.extraction.output.layout import Layout, Status, Unavailable, map_npy, open_output
from mxinspect.ops.shapes import resized
from mxinspect.types import Array

_WITNESSES, _WITNESS_BYTES = 16, 1 << 20

# Root attribute -> what to call it when it differs.
_COMPARED = {
    "layers": "the layers",
    "symbol_sha256": "the model's graph",
    "params_sha256": "the model's weights",
    "inputs_fingerprint": "the list of inputs",
    "preprocessing": "the preprocessing",
    "postprocessing": "the postprocessing",
    "precision": "the precision",
    "dtype": "the stored type",
}


def identify(cut: Cut, job: Job, source: Source, layout: Layout) -> dict[str, str]:
    """Only the part of the model that the layers need counts, and their order does not."""
    layers = sorted(cut.outputs)
    symbol = dump_symbol(cut.graph.cut(cut.outputs[layer] for layer in layers))
    params = hashlib.sha256()
    for name, array in sorted(cut.weights.items()):
        params.update(f"{name}{array.dtype.str}{array.shape}".encode())
        params.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    tensors = {name: resized(f.shape, f.batch_axis) for name, f in job.network.feeds.items()}
    preprocessing = asdict(job.preprocessing) if job.preprocessing else {"tensors": tensors}
    return {
        "layers": json.dumps(layers),
        "symbol_sha256": hashlib.sha256(symbol.encode()).hexdigest(),
        "params_sha256": params.hexdigest(),
        "inputs_fingerprint": source.fingerprint(),
        "inputs_witnesses": json.dumps(_witnesses(source)),
        "preprocessing": json.dumps(preprocessing, sort_keys=True),
        "postprocessing": json.dumps(asdict(job.postprocessing), sort_keys=True),
        "precision": job.options.precision,
        "dtype": layout.dtype.name,
    }


def attrs_to_resume(layout: Layout, identity: Mapping[str, str]) -> dict[str, Any] | None:
    """The root attributes of this run's own earlier output; None if there is no output yet."""
    existing = [path for path in layout.paths if path.exists()]
    if not existing:
        return None
    try:
        if layout.record_path not in existing:
            raise OutputError(f"{existing[0]} was not written by mxinspect.")
        with open_output(layout.record_path) as file:
            stored, status = dict(file.attrs), file["status"][:]
        differences = _differences(stored, identity)
        if not differences and _has_other_images(stored, identity, status):
            differences = ["its images had the same names as these, but other content"]
        if differences:
            raise OutputError(f"{layout.path} is from another run: {'; '.join(differences)}.")
        if missing := [path for path in layout.paths if path not in existing]:
            raise OutputError(f"{layout.record_path} is from a run whose {missing[0]} is gone.")
        if layout.is_npy and len(map_npy(layout.path)) != layout.count:
            raise OutputError(f"{layout.path} was altered since its run.")
    except Unavailable:
        raise
    except OutputError as error:
        raise OutputError(
            f"{error} Choose another output, or replace it with --overwrite."
        ) from None
    return stored


def _witnesses(source: Source) -> dict[int, str]:
    """Checksums of the first few image files and of some from all over the list, by row."""
    count = len(source)
    rows = sorted({*range(min(count, _WITNESSES)), *range(0, count, -(-count // _WITNESSES))})
    heads = {row: read_head(path, _WITNESS_BYTES) for row, path in source.files(rows)}
    return {row: f"{zlib.crc32(head):08x}" for row, head in heads.items() if head}


def _has_other_images(stored: Mapping[str, Any], wanted: Mapping[str, str], status: Array) -> bool:
    """Two folders of video frames can share every name. A few edited files make no new dataset."""
    old, new = (json.loads(attrs["inputs_witnesses"]) for attrs in (stored, wanted))
    same = [old[row] == new[row] for row in old.keys() & new if status[int(row)] == Status.DONE]
    return same.count(False) > same.count(True)


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, str]) -> list[str]:
    changed = [key for key in _COMPARED if stored.get(key) != wanted[key]]
    if "layers" in changed:  # other layers need other weights, which says nothing about the model
        changed = [key for key in changed if not key.endswith("sha256")]
    return [
        f"{_COMPARED[key]} changed{_detail(key, stored.get(key), wanted[key])}" for key in changed
    ]


def _detail(key: str, old: Any, new: str) -> str:
    if old is None or key.endswith(("sha256", "fingerprint")):
        return ""
    if not key.endswith("processing"):
        return f" (from {old} to {new})"
    before, after = json.loads(old), json.loads(new)
    fields = [field for field in before | after if before.get(field) != after.get(field)]
    return f" ({', '.join(f'{f} from {before.get(f)} to {after.get(f)}' for f in fields)})"
