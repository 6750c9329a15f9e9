"""Which source reads a file or folder. Content decides before the extension, which may be wrong."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from mxinspect import signatures
from mxinspect.errors import InputError
from mxinspect.inputs.file_names import ImageFilter, has_image_suffix, is_video
from mxinspect.inputs.names import storable
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.archives import Tar, Zip
from mxinspect.inputs.sources.arrays import NDArrayFile, NumpyFile
from mxinspect.inputs.sources.folders import Folder, exists, read_head, walk
from mxinspect.inputs.sources.hdf5 import Hdf5File, is_hdf5
from mxinspect.inputs.sources.joined import Joined
from mxinspect.inputs.sources.pairs import Pairs
from mxinspect.inputs.sources.recordio import RecordFile
from mxinspect.inputs.tables.encodings import WINDOWS_CODE_PAGES
from mxinspect.inputs.tables.number_tables import NumberRules, NumberTable
from mxinspect.inputs.tables.path_lists import PathList, PathRules
from mxinspect.inputs.tables.text_table import Text, read_table
from mxinspect.notices import log
from mxinspect.types import PathLike

_Reader: TypeAlias = Callable[[Path], Source]

_LIST_SUFFIXES = (".csv", ".list", ".lst", ".tsv", ".txt")
_SHARD_SUFFIXES = (".rec", ".tar", ".tar.bz2", ".tar.gz", ".tar.xz", ".tgz", ".zip")
_BY_SIGNATURE: dict[bytes | tuple[bytes, ...], _Reader] = {
    signatures.COMPRESSED: Tar,
    signatures.NDARRAYS: NDArrayFile,
    signatures.NPY: NumpyFile,
    signatures.PICKLE: Pairs,
    signatures.RECORDIO: RecordFile,
    signatures.ZIP: Zip,
}
_BY_SUFFIX: dict[str, _Reader] = {
    ".bin": Pairs,
    ".h5": Hdf5File,
    ".hdf5": Hdf5File,
    ".nd": NDArrayFile,
    ".npy": NumpyFile,
    ".npz": NumpyFile,
    ".rec": RecordFile,
    ".tar": Tar,
    ".zip": Zip,
}
SOURCE_SUFFIXES = (*_BY_SUFFIX, *_LIST_SUFFIXES)


def open_path(
    path: Path,
    root: PathLike | None,
    alone: bool,
    shared: ImageFilter | None = None,
    videos: bool = False,
) -> Source | None:
    """None for a single image or video. A folder's `videos` count beside its images, if asked.

    The shards of one set note what they skip in a `shared` sieve.
    """
    suffix = path.suffix.lower()
    if path.is_dir():
        return _open_folder(path, videos)
    if has_image_suffix(suffix) or is_video(suffix):
        return None
    if not path.is_file():  # a pipe
        return read_text(path.read_bytes(), str(path), root or Path())
    with path.open("rb") as file:
        head = file.read(512)
    if signatures.has_image_signature(head):
        return None
    if suffix in (".ods", ".xls", ".xlsx"):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
    if reader := _reader(path, head):
        return reader(path, shared) if reader is Tar or reader is Zip else reader(path)
    if suffix == ".idx":
        raise InputError(f"{path} is only an index. Pass {path.with_suffix('.rec')}.")
    if suffix in _LIST_SUFFIXES or (alone and b"\0" not in head):
        return read_text(path, str(path), root or path.parent)
    if alone:
        raise InputError(
            f"{path} is not an image, a list, RecordIO, a tar or zip archive, "
            "an insightface pack, .npy, .npz, MXNet's .nd or HDF5."
        )
    return None


def open_named_array(name: str) -> Source | None:
    """`FILE:NAME` picks one array of an .npz, .nd or HDF5 file."""
    file, _, array = name.rpartition(":")
    if not (file and (head := read_head(path := Path(file)))):
        return None
    if head.startswith(signatures.NDARRAYS):
        return NDArrayFile(path, array)
    if head.startswith(signatures.ZIP):
        return NumpyFile(path, array)
    return Hdf5File(path, array.strip("/")) if is_hdf5(path) else None


def read_text(content: Path | bytes, name: str, base: PathLike) -> Source:
    """Read a text as a list of images relative to `base`, or else as a table of numbers."""
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        return _read_list_or_table(Text(file, name), Path(base))


def _read_list_or_table(text: Text, base: Path) -> Source:
    name = text.name
    if text.encoding in WINDOWS_CODE_PAGES:
        log.warning("Read %s as %s. If names look wrong, save it as UTF-8.", name, text.encoding)
    kind = "list"
    try:
        if paths := read_table(text, partial(PathRules, base=base)):
            source = PathList(paths)
        elif numbers := read_table(text, NumberRules):
            kind = "table"
            return NumberTable(numbers)
        else:
            raise InputError("it names no image files. If they have no extension, check --root")
    except InputError as error:
        raise InputError(f"Cannot read the {kind} {name}: {error}.") from None
    if not any(map(exists, source.samples(range(len(source))))):
        raise InputError(
            f"None of the files in {name} exists, such as {source.ids[0]!r} in "
            f"{source.root()}. Pass --root with the folder that the paths are relative to."
        )
    return source


def _reader(path: Path, head: bytes) -> _Reader | None:
    suffix = path.suffix.lower()
    if signatures.has_tar_signature(head):
        return Tar
    found = next((r for signature, r in _BY_SIGNATURE.items() if head.startswith(signature)), None)
    if found is Zip and suffix == ".npz":
        return NumpyFile
    return found or (Hdf5File if is_hdf5(path) else _BY_SUFFIX.get(suffix))


def _open_folder(folder: Path, videos: bool) -> Source:
    """Its images or, if it has none, those of the shards in it, or else its videos."""
    sieve = ImageFilter(videos)
    source: Source = Folder(folder, sieve)
    if not len(source) and (names := list(walk(folder, _is_shard))):
        sieve = ImageFilter()
        opened = {name: open_path(folder / name, None, True, sieve) for name in names}
        if shards := {f"{storable(name)}/": shard for name, shard in opened.items() if shard}:
            source = Joined(list(shards.values()), list(shards))
    elif not len(source) and sieve.skipped_videos:
        return _open_folder(folder, videos=True)
    sieve.report(folder)
    return source


def _is_shard(name: str, _read_head: object) -> bool:
    return name.lower().endswith(_SHARD_SUFFIXES)
