"""Changing a record's attributes, and adding the datasets that an earlier release did not write.

HDF5's metadata cannot be changed safely in place, so this copies the whole record.
"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from mxinspect.files import reserve_disk_space, write_atomically
from mxinspect.inputs.sources.folders import exists
from mxinspect.inputs.stamps import STAMP
from mxinspect.store import npy
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import DRAFT, HEADER_BYTES, estimate_text_room
from mxinspect.store.run_info import RunInfo
from mxinspect.store.writer import make_companion_datasets
from mxinspect.types import Array, Arrays

_LOCATIONS = ("model", "detector", "inputs_root")
_AMENDABLE = (*_LOCATIONS, "inputs_listing", "part", "decoder_revision", "lists_videos")


@dataclass(frozen=True)
class Amendment:
    """The attributes and datasets to add to a record. It is false if there are none."""

    attrs: dict[str, Any]
    datasets: Arrays

    @classmethod
    def find(cls, file: RecordReader, wanted: RunInfo, old_table: Array) -> "Amendment":
        """Compare a record with the RunInfo that it should have, and with the current format."""
        attrs, stored = wanted.to_attrs(), file.record.attrs
        names = [x for x in _AMENDABLE if x in attrs and x not in wanted.others]
        companions = make_companion_datasets(file.paths, old_table)
        datasets = {name: x for name, x in companions.items() if name not in file.record}
        if "stamps" not in file.input_datasets:
            datasets["stamps"] = file.stamps.view(STAMP).ravel()
        if file.rows_path != file.paths.record and "row_checksums" not in file.record:
            datasets["row_checksums"] = npy.checksum_array(file.open_layer(file.find_layer(None)))
        return cls({x: attrs[x] for x in names if stored.get(x) != attrs[x]}, datasets)

    def __bool__(self) -> bool:
        return bool(self.attrs or self.datasets)

    def apply(self, record: Path) -> None:
        """Replace the record with an amended copy. Raises OutputError if there is no room."""
        more = estimate_text_room([str(x) for x in self.attrs.values()]) + 4 * HEADER_BYTES
        more += sum(values.nbytes + HEADER_BYTES for values in self.datasets.values())
        with write_atomically(record, DRAFT) as draft:
            reserve_disk_space(draft, record.stat().st_size + more)
            shutil.copyfile(record, draft)
            with h5py.File(draft, "r+", locking=False) as file:
                file.attrs.update(self.attrs)
                file.update(self.datasets)


def with_current_paths(stored: RunInfo, today: RunInfo) -> RunInfo:
    """Return `stored` with the current paths of the inputs, and of each model that has a path."""
    has_path = bool(today.model and today.model.get("symbol"))
    return replace(
        stored,
        model=today.model if has_path else stored.model,
        detector=today.detector or stored.detector,
        inputs_root=today.inputs_root,
    )


def has_missing_paths(info: RunInfo) -> bool:
    """Tell whether the model, the detector or the inputs are no longer where the output says."""
    model = info.model or {}
    paths = model.get("symbol"), model.get("params"), model.get("mean")
    return not all(exists(Path(x)) for x in (*paths, info.detector, info.inputs_root) if x)
