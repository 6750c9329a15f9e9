"""Writing a checkpoint's arrays to a `.safetensors`, `.npz`, `.npy` or `.params` file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.params import read_params
from mxinspect.checkpoint.safetensors_file import describe_prefixes
from mxinspect.checkpoint.write import write_params
from mxinspect.errors import CheckpointError, OutputError, UsageError, abridge
from mxinspect.files import write_together
from mxinspect.ndarrays.contents import File
from mxinspect.ndarrays.stored import StoredArrays
from mxinspect.notices import log
from mxinspect.running.guard import guard_outputs
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Array

_SUFFIXES = (".safetensors", ".npz", ".npy", ".params")


def write_arrays(checkpoint: Checkpoint, match: str | None, path: Path, overwrite: bool) -> None:
    """Write the arrays whose names fit a glob, or all of them, and check the file."""
    suffix, arrays = path.suffix.lower(), checkpoint.select_arrays(match)
    if suffix not in _SUFFIXES:
        raise UsageError(
            f"The output must end in one of {', '.join(_SUFFIXES)}, but {path} does not."
        )
    if suffix == ".npy" and len(arrays) != 1:
        raise UsageError(
            f"A .npy file holds one array, not {len(arrays)}. Choose one of {abridge(arrays)} "
            f"with {option('--match')}, or write an .npz file."
        )
    guard_outputs([path], checkpoint, overwrite=overwrite)
    prefixes = {name: _choose_prefix(checkpoint, name) for name in arrays}
    keys = ["arr_0"] if suffix == ".npy" else [prefixes[name] + name for name in arrays]
    by_key = StoredArrays(dict(zip(keys, arrays.records.values(), strict=True)), arrays.file)
    writers: dict[str, Callable[[Path], None]] = {
        ".safetensors": lambda to: save_tensors(to, arrays, describe_prefixes(prefixes.items())),
        ".npz": lambda to: _save_npz(to, arrays, prefixes),
        ".npy": lambda to: _save_npy(to, by_key["arr_0"]),
        ".params": lambda to: write_params(to, by_key, _needs_numpy_mode(checkpoint, arrays)),
    }
    with write_together([path]) as folder:
        writers[suffix](folder / path.name)
        if lost := _find_lost_arrays(folder / path.name, by_key):
            raise OutputError(
                f"{path} was not written: a {suffix} file cannot hold {abridge(lost)}."
            )
    total = format_count(len(checkpoint.select_arrays()), "array")
    log.info("Wrote %s of %s to %s.", f"{len(arrays):,}", total, path)


def save_tensors(path: Path, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """Write a safetensors file that has the usual permissions of a new file."""
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file({name: np.require(x, None, "C") for name, x in arrays.items()}, path, metadata)
    except SafetensorError as error:
        raise OutputError(f"Cannot write {path.name}: {error}") from None
    path.chmod(mode)  # safetensors makes it readable by its owner only


def _choose_prefix(checkpoint: Checkpoint, name: str) -> str:
    """Return the prefix that an array's name has in a `.params` file."""
    if not checkpoint.has_prefixes or name not in checkpoint.weights:  # `arg:NAME` has one already
        return ""
    return "aux:" if name in checkpoint.aux_params else "arg:"


def _needs_numpy_mode(checkpoint: Checkpoint, arrays: StoredArrays) -> bool:
    """Return whether the graph is in NumPy mode, or an array has a shape that only that allows."""
    shapes = [record.shape for record in arrays.records.values()]
    return checkpoint.graph.is_np_shape or not all(shape and all(shape) for shape in shapes)


def _save_npy(path: Path, array: Array) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add .npy to .NPY
        np.save(file, array)


def _save_npz(path: Path, arrays: Mapping[str, Array], prefixes: Mapping[str, str]) -> None:
    """Write what `numpy.savez` would, with each name's prefix as the comment of its member."""
    with ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            member = ZipInfo(f"{name}.npy")
            member.comment = prefixes[name].encode()
            with archive.open(member, "w", force_zip64=True) as file:
                np.save(file, array)


def _find_lost_arrays(path: Path, expected: Mapping[str, Array]) -> list[str]:
    """Return the keys that do not read back exactly, such as a name that the format reserves."""
    try:
        written = StoredArrays(read_params(File(path)))
    except CheckpointError:
        return list(expected)

    def describe_array(array: Array) -> object:
        return array.dtype, array.shape, array.tobytes()

    return [
        key
        for key, array in expected.items()
        if key not in written or describe_array(written[key]) != describe_array(array)
    ]
