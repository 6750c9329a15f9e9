"""Choosing the source that reads a file or folder. Its content decides before its extension."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from mxinspect import signatures
from mxinspect.errors import InputError
from mxinspect.inputs.file_names import ImageFilter, has_image_suffix, has_raw_signature, is_video
from mxinspect.inputs.names import escape_for_storage
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.archives import Tar, Zip
from mxinspect.inputs.sources.arrays import NDArrayFile, NumpyFile
from mxinspect.inputs.sources.folders import Folder, list_files, read_head
from mxinspect.inputs.sources.joined import Joined
from mxinspect.inputs.sources.pairs import Pairs
from mxinspect.inputs.sources.recordio import RecordFile
from mxinspect.inputs.tables.opening import TableOpener, is_parquet, open_parquet_column

_Reader: TypeAlias = Callable[[Path], Source]


def _open_hdf5(path: Path, array: str | None = None) -> Source:
    from mxinspect.inputs.sources.hdf5 import Hdf5File  # h5py takes 0.1 s to import

    return Hdf5File(path, array)


_LIST_SUFFIXES = (".csv", ".jsonl", ".list", ".lst", ".manifest", ".ndjson", ".tsv", ".txt")
_SHARD_SUFFIXES = (".rec", ".tar", ".tar.bz2", ".tar.gz", ".tar.xz", ".tgz", ".zip")
_BY_SIGNATURE: dict[bytes | tuple[bytes, ...], _Reader] = {
    signatures.COMPRESSED: Tar,
    signatures.HDF5: _open_hdf5,
    signatures.NDARRAYS: NDArrayFile,
    signatures.NPY: NumpyFile,
    signatures.PICKLE: Pairs,
    signatures.RECORDIO: RecordFile,
    signatures.ZIP: Zip,
}
_BY_SUFFIX: dict[str, _Reader] = {
    ".bin": Pairs,
    ".h5": _open_hdf5,
    ".hdf5": _open_hdf5,
    ".nd": NDArrayFile,
    ".npy": NumpyFile,
    ".npz": NumpyFile,
    ".rec": RecordFile,
    ".tar": Tar,
    ".zip": Zip,
}
SOURCE_SUFFIXES = (*_BY_SUFFIX, *_LIST_SUFFIXES, ".parquet")


def open_path(
    path: Path,
    tables: TableOpener,
    alone: bool,
    shared_filter: ImageFilter | None = None,
    videos: bool = False,
) -> Source | None:
    """Return the source that reads a file or folder, or None for a single image or video.

    `alone` says that the path is the only input, so that a file of no known kind is an error.
    With `videos`, a folder's videos are inputs too. Archives count the files that they skip in the
    `shared_filter`, if there is one.
    """
    suffix = path.suffix.lower()
    if path.is_dir():
        return _open_folder(path, videos)
    if has_image_suffix(suffix) or is_video(suffix):
        return None
    if not path.is_file():  # a pipe
        return tables.open_text(path.read_bytes(), str(path))
    with path.open("rb") as file:
        head = file.read(512)
    if signatures.has_image_signature(head) or has_raw_signature(head):
        return None
    if suffix in (".ods", ".xls", ".xlsx"):
        raise InputError(f"{path} is a spreadsheet, which mxinspect cannot read. Save it as CSV.")
    if is_parquet(path, head):
        return tables.open_parquet(path)
    if reader := _choose_reader(path, head):
        return reader(path, shared_filter) if reader is Tar or reader is Zip else reader(path)
    if suffix == ".idx":
        raise InputError(
            f"{path} is only the index of a RecordIO file. Pass {path.with_suffix('.rec')}."
        )
    if suffix in _LIST_SUFFIXES or (alone and (suffix == ".json" or b"\0" not in head)):
        return tables.open_text(path, str(path))
    if alone:
        raise InputError(
            f"{path} is not an image or another known kind of input. The other kinds are lists, "
            "tables, RecordIO, tar and zip archives, insightface packs, .npy, .npz, MXNet's .nd, "
            "HDF5 and Parquet."
        )
    return None


def open_named_array(name: str) -> Source | None:
    """Open the array of an .npz, .nd, HDF5 or Parquet file that `FILE:NAME` names, if any."""
    file, _, array = name.rpartition(":")
    if not (file and (head := read_head(path := Path(file)))):
        return None
    if head.startswith(signatures.NDARRAYS):
        return NDArrayFile(path, array)
    if head.startswith(signatures.PARQUET):
        return open_parquet_column(path, array)
    if head.startswith(signatures.ZIP):
        return NumpyFile(path, array)
    return _open_hdf5(path, array.strip("/")) if _is_hdf5(path) else None


def _choose_reader(path: Path, head: bytes) -> _Reader | None:
    """Return the class that reads a file, judged by its first bytes or else by its extension."""
    suffix = path.suffix.lower()
    if signatures.has_tar_signature(head):
        return Tar
    for signature, reader in _BY_SIGNATURE.items():
        if head.startswith(signature):
            return NumpyFile if reader is Zip and suffix == ".npz" else reader
    if suffix not in _LIST_SUFFIXES and _is_hdf5(path):  # a list should not wait for h5py
        return _open_hdf5
    return _BY_SUFFIX.get(suffix)


def _is_hdf5(path: Path) -> bool:
    """Return whether a file is HDF5, which may follow other bytes, as it does in MATLAB's files."""
    import h5py

    return bool(h5py.is_hdf5(path))


def _open_folder(folder: Path, videos: bool) -> Source:
    """Open a folder's images or, if it has none, its archives and .rec files, or its videos."""
    images = ImageFilter(videos)
    source: Source = Folder(folder, images)
    if not len(source) and (names := list(list_files(folder, _is_archive_or_recordio))):
        images = ImageFilter()
        opened = {name: open_path(folder / name, TableOpener(), True, images) for name in names}
        if shards := {
            f"{escape_for_storage(name)}/": shard for name, shard in opened.items() if shard
        }:
            source = Joined(list(shards.values()), list(shards))
    elif not len(source) and images.skipped_videos:
        return _open_folder(folder, videos=True)
    images.warn_of_skipped(folder)
    source.skipped = images.skipped
    return source


def _is_archive_or_recordio(name: str, _read_head: object) -> bool:
    return name.lower().endswith(_SHARD_SUFFIXES)
