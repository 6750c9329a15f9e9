"""Opening an HDF5 file for reading, on any file system."""

import sys
from pathlib import Path

import h5py

from mxinspect.files import is_lock_unsupported


def open_hdf5(path: Path) -> h5py.File:
    """Open an HDF5 file for reading, with a lock where the system allows one."""
    # h5py's locking="best-effort" is not enough: it forgives only ENOSYS, and fails on the mounts
    # that answer ENOLCK or EOPNOTSUPP. On Windows, a reader's lock would stop a run from writing.
    if sys.platform != "win32":
        try:
            return h5py.File(path, "r")
        except OSError as error:
            if not is_lock_unsupported(error):
                raise
    return h5py.File(path, "r", locking=False)
