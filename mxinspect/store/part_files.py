"""Finding the outputs of a job's parts, and checking that they make exactly one whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.errors import OutputError, abridge
from mxinspect.store.additions import has_edited_listing
from mxinspect.store.formats import open_checked_record, read_record
from mxinspect.store.paths import OutputPaths, find_owner, may_be_output
from mxinspect.store.reader import RecordReader
from mxinspect.store.run_info import PartInfo, RunInfo
from mxinspect.text import format_count
from mxinspect.types import Shape

_SHOWN = 20
_CALIBRATION_NOISE = 1e-3  # other CPUs round the trial run differently; a step of int8 is 4e-3


@dataclass(frozen=True)
class PartFile:
    """The output of a part. It is open only while it is read, as there may be thousands."""

    paths: OutputPaths
    info: RunInfo
    part: PartInfo
    row_shapes: dict[str, Shape]
    inputs: int
    rows: int
    pending: int
    version: list[tuple[int, ...]]
    """The result of `_read_version` before the part was read, to detect later changes."""

    @classmethod
    def read(cls, paths: OutputPaths) -> "PartFile":
        if (path := paths.path).is_dir():
            raise OutputError(f"{path} is a folder. Name the parts, such as {path / 'part*'}.")
        version = _read_version(paths)
        if path.exists() and not paths.record.exists():
            raise OutputError(
                f"{path} has no {paths.record.name} beside it. `mxinspect extract` writes that "
                "file, and a merge needs it."
            )
        if path.exists() and not may_be_output(path):
            raise OutputError(
                f"{path} is not a feature file, or is truncated. Name only the parts."
            )
        with open_checked_record(paths) as file:
            if not (part := file.info.part):
                raise OutputError(
                    f"{path} is not a part of a job. Only the outputs of "
                    "`mxinspect extract --shard` can be merged."
                )
            file.check_record()
            if has_edited_listing(file):
                raise OutputError(
                    f"The ids or labels of {paths.record} were edited after mxinspect wrote them."
                )
            shapes = {x: tuple(file.open_layer(x).shape[1:]) for x in file.info.layers}
            counts = len(file.input_status), len(file.owners), file.count_progress().pending
            return cls(paths, file.info, part, shapes, *counts, version)

    @contextmanager
    def open(self) -> Iterator[RecordReader]:
        """Open the part again, and raise if a run has written to it since it was checked."""
        with read_record(self.paths) as file:
            self._refuse_changes()
            yield file
        self._refuse_changes()

    def _refuse_changes(self) -> None:
        if _read_version(self.paths) != self.version:
            raise OutputError(
                f"{self} changed during the merge. Wait for its run to end, and merge again."
            )

    def __str__(self) -> str:
        return f"{self.paths.path} (part {self.part['number']}/{self.part['parts']})"


def read_parts(names: Iterable[Path]) -> list[PartFile]:
    """Return the parts in their order, or raise unless they are all of one job, and finished.

    A glob may also match companion files, such as `x.run.h5`. Each is replaced by its output.
    """
    owners = [(path, find_owner(path)) for path in names]
    outputs = [path for path, owner in owners if path == owner]
    named = {path.absolute() for path in outputs}
    outputs += dict.fromkeys(owner for _, owner in owners if owner.absolute() not in named)
    real = (path.resolve() if path.is_symlink() else path for path in outputs)
    parts = [PartFile.read(OutputPaths.for_reading(path)) for path in real]
    parts.sort(key=lambda each: each.part["number"])
    for other in parts[1:]:
        _refuse_other_job(parts[0], other)
    if faults := [*_describe_missing(parts), *_describe_doubled(parts), *_describe_pending(parts)]:
        raise OutputError("\n".join(["The parts do not make a complete job.", *faults]))
    return parts


def _read_version(paths: OutputPaths) -> list[tuple[int, ...]]:
    """Return numbers that change whenever a run writes to an output."""
    stats = (path.stat() for path in (*paths.created, paths.shards) if path.exists())
    return [(each.st_size, each.st_mtime_ns) for each in stats]


def _refuse_other_job(first: PartFile, other: PartFile) -> None:
    """Raise if two parts differ in anything but their share of the inputs."""
    one, two, both = first.part, other.part, f"{first} and {other}"
    if differences := _list_recipe_differences(first, other):
        raise OutputError(f"{both} have different recipes: {'; '.join(differences)}.")
    if one["parts"] != two["parts"]:
        raise OutputError(f"{both} are from jobs with different numbers of parts.")
    if one["inputs_listing"] != two["inputs_listing"]:
        counts = f"of {one['inputs']:,} and {two['inputs']:,} inputs"
        how = "with other ids or labels" if one["inputs"] == two["inputs"] else counts
        raise OutputError(
            f"{both} are from different lists of inputs, {how}. Every part must list the same "
            "paths in the same order. Make sure of that, and then run "
            "`mxinspect extract --update` for each part."
        )
    if one["first_checksum"] != two["first_checksum"]:
        raise OutputError(
            f"{both} are from different inputs: they have the same names, but the first input has "
            "other content. If it was edited during the job, extract each part again."
        )
    if not _is_calibrated_alike(first.info, other.info):
        raise OutputError(
            f"{both} have different int8 calibrations, which happens if inputs change during the "
            "job. Run `mxinspect extract --overwrite` for each part."
        )


def _list_recipe_differences(first: PartFile, other: PartFile) -> list[str]:
    differences = first.info.list_differences(other.info, ["inputs_listing"])
    if not differences and first.row_shapes != other.row_shapes:
        return [f"the shapes of the rows changed (from {first.row_shapes} to {other.row_shapes})"]
    return differences


def _is_calibrated_alike(one: RunInfo, two: RunInfo) -> bool:
    def are_close(these: Mapping[str, Any], those: Mapping[str, Any]) -> bool:
        return these.keys() == those.keys() and all(
            np.allclose(x, those[name], 0, _CALIBRATION_NOISE * np.abs(x).max())
            for name, x in these.items()
        )

    pairs = (one.int8_ranges, two.int8_ranges), (one.int8_gains, two.int8_gains)
    return all(are_close(these or {}, those or {}) for these, those in pairs)


def _describe_missing(parts: Sequence[PartFile]) -> list[str]:
    total, found = parts[0].part["parts"], {each.part["number"] for each in parts}
    if not (count := total - len(found)):
        return []
    shown = list(islice((f"{x}/{total}" for x in range(total) if x not in found), _SHOWN))
    rest = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return [f"Missing: {', '.join(shown)}{rest}."]


def _describe_doubled(parts: Sequence[PartFile]) -> list[str]:
    files = defaultdict(list)
    for each in parts:
        files[f"{each.part['number']}/{each.part['parts']}"].append(str(each.paths.path))
    doubled = [f"{which} ({' and '.join(x)})" for which, x in files.items() if len(x) > 1]
    return [f"Given more than once: {abridge(doubled, _SHOWN)}."] if doubled else []


def _describe_pending(parts: Sequence[PartFile]) -> list[str]:
    lacking = [
        f"{x} lacks {x.pending:,} of {format_count(x.inputs, 'input')}" for x in parts if x.pending
    ]
    advice = "Run `mxinspect extract` again for each unfinished part."
    return [f"Unfinished: {abridge(lacking, _SHOWN)}. {advice}"] if lacking else []
