"""From what a user passes to the source that reads it."""

import glob
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, count, groupby, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mxinspect.errors import InputError
from mxinspect.inputs.batches import Input
from mxinspect.inputs.file_names import ImageFilter, has_image_suffix, is_clutter
from mxinspect.inputs.file_types import SOURCE_SUFFIXES, open_named_array, open_path, read_text
from mxinspect.inputs.names import Names, storable
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import ImageFiles, exists, is_path, read_head
from mxinspect.inputs.sources.joined import Joined
from mxinspect.inputs.sources.memory import (
    HeldArrays,
    HeldSamples,
    as_array,
    as_sample,
    is_array,
    is_pil_image,
    snapshot,
)
from mxinspect.inputs.sources.one_image import ImageShape, as_taken
from mxinspect.types import PathLike

Inputs: TypeAlias = PathLike | Source | Iterable[Any]

_STDIN = "-"


def open_source(
    inputs: Inputs,
    root: PathLike | None = None,
    taken: ImageShape | None = None,
    videos: bool = False,
) -> Source:
    """The inputs of a run that has to know their number. Listed paths are relative to `root`.

    The images that the model has `taken` tell an array that is one from a stack of them. With
    `videos`, those among the images of a folder or glob count too.
    """
    whole = _as_whole(inputs)
    source = (
        _join(_entries(inputs, root, taken, videos)) if whole is None else as_taken(whole, taken)
    )
    if not len(source):
        raise InputError("There are no inputs.")
    return source


def iterate(
    inputs: Inputs,
    taken: ImageShape | None = None,
    root: PathLike | None = None,
    videos: bool = False,
) -> Iterator[Input]:
    """The inputs of `open_source`, with the same ids, but an iterable is consumed lazily."""
    whole = _as_whole(inputs)
    source = None if whole is None else as_taken(whole, taken)
    entries = _entries(inputs, root, taken, videos)
    head = list(islice(entries, 1)) if source is None else []
    if head and isinstance(head[0], tuple):
        head += islice(entries, 1)
        source = head[0][1] if len(head) == 1 else None  # a lone source's ids need no prefix
    if source is not None:
        yield from source.inputs(range(len(source)))
        return
    positions = count()
    for entry in chain(head, entries):
        if isinstance(entry, str):
            yield Input(next(positions), storable(entry), Path(entry).absolute())
        elif isinstance(entry, tuple):
            prefix, part = entry
            for each in part.inputs(range(len(part))):
                yield Input(next(positions), prefix + each.id, each.sample)
        else:
            position = next(positions)
            yield Input(position, str(position), entry)


def _join(entries: Iterator[Any]) -> Source:
    parts: list[Source] = []
    prefixes: list[str] = []
    rows = 0
    for kind, group in groupby(entries, _kind):
        found: Iterable[tuple[str, Source]]
        if kind is str:
            found = [("", ImageFiles(Path(), Names(group)))]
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


def _entries(
    inputs: Any, root: PathLike | None, taken: ImageShape | None, videos: bool
) -> Iterator[Any]:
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
            for entry in _expand(str(os.fsdecode(value)), root, alone, videos):
                yield entry if isinstance(entry, str) else (entry[0], as_taken(entry[1], taken))
        else:
            yield (
                as_sample(value) if isinstance(inputs, list | tuple) else snapshot(as_sample(value))
            )


def _expand(
    name: str, root: PathLike | None, alone: bool, videos: bool, shared: ImageFilter | None = None
) -> Iterator[str | tuple[str, Source]]:
    """Among other inputs, a file that is missing or of no known kind keeps its row and fails."""
    path = Path(name)
    if name == _STDIN:
        piped = read_text(sys.stdin.buffer.read(), "the standard input", root or Path())
        piped.opened_from = Path("/dev/stdin")  # which leads to the file, after `< file`
        yield "", piped
    elif name and exists(path):
        try:
            source = open_path(path, root, alone, shared, videos)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or name}: {error.strerror}.") from None
        if source is not None and not len(source):
            raise InputError(f"There are no images in {name}.")
        if source is not None:
            source.opened_from = path
        yield name if source is None else (f"{storable(path.as_posix())}/", source)
    elif (source := open_named_array(name)) is not None:
        yield f"{storable(name)}/", source
    elif matches := _matches(name, videos):
        sieve = ImageFilter()
        for match in matches:
            yield from _expand(match, root, False, videos, sieve)
        sieve.report(name)
    elif alone or "*" in name or path.suffix.lower() in (*SOURCE_SUFFIXES, ""):
        raise InputError(
            f"Nothing matches {name}." if "*" in name else f"There is no file or folder {name}."
        )
    else:
        yield name


def _matches(pattern: str, videos: bool) -> list[str]:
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
    sieve = ImageFilter(videos)
    files = (match for match in matches if not Path(match).is_dir())
    images = [name for name in files if sieve.admits(name, partial(read_head, Path(name)))]
    sieve.report(pattern)
    return images
