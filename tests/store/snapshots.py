"""Copies of a folder as a kill would leave it at each step of a run."""

import shutil
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from mxinspect.store import format1, format2, record


@contextmanager
def snapshots_of(folder, wanted):
    """Copy the folder just before each of the wanted changes to the disk."""
    steps, snapshots = count(), []

    def mortal(change):
        def change_or_die(*arguments, **keywords):
            if (step := next(steps)) in wanted:
                snapshots.append(shutil.copytree(folder, folder.with_name(f"snapshot{step}")))
            return change(*arguments, **keywords)

        return change_or_die

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink", "mkdir"):
            patch.setattr(Path, name, mortal(getattr(Path, name)))
        for writer in record, format2:
            patch.setattr(writer, "write_all", mortal(writer.write_all))
        patch.setattr(format1, "COMMIT_SECONDS", 60)  # so that only one thread writes at a time
        yield snapshots
