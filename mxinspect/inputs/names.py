"""Sequences that hold millions of strings in little memory."""

import sys
from abc import abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import overload

_ERRORS = sys.getfilesystemencodeerrors()  # the handler that keeps any byte of a file name
_AT_ONCE = 256


def escape_for_storage(text: str) -> str:
    r"""Return text that HDF5 can store, by escaping NULs and non-UTF-8 bytes as `\xff`."""
    return _decode_with_escapes(text.encode(errors=_ERRORS))


def _decode_with_escapes(name: bytes | bytearray) -> str:
    return name.decode(errors="backslashreplace").replace("\0", r"\x00")


class Ids(Sequence[str]):
    """A sequence of strings that are made only when they are asked for."""

    @abstractmethod
    def get_id(self, row: int) -> str:
        """Return the string of a row, which is in range and not negative."""

    def get_ids(self, rows: Sequence[int]) -> list[str]:
        return list(map(self.get_id, rows))

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        rows = range(len(self))
        return (
            list(select_ids(self, rows[index]))
            if isinstance(index, slice)
            else self.get_id(rows[index])
        )

    def __iter__(self) -> Iterator[str]:
        return select_ids(self, range(len(self)))


class RowNumbers(Ids):
    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def get_id(self, row: int) -> str:
        return str(row)


class Names(Ids):
    """Strings packed end to end, at 8 bytes each beyond their text.

    Indexing gives them with NULs and the bytes that are not UTF-8 escaped.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._text = bytearray()
        self._bounds = array("q", [0])
        remaining = iter(names)
        while part := [name.encode(errors=_ERRORS) for name in islice(remaining, _AT_ONCE)]:
            self._bounds.extend(accumulate(map(len, part), initial=self._bounds.pop()))
            self._text += b"".join(part)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def append(self, name: str) -> None:
        self._text += name.encode(errors=_ERRORS)
        self._bounds.append(len(self._text))

    def get_exact(self, row: int) -> str:
        """Return a name as it was appended, without escapes, so that it opens its file."""
        return self._text[self._bounds[row] : self._bounds[row + 1]].decode(errors=_ERRORS)

    def iterate_exact(self, rows: Sequence[int] | None = None) -> Iterator[str]:
        """Yield the names of these rows, or else of all, as `get_exact` returns them."""
        for some in _split_rows(range(len(self)) if rows is None else rows):
            yield from self._decode_ascii_range(some) or map(self.get_exact, some)

    def get_id(self, row: int) -> str:
        return _decode_with_escapes(self._text[self._bounds[row] : self._bounds[row + 1]])

    def get_ids(self, rows: Sequence[int]) -> list[str]:
        return self._decode_ascii_range(rows) or super().get_ids(rows)

    def _decode_ascii_range(self, rows: Sequence[int]) -> list[str]:
        """Decode consecutive ASCII names in one call, or return [] if they are not such names."""
        if not (isinstance(rows, range) and rows and rows.step == 1):
            return []
        bounds = self._bounds[rows.start : rows.stop + 1]
        text = self._text[(first := bounds[0]) : bounds[-1]]
        if not text.isascii() or 0 in text:
            return []
        decoded = text.decode()
        return [decoded[start - first : stop - first] for start, stop in pairwise(bounds)]


def select_ids(ids: Sequence[str], rows: Sequence[int]) -> Iterator[str]:
    """Yield the ids of these rows."""
    if isinstance(ids, Ids):
        return chain.from_iterable(map(ids.get_ids, _split_rows(rows)))
    return map(ids.__getitem__, rows)


def _split_rows(rows: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yield the rows a few hundred at a time."""
    return (rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE))
