"""Bringing the outputs of earlier releases into the current form.

The first release stored no stamps. It knew its inputs by `inputs_fingerprint`, a hash of their
list and of a sample of any container, and by `inputs_witnesses`, checksums of up to 32 files.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import read_head
from mxinspect.inputs.stamps import NO_CHECKSUM, NO_STAMP
from mxinspect.store.face_methods import SINGLE_PASS
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import Status
from mxinspect.store.run_info import IDENTIFYING, RunInfo

if TYPE_CHECKING:
    from mxinspect.store.reader import RecordReader

_NOT_RUN_INFO = ("inputs_fingerprint", "inputs_witnesses", "shard_seed")
_ADDED_TO_IMAGES = {"fast_decode": False, "native": False, "mean_sha256": None}
"""The fields of Transform that the first release lacked, with the values that it implied."""
_ADDED_TO_CLIPS = {"frame_step": 1, "slow_frames": 0}
"""The fields of Sampling that earlier releases lacked. Their clips had consecutive frames."""
_ADDED_TO_FACES = {"method": SINGLE_PASS}
"""The settings of face detection that earlier releases lacked."""
_WITNESS_BYTES = 1 << 20


def read_run_info(attrs: Mapping[str, Any]) -> RunInfo:
    """Parse the attributes that any release wrote."""
    info = RunInfo.from_attrs({name: x for name, x in attrs.items() if name not in _NOT_RUN_INFO})
    if info.faces:
        info = replace(info, faces=_ADDED_TO_FACES | info.faces)
    if info.video and info.video.get("length"):
        info = replace(info, video=_ADDED_TO_CLIPS | info.video)
    if "height" in info.preprocessing:
        return replace(info, preprocessing=_ADDED_TO_IMAGES | info.preprocessing)
    return info


def make_shard_seed(attrs: Mapping[str, Any]) -> int:
    """Return the number from which the checksums of a record's shards start."""
    if "shard_seed" in attrs:
        return int(attrs["shard_seed"])
    values = {**attrs, "inputs_listing": attrs.get("inputs_fingerprint", attrs["inputs_listing"])}
    return zlib.crc32("".join(values.get(name, "") for name in IDENTIFYING).encode())


def infer_listing(file: "RecordReader", source: Source, listing: str) -> None:
    """Fill in the hash of the input list that a first-release output lacks, if its inputs match."""
    stored = file.record.attrs.get("inputs_fingerprint")
    if not file.info.inputs_listing and stored == source.fingerprint():
        file.info = replace(file.info, inputs_listing=listing)


def infer_stamps(file: "RecordReader", source: Source) -> int:
    """Set `file.stamps` for an output of the first release, from the inputs as they are now.

    An input whose stored checksum differs gets no stamp, and so is computed again. Return the
    number of inputs whose rows are kept without proof. Nothing on the disk is changed.
    """
    if "stamps" in file.input_datasets:
        return 0
    is_same_list, is_done = bool(file.info.inputs_listing), file.input_status == Status.DONE
    old = np.arange(len(source)) if is_same_list else file.find_inputs(source.ids)
    is_trusted = (old >= 0) & is_done[old]
    if not is_same_list:  # in a container an id is often just a position, which proves nothing
        is_trusted &= np.isin(
            range(len(source)), [row for row, _ in source.files(range(len(source)))]
        )

    stored = {
        int(row): x
        for row, x in json.loads(file.record.attrs.get("inputs_witnesses", "{}")).items()
    }
    witnesses = source.files(np.flatnonzero(is_trusted & np.isin(old, list(stored))).tolist())
    heads = {row: head for row, path in witnesses if (head := read_head(path, _WITNESS_BYTES))}
    changed = [row for row, head in heads.items() if f"{zlib.crc32(head):08x}" != stored[old[row]]]
    # A few edited files make no new dataset, but two folders of video frames can share every name.
    if 2 * len(changed) > len(heads) and is_done.sum() > len(heads):
        other = "its images had the same names as these, but other content"
        raise OutputError(f"{file.path} is from another run: {other}.")
    is_trusted[changed] = False

    rows, stats = np.flatnonzero(is_trusted), source.stat_all()
    checksums = np.fromiter(map(checksum, source.samples(rows.data) if len(rows) else ()), np.int64)
    file.stamps = np.zeros((len(is_done), len(NO_STAMP)), np.int64)
    file.stamps[old[rows]] = np.column_stack([stats[rows], checksums])
    return int(np.count_nonzero(checksums != NO_CHECKSUM))


def is_table_from_before_interruption(paths: OutputPaths) -> bool:
    """Tell whether a table is older than its record, which an earlier release left unfinished.

    Those releases erased the table's checksum at the start of a run, so only the times can tell.
    """
    return paths.path.stat().st_mtime_ns <= paths.record.stat().st_mtime_ns
