"""Reading an HDF5 file, on any file system."""

import sys
from pathlib import Path

import h5py

from mxinspect.files import lacks_locks


def open_hdf5(path: Path) -> h5py.File:
    # Windows enforces a reader's lock, so that a run could no longer write its rows.
    if sys.platform != "win32":
        try:
            return h5py.File(path, "r")
        except OSError as error:
            if not lacks_locks(error):
                raise
    return h5py.File(path, "r", locking=False)
