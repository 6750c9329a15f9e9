"""From what a user passes to the source that reads it."""

import glob
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from mxinspect.data.archives import DECOMPRESSORS, Tar, Zip
from mxinspect.data.arrays import Hdf5File, NumpyFile
from mxinspect.data.folders import Files, Folder, exists, is_path, read_head
from mxinspect.data.formats import Sieve, has_image_signature, has_image_suffix, is_clutter
from mxinspect.data.joined import Joined
from mxinspect.data.lists import PathList
from mxinspect.data.memory import (
    HeldArrays,
    HeldSamples,
    as_array,
    as_sample,
    is_array,
    is_pil_image,
    snapshot,
)
from mxinspect.data.names import Names, storable
from mxinspect.data.pairs import Pairs
from mxinspect.data.recordio import MAGIC, RecordFile
from mxinspect.data.samples import Item
from mxinspect.data.source import Source
from mxinspect.errors import InputError
from mxinspect.types import PathLike

Inputs: TypeAlias = PathLike | Source | Iterable[Any]
_Reader: TypeAlias = Callable[[Path], Source]

_STDIN = "-"
_LIST_SUFFIXES = (".csv", ".list", ".lst", ".tsv", ".txt")
_BY_SIGNATURE: dict[bytes, _Reader] = {
    MAGIC: RecordFile,
    b"\x93NUMPY": NumpyFile,
    b"\x89HDF": Hdf5File,
    b"PK\x03\x04": Zip,
    **dict.fromkeys(DECOMPRESSORS, Tar),
    **{bytes([0x80, protocol]): Pairs for protocol in range(2, 6)},
}
_BY_SUFFIX: dict[str, _Reader] = {
    ".bin": Pairs,
    ".h5": Hdf5File,
    ".hdf5": Hdf5File,
    ".npy": NumpyFile,
    ".npz": NumpyFile,
    ".rec": RecordFile,
    ".tar": Tar,
    ".zip": Zip,
}


def open_source(inputs: Inputs, root: PathLike | None = None) -> Source:
    """The inputs of a run that has to know their number. Listed paths are relative to `root`."""
    source = _as_whole(inputs)
    if source is None:
        source = _join(_entries(inputs, root))
    if not len(source):
        raise InputError("There are no inputs.")
    return source


def stream(inputs: Inputs, root: PathLike | None = None) -> Iterator[Item]:
    """Like `open_source`, but an iterable is consumed lazily and need not have a length."""
    source = _as_whole(inputs)
    if source is None and (is_path(inputs) or _is_one_path(inputs)):
        source = open_source(inputs, root)
    if source is not None:
        yield from source.items(range(len(source)))
        return
    rows = count()
    for entry in _entries(inputs, root):
        if isinstance(entry, str):
            yield Item(next(rows), storable(entry), Path(entry).absolute())
        elif isinstance(entry, tuple):
            prefix, part = entry
            for item in part.items(range(len(part))):
                yield Item(next(rows), prefix + item.id, item.sample)
        else:
            row = next(rows)
            yield Item(row, str(row), entry)


def _join(entries: Iterator[Any]) -> Source:
    parts: list[Source] = []
    prefixes: list[str] = []
    rows = 0
    for kind, group in groupby(entries, _kind):
        found: Iterable[tuple[str, Source]]
        if kind is str:
            found = [("", Files(Path(), Names(group)))]
        elif kind is tuple:
            found = group
        else:
            found = [("", HeldSamples(list(group), rows))]
        for prefix, part in found:
            prefixes.append(prefix)
            parts.append(part)
            rows += len(part)
    return parts[0] if len(parts) == 1 else Joined(parts, prefixes)


def _as_whole(inputs: Any) -> Source | None:
    """The source, if `inputs` is not to be taken apart into paths and samples."""
    if isinstance(inputs, Source):
        return inputs
    if isinstance(inputs, io.BufferedIOBase):  # iterating would give its "lines"
        inputs = inputs.read()
    if isinstance(inputs, Mapping):
        return HeldArrays(inputs)
    if isinstance(inputs, bytes | bytearray | memoryview) or is_pil_image(inputs):
        return HeldSamples([as_sample(inputs)], 0)
    if not is_array(inputs):
        return None
    array = as_array(inputs)
    is_one_image = array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] in (1, 3, 4)
    return HeldArrays({"array": array[None] if is_one_image else array})


def _is_one_path(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple) and len(inputs) == 1 and is_path(inputs[0])


def _kind(entry: object) -> type:
    return type(entry) if isinstance(entry, str | tuple) else object


def _entries(inputs: Any, root: PathLike | None) -> Iterator[Any]:
    """Each is the path of one image, a sample, or a tuple of a prefix for ids and a source."""
    if root is not None and not Path(root).is_dir():
        raise InputError(f"There is no folder {root}, which --root names.")
    if is_path(inputs):
        inputs = [inputs]
    elif not isinstance(inputs, Iterable):
        inputs = [as_sample(inputs)]
    alone = _is_one_path(inputs)
    for value in inputs:
        if is_path(value):
            yield from _expand(str(os.fsdecode(value)), root, alone)
        else:
            yield (
                as_sample(value) if isinstance(inputs, list | tuple) else snapshot(as_sample(value))
            )


def _expand(name: str, root: PathLike | None, alone: bool) -> Iterator[str | tuple[str, Source]]:
    """Among other inputs, a file that is missing or of no known kind keeps its row and fails."""
    path = Path(name)
    if name == _STDIN:
        yield "", _read_pipe(sys.stdin.buffer, "the standard input", root)
    elif name and exists(path):
        try:
            source = _open(path, root, alone)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or name}: {error.strerror}.") from None
        if source is not None and not len(source):
            raise InputError(f"There are no images in {name}.")
        yield name if source is None else (f"{storable(path.as_posix())}/", source)
    elif (source := _open_named_array(name)) is not None:
        yield f"{storable(name)}/", source
    elif matches := _matches(name):
        for match in matches:
            yield from _expand(match, root, alone=False)
    elif alone or "*" in name or path.suffix.lower() in (*_BY_SUFFIX, *_LIST_SUFFIXES, ""):
        raise InputError(
            f"Nothing matches {name}." if "*" in name else f"There is no file or folder {name}."
        )
    else:
        yield name


def _open(path: Path, root: PathLike | None, alone: bool) -> Source | None:
    """None for a single image. Content decides before the extension, which may be wrong."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return Folder(path)
    if has_image_suffix(suffix):
        return None
    with path.open("rb") as file:
        if not path.is_file():
            return _read_pipe(file, str(path), root)
        head = file.read(512)
        if has_image_signature(head):
            return None
        if suffix in (".ods", ".xls", ".xlsx"):
            raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
        if reader := _reader(head, suffix):
            return reader(path)
        if suffix == ".idx":
            raise InputError(f"{path} is only an index. Pass {path.with_suffix('.rec')}.")
        if suffix in _LIST_SUFFIXES or (alone and b"\0" not in head):
            file.seek(0)
            return _read_list(file, str(path), root or path.parent)
    if alone:
        raise InputError(
            f"{path} is not an image, a list, RecordIO, a tar or zip archive, "
            "an insightface pack, .npy, .npz or HDF5."
        )
    return None


def _reader(head: bytes, suffix: str) -> _Reader | None:
    if head[257:262] == b"ustar":
        return Tar
    found = next((r for signature, r in _BY_SIGNATURE.items() if head.startswith(signature)), None)
    return NumpyFile if found is Zip and suffix == ".npz" else found or _BY_SUFFIX.get(suffix)


def _open_named_array(name: str) -> Source | None:
    """`FILE:NAME` picks one array of an .npz or HDF5 file."""
    file, _, array = name.rpartition(":")
    head = read_head(Path(file)) if file else b""
    if head.startswith(b"\x89HDF"):
        return Hdf5File(Path(file), array.strip("/"))
    return NumpyFile(Path(file), array) if head.startswith(b"PK") else None


def _matches(pattern: str) -> list[str]:
    """Where a pattern matches images, the other files that it matches are left out."""
    if not glob.has_magic(pattern):
        return []
    fixed = set(Path(pattern).parts)
    matches = [
        match
        for match in sorted(glob.iglob(pattern, recursive=True))  # noqa: PTH207 (may be absolute)
        if not any(is_clutter(part) and part not in fixed for part in match.split(os.sep))  # noqa: PTH206
    ]
    if not any(map(has_image_suffix, matches)):
        return matches
    sieve = Sieve()
    files = (match for match in matches if not Path(match).is_dir())
    images = [name for name in files if sieve.admits(name, partial(read_head, Path(name)))]
    sieve.report(pattern)
    return images


def _read_list(file: IO[bytes], name: str, base: PathLike) -> Source:
    source = PathList(file, name, Path(base))
    source.check_reachable()
    return source


def _read_pipe(pipe: IO[bytes], name: str, root: PathLike | None) -> Source:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        return _read_list(copy, name, root or Path())
