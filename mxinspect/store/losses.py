"""Stopping a run that would drop or replace rows by mistake, as when a disk is not mounted."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from mxinspect.errors import OutputError, abridge
from mxinspect.inputs.file_names import ImageFilter
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import exists, is_broken_link, is_file, list_files, read_head
from mxinspect.inputs.sources.part import Part
from mxinspect.inputs.tables.addresses import find_local_file, is_address
from mxinspect.store.changes import Changes
from mxinspect.store.reader import RecordReader
from mxinspect.types import Array

_WORTH_GUARDING = 10  # --update may replace all the inputs if they are fewer: they are soon redone


def refuse_dropping(file: RecordReader, source: Source, changes: Changes) -> None:
    """Raise if a whole folder, archive or link target is gone, or most of the inputs are."""
    if len(changes.passed_on) and isinstance(source, Part) and file.info.part:
        before, now = file.info.part["inputs"], len(source.whole)
        if 2 * now < before:
            raise OutputError(
                f"The job of {file.path} had {before:,} inputs, and now has {now:,}. Is this the "
                "right folder, and is its disk mounted? To drop their rows, pass --prune."
            )
    if not (dropped := len(changes.dropped)):
        return
    if lost := _describe_lost_places(file, source, changes):
        raise OutputError(
            f"{abridge(lost)}. Is a disk not mounted? {file.path} is unchanged. To drop the rows "
            f"of {dropped:,} of its {changes.finished:,} inputs, pass --prune."
        )
    if 2 * dropped > changes.finished:
        raise OutputError(
            f"{dropped:,} of the {changes.finished:,} finished inputs of {file.path} are gone or "
            "unreadable. Is this the right folder, and is its disk mounted? To drop their rows, "
            "pass --prune."
        )


def refuse_other_dataset(path: Path, source: Source, changes: Changes, update: bool) -> None:
    """Raise if so many inputs have changed that they are probably others with the same names."""
    stale = changes.stale[~changes.has_failed[changes.stale]]
    are_few = len(stale) < _WORTH_GUARDING
    if _is_other_dataset(source, changes.kept, stale) and not (update and are_few):
        harmless = "were replaced or reordered" if are_few else "are only in another order"
        raise OutputError(
            f"{path} is from another run: its inputs had the same names as these, but other "
            "content. Choose another output, or replace it with --overwrite."
            + ("" if update else f" If they {harmless}, pass --update.")
        )


def _is_other_dataset(source: Source, kept: Array, stale: Array) -> bool:
    """Tell whether all of several inputs have changed, or all of several loose files."""
    if len(stale) < 2 or not len(kept):
        return len(stale) > 1
    return not any(source.files(kept.data)) and len([*islice(source.files(stale.data), 2)]) > 1


def _describe_lost_places(file: RecordReader, source: Source, changes: Changes) -> list[str]:
    """Name each folder, archive or link whose loss explains some of the dropped inputs."""
    # If no id is the same as before, today's ids are probably relative to another folder.
    root = source.root() if len(changes.present) else Path(file.info.inputs_root)
    names = file.read_input_ids(changes.dropped)
    dropped = _count_by_folder(names)
    present = _count_by_folder(file.read_input_ids(changes.present))
    kept = _count_by_folder(file.read_input_ids(np.unique(changes.origins[changes.kept])))

    @cache
    def find_lost(folder: str, held_images: bool) -> str | None:
        """Describe the outermost lost place among this folder and those above it."""
        if folder not in dropped or present[folder] or kept[folder] >= dropped[folder]:
            return None  # it is still in use, or was renamed
        above = posixpath.dirname(folder)
        if any(map(is_file, (root / folder).parents)):  # it is a folder within an archive
            return find_lost(above, False)
        if is_broken_link(root / folder):
            return _describe_link(root / folder)
        fault = _find_fault(root / folder, held_images)
        return fault and (find_lost(above, False) or f"{root / folder} {fault}")

    def explain(name: str) -> str | None:
        if is_address(name) and exists(find_local_file(name, root)):
            return None
        if is_broken_link(root / name):
            return _describe_link(root / name)
        return find_lost(posixpath.dirname(name), True)

    return list(dict.fromkeys(filter(None, map(explain, names))))


def _describe_link(link: Path) -> str:
    return f"{link} links to {link.readlink()}, which is missing"


def _find_fault(path: Path, held_images: bool) -> str | None:
    """Say why a folder or an archive gives no inputs, or return None if it could give some."""
    if not exists(path):
        return "is missing"
    if is_file(path):
        return "gives none of its inputs"
    admits = ImageFilter(videos=True).accepts if held_images else lambda *_: True
    try:
        if any(read_head(path / name) for name in list_files(path, admits)):
            return None
    except OSError:
        return "is unreadable"
    return "is empty or unreadable"


def _count_by_folder(ids: Iterable[str]) -> Counter[str]:
    """Count the ids that lie in each folder, at any depth."""
    counts = Counter[str]()
    for folder, count in Counter(map(posixpath.dirname, ids)).items():
        counts.update(dict.fromkeys(_list_folders_upwards(folder), count))
    return counts


def _list_folders_upwards(folder: str) -> Iterator[str]:
    while folder.strip("/"):
        yield folder
        folder = posixpath.dirname(folder)
