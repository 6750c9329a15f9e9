"""`OutputPaths`: the files that make up an output, which depend on its type."""

import os
from collections.abc import Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mxinspect import signatures
from mxinspect.errors import UsageError, refuse_url
from mxinspect.files import FORMAT_SUFFIXES, expand_home
from mxinspect.inputs.sources.folders import read_head
from mxinspect.types import PathLike

FileType = Literal["hdf5", "npy", "csv", "parquet"]

IDS_SUFFIX = ".ids.txt"
_RECORD_SUFFIX, _SHARDS_SUFFIX = ".run.h5", ".shards"
_TYPES: dict[str, FileType] = {".npy": "npy", ".csv": "csv", ".parquet": "parquet"}
_OTHER_FORMATS = FORMAT_SUFFIXES - {".h5", ".hdf5", *_TYPES}


@dataclass(frozen=True)
class OutputPaths:
    """The paths of an output's files.

    Every output has an HDF5 file, called its record, with the ids, the statuses and the RunInfo.

    For HDF5 that is the output itself. A `.npy` has it beside the array and a text file of ids.
    A table is converted from a record that holds the rows too.
    """

    path: Path
    file_type: FileType

    @classmethod
    def for_reading(cls, path: Path) -> "OutputPaths":
        """Return the paths of an output that may exist already."""
        named = cls(path, _TYPES.get(path.suffix.lower(), "hdf5"))
        # The first release wrote HDF5 under any name but .npy.
        is_hdf5 = named.is_table and _holds_hdf5(path) and not named.record.exists()
        return cls(path, "hdf5") if is_hdf5 else named

    @classmethod
    def for_writing(cls, output: PathLike, overwrite: bool) -> "OutputPaths":
        """Check the name of an output, and return its paths. A symbolic link is followed."""
        refuse_url(output)
        path = expand_home(output)
        if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
            raise UsageError(f"{path} is a folder. Name a file, such as {path / 'features.h5'}.")
        is_special = path.name == "-" or (path.exists() and not path.is_file())
        is_misnamed = path.suffix.lower() in _OTHER_FORMATS and (overwrite or not _holds_hdf5(path))
        if is_special or is_misnamed:
            raise UsageError(
                f"Cannot write features to {path}. The output must be a regular file, such as "
                "one whose name ends in .h5, .npy, .parquet or .csv."
            )
        path = Path(os.path.realpath(path)) if path.is_symlink() else path
        if (owner := find_owner(path)) != path and owner.is_file():  # the owner would go stale
            raise UsageError(
                f"{path} is a companion file of the output {owner}. Name {owner} instead."
            )
        if overwrite:
            return cls(path, _TYPES.get(path.suffix.lower(), "hdf5"))
        return cls.for_reading(path)

    def check_layers(self, layers: Sized) -> None:
        """Raise if this type of file cannot hold so many layers."""
        if self.is_npy and len(layers) > 1:
            raise UsageError("A .npy file holds one layer. For several layers, use an .h5 file.")

    @property
    def is_npy(self) -> bool:
        return self.file_type == "npy"

    @property
    def is_table(self) -> bool:
        return self.file_type in ("csv", "parquet")

    @property
    def record(self) -> Path:
        """The HDF5 file that holds the ids, the statuses and the RunInfo."""
        if self.is_table:
            return self.path.with_name(self.path.name + _RECORD_SUFFIX)
        return self.path.with_suffix(_RECORD_SUFFIX) if self.is_npy else self.path

    @property
    def ids(self) -> Path:
        """The text file with the ids of a `.npy`."""
        return self.path.with_suffix(IDS_SUFFIX)

    @property
    def shards(self) -> Path:
        """Where an output of format 2 keeps its rows until the run ends."""
        return self.path.with_name(self.path.name + _SHARDS_SUFFIX)

    @property
    def replacement(self) -> Path:
        """The folder from which an update moves its finished files into place."""
        return self.path.with_name(f".{self.path.name}.ready")

    @property
    def created(self) -> list[Path]:
        """The files that a run creates at its start: the record, then any array and its ids."""
        return [self.record, self.path, self.ids] if self.is_npy else [self.record]

    @property
    def files(self) -> list[Path]:
        """All the files of a finished output."""
        return [self.record, self.path] if self.is_table else self.created


def find_owner(path: Path) -> Path:
    """Return the output that a record, a file of ids or shards belong to, or else the path."""
    for suffix in (_RECORD_SUFFIX, IDS_SUFFIX, _SHARDS_SUFFIX):
        stem = path.name.removesuffix(suffix)
        if stem in ("", path.name):
            continue
        for name in (stem, f"{stem}.npy"):
            other = OutputPaths.for_reading(path.parent / name)
            # A table does not exist until its run has ended, but any HDF5 may be called x.run.h5.
            signs = [other.path, other.ids] if other.is_npy else other.files
            if path in (*other.files, other.shards) and any(map(Path.is_file, signs)):
                return other.path
    return path


def may_be_output(path: Path) -> bool:
    """Tell a feature file from a model without importing h5py. Weights in a .npy have no record."""
    paths = OutputPaths.for_reading(path)
    return paths.is_table or _holds_hdf5(paths.record)


def _holds_hdf5(path: Path) -> bool:
    return read_head(path).startswith(signatures.HDF5)
