"""Checks before a command writes, so that it replaces no input and no unrelated file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mxinspect import signatures
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.errors import OutputError, UsageError, refuse_url
from mxinspect.files import expand_home, writing
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import read_head
from mxinspect.media.mean_image import MeanImage
from mxinspect.planning.recipe import Recipe
from mxinspect.seals import is_sealed
from mxinspect.spelling import option
from mxinspect.store.paths import IDS_SUFFIX

Readable = Checkpoint | Source | Recipe | Path | None


class OutputExists(OutputError):
    """A file exists already, and may be replaced only if the user asks to overwrite it."""


def guard_outputs(outputs: Sequence[Path], *read: Readable, overwrite: bool) -> None:
    """Raise an error unless a command that reads `read` may write these files.

    Without `overwrite`, it may replace only a picture that mxinspect drew and nobody changed since.
    """
    for path in outputs:
        refuse_url(path)
    protect_inputs(outputs, *read)
    for path in outputs:
        with writing(path):
            if not path.is_file():
                continue
            if not overwrite and not is_sealed(path):
                raise OutputExists(
                    f"{path} exists. Choose another output, or pass {option('--overwrite', True)}."
                )
            if not os.access(path, os.W_OK):
                raise OutputError(f"Cannot write {path}: it is read-only.")


def protect_inputs(outputs: Iterable[Path], *read: Readable) -> None:
    """Raise if an output is one of the files that the command reads, under any name or link."""
    existing = {identity: path for path in outputs if (identity := identify_file(path))}
    if not existing:
        return
    # Continuing a run must not cost a look at each of a million images.
    with_images = not all(map(_is_like_features, existing.values()))
    for each in read:
        for path in _list_input_files(each, with_images):
            if output := existing.get(identify_file(path) or ()):
                raise UsageError(
                    f"{output} would replace one of the inputs. Choose another output."
                )


def _list_input_files(read: Readable, with_images: bool) -> Iterator[Path]:
    match read:
        case Path():
            yield read
        case Checkpoint():
            paths = read.symbol_path, read.params_path, read.base_path, read.sidecar_path
            yield from filter(None, paths)
            yield from (expand_home(path) for path in read.constant_paths.values())
        case Recipe(preprocess=given, faces=detector):
            if given and isinstance(given.mean, MeanImage):
                yield from filter(None, [given.mean.path])
            yield from _list_input_files(detector.checkpoint if detector else None, with_images)
        case Source():
            yield from read.origins()
            if with_images:
                yield from (path for _, path in read.files(range(len(read))))


def identify_file(path: Path) -> tuple[int, ...] | None:
    """Return a file's device and inode, which all its names share."""
    with suppress(OSError, ValueError):  # a listed name may be anything
        found = os.stat(path)  # noqa: PTH116 (faster)
        return found.st_dev, found.st_ino
    return None


def _is_like_features(path: Path) -> bool:
    """Tell whether a file is of a type that `extract` writes, and so cannot be an image."""
    return path.name.endswith(IDS_SUFFIX) or read_head(path).startswith(
        (signatures.HDF5, signatures.NPY, signatures.PARQUET, b'"id",')
    )
