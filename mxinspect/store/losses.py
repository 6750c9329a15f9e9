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
from mxinspect.spelling import option
from mxinspect.store.changes import Changes
from mxinspect.store.reader import RecordReader
from mxinspect.text import format_count
from mxinspect.types import Array

# An update may replace the rows of all the inputs if there are fewer than this, as little is lost.
_FEW_INPUTS = 10


def refuse_dropping(file: RecordReader, source: Source, changes: Changes) -> None:
    """Raise if a whole folder, archive or link target is gone, or most of the inputs are."""
    check = "Check that this is the right folder and that its disk is mounted."
    prune = option("--prune", True)
    if len(changes.in_other_parts) and isinstance(source, Part) and file.info.part:
        before, now = file.info.part["inputs"], len(source.whole)
        if 2 * now < before:
            raise OutputError(
                f"The job of {file.path} had {before:,} inputs, and now has {now:,}. {check} "
                f"If you removed the inputs on purpose, pass {prune} to drop their rows."
            )
    if not (dropped := len(changes.dropped)):
        return
    share = f"{dropped:,} of {format_count(changes.finished, 'finished input')}"
    if lost := _describe_lost_places(file, source, changes):
        cause = f"{abridge(lost)}. Check that every disk is mounted."
    elif 2 * dropped > changes.finished:
        cause = f"Most inputs of the earlier run are gone or unreadable. {check}"
    else:
        return
    raise OutputError(
        f"{cause} {file.path} is unchanged. If you removed the inputs on purpose, pass {prune} "
        f"to drop the rows of {share}."
    )


def refuse_other_dataset(path: Path, source: Source, changes: Changes, update: bool) -> None:
    """Raise if so many inputs have changed that they are probably others with the same names."""
    stale = changes.stale[~changes.has_failed[changes.stale]]
    are_few = len(stale) < _FEW_INPUTS
    if _is_other_dataset(source, changes.kept, stale) and not (update and are_few):
        change = "replaced or reordered" if are_few else "only reordered"
        advice = advise_on_other_run("" if update else f"the inputs were {change}")
        raise OutputError(
            f"{path} is from another run: its inputs had the same names as these, but other "
            f"content. {advice}"
        )


def advise_on_other_run(update_if: str = "") -> str:
    """Return advice for an output that cannot be continued. `update_if` is when updating helps."""
    choices = f"another output, or replace this one with {option('--overwrite', True)}."
    if not update_if:
        return f"Choose {choices}"
    return f"If {update_if}, pass {option('--update', True)}. Otherwise, choose {choices}"


def _is_other_dataset(source: Source, kept: Array, stale: Array) -> bool:
    """Tell whether all of several inputs have changed, or all of several loose files."""
    if len(stale) < 2 or not len(kept):
        return len(stale) > 1
    return not any(source.files(kept.data)) and len([*islice(source.files(stale.data), 2)]) > 1


def _describe_lost_places(file: RecordReader, source: Source, changes: Changes) -> list[str]:
    """Name each folder, archive or link whose loss explains some of the dropped inputs."""
    # If no id is the same as before, the current ids are probably relative to another folder.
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
        problem = _describe_unusable(root / folder, held_images)
        return problem and (find_lost(above, False) or f"{root / folder} {problem}")

    def explain(name: str) -> str | None:
        if is_address(name) and exists(find_local_file(name, root)):
            return None
        if is_broken_link(root / name):
            return _describe_link(root / name)
        return find_lost(posixpath.dirname(name), True)

    return list(dict.fromkeys(filter(None, map(explain, names))))


def _describe_link(link: Path) -> str:
    return f"{link} links to {link.readlink()}, which is missing"


def _describe_unusable(path: Path, held_images: bool) -> str | None:
    """Say why a folder or an archive gives no inputs, or return None if it could give some."""
    if not exists(path):
        return "is missing"
    if is_file(path):
        return "no longer contains any of its inputs"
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
