"""insightface's `.bin` packs of face pairs: a pickle, read without running anything in it."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxinspect import signatures
from mxinspect.errors import InputError
from mxinspect.inputs.names import Names, RowNumbers
from mxinspect.inputs.source import Container, Source
from mxinspect.inputs.sources.folders import read_head
from mxinspect.inputs.types import Encoded
from mxinspect.text import format_count
from mxinspect.types import Array


class Pairs(Container):
    """Pairs of faces, in rows 2i and 2i + 1. Their label is 1 if they show one person, else 0."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        images, same = _read_pack(path)
        self._images: list[bytes] | None = images
        self.ids = RowNumbers(len(images))
        self.labels = np.repeat(same, 2).astype(np.int64)

    def samples(self, rows: Sequence[int]) -> Iterator[Encoded]:
        if self._images is None:
            self._images, _ = _read_pack(self.path)
        for row in rows:
            yield Encoded(bytes, (self._images[row],), is_record=True)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the images, which a worker reads again from the file."""
        return vars(self) | {"_images": None}


class PairedImages(NamedTuple):
    """Pairs of images, in which an image that recurs is one input."""

    images: Source
    pairs: Array
    """For each pair, the positions of its two images."""
    same: Array
    """For each pair, whether it shows one person."""


def is_pack_file(path: Path) -> bool:
    return path.suffix.lower() == ".bin" or read_head(path).startswith(signatures.PICKLE)


def read_pack_pairs(path: Path) -> PairedImages:
    """Return the pairs of a pack, which holds a copy of an image for each pair that has it."""
    images, same = _read_pack(path)
    first_rows: dict[bytes, int] = {}
    firsts = [first_rows.setdefault(image, row) for row, image in enumerate(images)]
    pairs = np.searchsorted(list(first_rows.values()), firsts).reshape(-1, 2)
    return PairedImages(_DistinctImages(path, first_rows), pairs, same)


class _DistinctImages(Container):
    """The images of a pack, each under the number of its first copy."""

    def __init__(self, path: Path, first_rows: dict[bytes, int]) -> None:
        super().__init__(path)
        self._images, self.ids = list(first_rows), Names(map(str, first_rows.values()))

    def samples(self, rows: Sequence[int]) -> Iterator[Encoded]:
        return (Encoded(bytes, (self._images[row],), is_record=True) for row in rows)


class _Dtype:
    """A safe replacement for numpy.dtype. It accepts only plain numbers and lists of objects."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.code = code.decode() if isinstance(code, bytes) else code

    def __setstate__(self, state: object) -> None:
        """Ignore the byte order, which affects neither bytes nor whether a number is zero."""

    def read(self, data: bytes | list[Any]) -> Array | list[Any]:
        """Return the values of a pickled array of this type."""
        if isinstance(data, list):
            return data
        if self.code[0] not in "biuf":
            raise ValueError(f"it holds an array of type {self.code!r}")
        return np.frombuffer(data, self.code)


class _Ndarray:
    """A safe replacement for an array that NumPy would first create and then fill."""

    values: Array | list[Any]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """Keep the values of a pickled NumPy array, and ignore its shape."""
        *_, dtype, _is_fortran, data = state
        self.values = _Dtype.read(dtype, data)


def _to_bytes(data: str | bytes = b"", _encoding: object = None) -> bytes:
    """Rebuild bytes, which Python 3 pickles as Latin-1 text in the older protocols."""
    return data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data))


_STAND_INS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _to_bytes,
    "builtins.bytearray": _to_bytes,
    "builtins.bytes": _to_bytes,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Ndarray,
    "numpy.core.multiarray._reconstruct": lambda *_: _Ndarray(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _Dtype.read(dtype, data)[0],
    "numpy.core.numeric._frombuffer": lambda data, dtype, *_: _Dtype.read(dtype, data),
}


class _SafeUnpickler(pickle.Unpickler):
    """Calls only our stand-ins, and refuses a pickle that names any other function."""

    def find_class(self, module: str, name: str) -> Any:
        """Return our safe stand-in for a function that the pickle names, or refuse the pickle."""
        qualified = f"{module}.{name}"
        known = qualified.replace("._core.", ".core.").replace("__builtin__", "builtins")
        if known not in _STAND_INS:
            raise pickle.UnpicklingError(
                f"it asks to call {qualified!r}, which is refused for safety"
            )
        # A fresh wrapper, since a pickle can set attributes on whatever it is handed.
        return lambda *arguments: _STAND_INS[known](*arguments)


def _unwrap_array(value: Any) -> Any:
    return value.values if isinstance(value, _Ndarray) else value


def _read_pack(path: Path) -> tuple[list[bytes], Array]:
    """Return the encoded images of a pack, and whether each pair shows one person."""
    with path.open("rb") as file:
        try:
            listed, flags = map(_unwrap_array, _SafeUnpickler(file, encoding="bytes").load())
            images = [bytes(memoryview(_unwrap_array(image))) for image in listed]
            same = np.array([float(flag) != 0 for flag in flags], bool)
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(
                f"{path} is damaged, or is not an insightface pack of (images, issame): "
                f"{str(error)[:200] or type(error).__name__}."
            ) from None
    if len(images) != 2 * len(same):
        raise InputError(
            f"{path} has {format_count(len(images), 'image')} for "
            f"{format_count(len(same), 'pair')}, but a pack needs two images for each pair."
        )
    return images, same
