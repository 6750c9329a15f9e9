"""Opening whatever a user passes as inputs: paths, globs, arrays, images or iterables."""

import glob
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from functools import partial
from itertools import chain, count, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mxinspect.errors import InputError, refuse_url
from mxinspect.inputs.file_names import (
    ImageFilter,
    has_image_suffix,
    is_hidden_or_system_file,
    is_video,
)
from mxinspect.inputs.file_types import (
    SOURCE_SUFFIXES,
    open_named_array,
    open_path,
)
from mxinspect.inputs.names import Names, escape_for_storage
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import (
    FoundFiles,
    ImageFiles,
    exists,
    has_images,
    is_file,
    is_path,
    read_head,
)
from mxinspect.inputs.sources.joined import Joined
from mxinspect.inputs.sources.listed_faces import ListedFaces
from mxinspect.inputs.sources.memory import (
    HeldArrays,
    HeldSamples,
    as_array,
    as_sample,
    copy_if_reusable,
    is_array,
    is_pil_image,
)
from mxinspect.inputs.sources.one_image import ImageShape, merge_if_one_image
from mxinspect.inputs.tables.opening import TableOpener
from mxinspect.inputs.types import Input, Sample
from mxinspect.spelling import option
from mxinspect.types import PathLike

Inputs: TypeAlias = PathLike | Source | Iterable[Any]

_STDIN = "-"


class NoInputs(InputError):
    def __init__(self, message: str = "There are no inputs.") -> None:
        super().__init__(message)


class Videos(IntEnum):
    """Whether the videos in a folder or glob are inputs. If it has only videos, they always are."""

    SKIP = 0
    TAKE = 1
    AMONG_IMAGES = 2
    """Like TAKE, except that a folder with archives and no images is still read as archives."""


class _Part(NamedTuple):
    """A source among several inputs, with the prefix that its ids get."""

    prefix: str
    source: Source


_Entry: TypeAlias = _Part | Sample
"""One item of the inputs, after its patterns are expanded. Text is the path of a single image."""


def open_source(
    inputs: Inputs,
    root: PathLike | None = None,
    taken: ImageShape | None = None,
    videos: Videos = Videos.SKIP,
) -> Source:
    """List all the inputs as a Source. Paths in a list file are relative to `root`.

    `taken` is the shape of the model's images, which tells an array that is one image from a stack
    of them.
    """
    whole = _as_single_source(inputs)
    if whole is None:
        lister = _EntryLister(root, taken, videos)
        source = _join_entries(_refuse_mixed_alignment(lister.list_entries(inputs)))
        source.skipped = lister.skipped
    else:
        source = merge_if_one_image(whole, taken)
    if not len(source):
        raise NoInputs
    return source


def open_inputs(
    inputs: Inputs,
    root: PathLike | None = None,
    taken: ImageShape | None = None,
    videos: Videos = Videos.SKIP,
) -> Source | Iterator[Input]:
    """Return the inputs as a Source if they are just one, or else as a stream, which is lazy."""
    if (whole := _as_single_source(inputs)) is not None:
        return open_source(whole, root, taken, videos)
    entries = _refuse_mixed_alignment(_EntryLister(root, taken, videos).list_entries(inputs))
    head = list(islice(entries, 1))
    if head and isinstance(head[0], _Part):
        head += islice(entries, 1)
        if len(head) == 1:  # a lone source's ids need no prefix
            return head[0].source
    return _stream_entries(chain(head, entries))


def count_listed_inputs(inputs: Inputs) -> int:
    """Return the length of a list whose items are one input each, or 0 for anything else."""
    if not isinstance(inputs, list | tuple):
        return 0
    names = (os.fsdecode(value) for value in inputs if is_path(value))
    return len(inputs) if all(has_image_suffix(x) and not glob.has_magic(x) for x in names) else 0


def _stream_entries(entries: Iterable[_Entry]) -> Iterator[Input]:
    """Yield an Input for each entry, and for each row of an entry that is a source."""
    positions = count()
    for entry in entries:
        if isinstance(entry, str):
            path = entry if os.path.isabs(entry) else str(Path(entry).absolute())  # noqa: PTH117
            yield Input(next(positions), escape_for_storage(entry), path)
        elif isinstance(entry, _Part):
            for each in entry.source.inputs(range(len(entry.source))):
                yield Input(next(positions), entry.prefix + each.id, each.sample)
        else:
            position = next(positions)
            yield Input(position, str(position), entry)


def _join_entries(entries: Iterable[Any]) -> Source:
    """Return one Source that holds all the entries in turn."""
    parts: list[_Part] = []
    rows = 0
    for kind, group in groupby(entries, lambda x: type(x) if type(x) in (str, _Part) else None):
        if kind is _Part:
            found = list(group)
        elif kind is str:
            found = [_Part("", ImageFiles(Path(), Names(group)))]
        else:
            found = [_Part("", HeldSamples(list(group), rows))]
        parts += found
        rows += sum(len(part.source) for part in found)
    sources = [part.source for part in parts]
    return sources[0] if len(parts) == 1 else Joined(sources, [part.prefix for part in parts])


def _as_single_source(inputs: Any) -> Source | None:
    """Return a Source for an array, a dict of arrays or one image; None for paths or iterables."""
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


def _expand_home(path: PathLike) -> str:
    """Expand a leading `~`, and keep the rest as it was typed, because it may become an id."""
    return os.path.expanduser(os.fsdecode(path))  # noqa: PTH111 (pathlib raises on an unknown user)


def _refuse_mixed_alignment(entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """Pass the entries on, but raise if only some are faces with listed landmarks."""
    kinds = set()
    for entry in entries:
        kinds.add(isinstance(entry, _Part) and isinstance(entry.source, ListedFaces))
        if len(kinds) > 1:
            raise InputError(
                "Some of the inputs have listed landmarks and others have none. One run cannot "
                "mix aligned and unaligned images, so run them separately."
            )
        yield entry


class _EntryLister:
    """Expands paths and globs into entries, and counts the files that it skips."""

    def __init__(self, root: PathLike | None, taken: ImageShape | None, videos: Videos) -> None:
        refuse_url(root)
        if root is not None and not Path(root := _expand_home(root)).is_dir():
            raise InputError(f"There is no folder {root}. Check the value of {option('--root')}.")
        self._tables = TableOpener(root, taken.choose_landmark_use) if taken else TableOpener(root)
        self._taken, self._videos = taken, videos
        self.skipped = 0

    def list_entries(self, inputs: Any) -> Iterator[_Entry]:
        """Yield the entries of a path, or of an iterable of paths and samples."""
        if is_path(inputs) or not isinstance(inputs, Iterable):
            inputs = [inputs]
        is_list = isinstance(inputs, list | tuple)
        for value in inputs:
            if not is_path(value):
                yield as_sample(value) if is_list else copy_if_reusable(as_sample(value))
                continue
            for entry in self._expand_name(_expand_home(value), is_list and len(inputs) == 1):
                if isinstance(entry, _Part):
                    entry = _Part(entry.prefix, merge_if_one_image(entry.source, self._taken))
                yield entry

    def _expand_name(
        self, name: str, alone: bool, shared: ImageFilter | None = None
    ) -> Iterator[str | _Part]:
        """Yield the images and sources that a path or a glob names.

        Unless it is `alone`, a file that is missing or of no known kind keeps its row and fails.
        """
        refuse_url(name)
        if has_image_suffix(name) and is_file(name):  # the usual case, without making a Path
            yield name
            return
        path = Path(name)
        if name == _STDIN:
            piped = self._tables.open_text(sys.stdin.buffer.read(), "the standard input")
            piped.opened_from = Path("/dev/stdin")  # which leads to the file, after `< file`
            yield _Part("", piped)
        elif name and exists(path):
            yield self._open_existing_path(name, alone, shared)
        elif (source := open_named_array(name)) is not None:
            yield _Part(f"{escape_for_storage(name)}/", source)
        elif matches := self._match_glob(name):
            if is_video(matches[0]) and any(map(has_image_suffix, matches)):
                yield _Part("", FoundFiles(Path(), Names(matches)))
                return
            shared = ImageFilter()
            for match in matches:
                yield from self._expand_name(match, False, shared)
            self._report_skipped(shared, name)
        elif alone or "*" in name or path.suffix.lower() in (*SOURCE_SUFFIXES, ""):
            raise InputError(
                f"Nothing matches {name}." if "*" in name else f"There is no file or folder {name}."
            )
        else:
            yield name

    def _open_existing_path(
        self, name: str, alone: bool, shared: ImageFilter | None
    ) -> str | _Part:
        """Open a file or folder as a source, or return its name if it is a single input."""
        path = Path(name)
        try:
            is_lenient = self._videos is Videos.AMONG_IMAGES and path.is_dir()
            takes_videos = has_images(path) if is_lenient else bool(self._videos)
            source = open_path(path, self._tables, alone, shared, takes_videos)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or name}: {error.strerror}.") from None
        if source is None:
            return name
        if not len(source):
            raise InputError(f"There are no images in {name}.")
        source.opened_from = path
        self.skipped += source.skipped
        return _Part(f"{escape_for_storage(path.as_posix())}/", source)

    def _match_glob(self, pattern: str) -> list[str]:
        """Return the paths that a glob matches. If some are images, other files are left out."""
        if not glob.has_magic(pattern):
            return []
        fixed = set(Path(pattern).parts)

        def is_hidden(match: str) -> bool:
            return any(map(is_hidden_or_system_file, set(match.split(os.sep)) - fixed))  # noqa: PTH206

        found = sorted(glob.iglob(pattern, recursive=True))  # noqa: PTH207 (may be absolute)
        matches = [match for match in found if not is_hidden(match)]
        if not any(map(has_image_suffix, matches)):
            return matches
        images = ImageFilter(bool(self._videos))
        files = (match for match in matches if not Path(match).is_dir())
        accepted = [name for name in files if images.accepts(name, partial(read_head, Path(name)))]
        self._report_skipped(images, pattern)
        return accepted

    def _report_skipped(self, images: ImageFilter, pattern: str) -> None:
        images.warn_of_skipped(pattern)
        self.skipped += images.skipped
