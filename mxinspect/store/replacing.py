"""Replacing the files of an output together.

The new files are made in a hidden folder. If there are several, that folder is then renamed, and
from that moment they count as the output: after a kill, the next run moves them into place.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mxinspect.errors import OutputError
from mxinspect.files import copy_permissions, draft_path, sync_file, writing
from mxinspect.store.paths import OutputPaths
from mxinspect.store.record import DRAFT


@contextmanager
def replace_output(paths: OutputPaths, advice: str = "") -> Iterator[OutputPaths]:
    """Yield the paths at which to write new files, which replace the output if the block succeeds.

    They get the permissions of the old files, and the old shards are deleted. It needs the lock.
    """
    new = _get_staged_paths(paths, DRAFT)
    with writing(paths.path, advice):
        new.path.parent.mkdir()
        try:
            for made, old in zip(new.created, paths.created, strict=True):
                copy_permissions(old, made)
            yield new
            for made in new.created:
                sync_file(made)
            if paths.is_npy:
                new.path.parent.rename(paths.replacement)
            else:
                _move_into_place(new, paths)
        finally:
            recover_output(paths)


def recover_output(paths: OutputPaths) -> None:
    """Complete a replacement that is ready, and delete all drafts. It needs the lock."""
    with writing(paths.path):
        shutil.rmtree(_get_staged_paths(paths, DRAFT).path.parent, ignore_errors=True)
        for path in paths.files:
            if (draft := draft_path(path, DRAFT)).exists():
                draft.unlink()
        if paths.replacement.exists():
            _move_into_place(_get_staged_paths(paths, "ready"), paths)


def find_read_only(paths: OutputPaths) -> Path | None:
    """Return a file of the output that may not be written, if there is one."""
    return next((x for x in paths.files if x.exists() and not os.access(x, os.W_OK)), None)


def refuse_read_only(paths: OutputPaths) -> None:
    """Raise if a file of the output may not be written. A rename would ignore its mode."""
    if path := find_read_only(paths):
        raise OutputError(f"{path} is read-only. Make it writable, or choose another output.")


def _move_into_place(new: OutputPaths, paths: OutputPaths) -> None:
    """Move files in such an order that an old one never lies beside a new one."""
    has_shards = new.shards.exists()
    if new.record.exists():
        for old in paths.created[1:]:
            old.unlink(missing_ok=True)
        if has_shards:  # so that whoever can open the record can follow its run
            new.shards.replace(paths.shards)
    for made, old in zip(new.created, paths.created, strict=True):
        if made.exists():  # or else it was moved before a kill
            made.replace(old)
    if not has_shards:
        paths.shards.unlink(missing_ok=True)
    shutil.rmtree(new.path.parent)


def _get_staged_paths(paths: OutputPaths, stage: str) -> OutputPaths:
    """Return the paths of the output's copy in the hidden folder of this stage."""
    suffix = ".h5" if paths.file_type == "hdf5" else paths.path.suffix
    return replace(paths, path=paths.replacement.with_suffix(f".{stage}") / f"rows{suffix}")
