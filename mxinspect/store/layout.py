"""The files of an output, and the sizes of their rows."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mxinspect.errors import UsageError
from mxinspect.files import FORMAT_SUFFIXES
from mxinspect.inputs.sources.folders import read_head
from mxinspect.types import PathLike, Shape

FORMAT_VERSION, RAGGED_VERSION = 1, 2
"""In the first an input is a row. In the second it gives any number of them."""

HDF5_SIGNATURE = b"\x89HDF"
IDS_SUFFIX = ".ids.txt"

IDENTIFYING = {
    "layers": "the layers",
    "symbol_sha256": "the model's graph",
    "params_sha256": "the model's weights",
    "inputs_fingerprint": "the list of inputs",
    "preprocessing": "the preprocessing",
    "postprocessing": "the postprocessing",
    "faces": "the finding of faces",
    "video": "the sampling of video",
    "precision": "the precision",
    "dtype": "the stored type",
}
"""The root attributes that tell one run from another, and what to call each when it differs."""

_TABLES = (".csv", ".parquet")
_OTHER_FORMATS = FORMAT_SUFFIXES - {".h5", ".hdf5", ".npy", *_TABLES}


class Status(IntEnum):
    PENDING = 0
    DONE = 1
    FAILED = 2


@dataclass(frozen=True)
class Layout:
    """Where a run's results go, and their sizes.

    A `.npy` output keeps its features there and its ids in a text file. Everything else goes to
    an HDF5 file beside them, which is laid out as usual but in format 1 has no /features.
    A table is converted from such a file, which does have them.
    """

    path: Path
    count: int
    """Of the inputs."""
    row_shapes: Mapping[str, Shape]
    dtype: np.dtype[Any]
    details: tuple[str, ...] = ()
    """What tells an input's rows apart, if it gives any number of them."""

    def __post_init__(self) -> None:
        if not self.is_npy:
            _refuse_clashes(self.row_shapes)

    @property
    def is_ragged(self) -> bool:
        return bool(self.details)

    @property
    def is_npy(self) -> bool:
        return is_npy(self.path)

    @property
    def is_table(self) -> bool:
        return is_table(self.path)

    @property
    def record_path(self) -> Path:
        return record_of(self.path)

    @property
    def features_path(self) -> Path:
        return self.path if self.is_npy else self.record_path

    @property
    def ids_path(self) -> Path:
        return self.path.with_suffix(IDS_SUFFIX)

    @property
    def shards_path(self) -> Path:
        return shards_of(self.path)

    @property
    def paths(self) -> list[Path]:
        """The files that the run creates, which a table is not among."""
        return [self.record_path, self.path, self.ids_path] if self.is_npy else [self.record_path]

    def row_bytes(self, layer: str) -> int:
        return int(np.prod(self.row_shapes[layer])) * self.dtype.itemsize


def _refuse_clashes(layers: Collection[str]) -> None:
    """To HDF5 a name is a path, and a dataset cannot be a folder too."""
    paths = {layer: PurePosixPath(f"features/{layer}") for layer in layers}
    owners = {path: layer for layer, path in paths.items()}
    for layer, path in paths.items():
        for other in filter(None, map(owners.get, (path, *path.parents))):
            if other != layer:
                raise UsageError(
                    f"One HDF5 file cannot hold both {other} and {layer}, since a slash in a "
                    "name makes a folder there. Extract them to separate files."
                )


def output_path(output: PathLike) -> Path:
    """Where a run should write. A link's target is replaced, not the link."""
    path = Path(output).expanduser()
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'features.h5'}.")
    is_special = path.name == "-" or (path.exists() and not path.is_file())
    # Earlier releases allowed more extensions, and their runs can be continued.
    is_misnamed = path.suffix.lower() in _OTHER_FORMATS and read_head(path, 4) != HDF5_SIGNATURE
    if is_special or is_misnamed:
        raise UsageError(f"Features go to HDF5, .npy, Parquet or CSV, which {path} would not be.")
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_table(path: Path) -> bool:
    """Earlier releases wrote HDF5 under these names too."""
    return path.suffix.lower() in _TABLES and read_head(path, 4) != HDF5_SIGNATURE


def is_parquet(path: Path) -> bool:
    return is_table(path) and path.suffix.lower() == ".parquet"


def replacement_of(path: Path) -> Path:
    """The folder from which an update moves its finished files into place."""
    return path.with_name(f".{path.name}.ready")


def shards_of(path: Path) -> Path:
    """Where an output of format 2 keeps its rows until they are compacted."""
    return path.with_name(f"{path.name}.shards")


def record_of(path: Path) -> Path:
    """The HDF5 file that holds an output's ids, statuses and settings."""
    if is_table(path):
        return path.with_name(f"{path.name}.run.h5")
    return path.with_suffix(".run.h5") if is_npy(path) else path
