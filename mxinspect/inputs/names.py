"""Millions of strings in little memory."""

import sys
from abc import abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import overload

_KEEP = sys.getfilesystemencodeerrors()
_AT_ONCE = 256


def storable(text: str) -> str:
    r"""Valid UTF-8 without NULs: a byte of a file name that is not UTF-8 becomes `\xff`."""
    return _shown(text.encode(errors=_KEEP))


def _shown(name: bytes | bytearray) -> str:
    return name.decode(errors="backslashreplace").replace("\0", r"\x00")


class Ids(Sequence[str]):
    """Strings that are made when they are asked for."""

    @abstractmethod
    def at(self, row: int) -> str:
        """`row` is in range and not negative."""

    def among(self, rows: range) -> list[str]:
        return list(map(self.at, rows))

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        rows = range(len(self))
        return self.among(rows[index]) if isinstance(index, slice) else self.at(rows[index])

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self.among, _spans(len(self))))


class RowNumbers(Ids):
    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def at(self, row: int) -> str:
        return str(row)


class Names(Ids):
    """Strings packed end to end, at 8 bytes each beyond their text. They read as `storable`."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._text = bytearray()
        self._bounds = array("q", [0])
        remaining = iter(names)
        while part := [name.encode(errors=_KEEP) for name in islice(remaining, _AT_ONCE)]:
            self._bounds.extend(accumulate(map(len, part), initial=self._bounds.pop()))
            self._text += b"".join(part)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def append(self, name: str) -> None:
        self._text += name.encode(errors=_KEEP)
        self._bounds.append(len(self._text))

    def exact(self, row: int) -> str:
        """As it was appended, which is what opens a file."""
        return self._text[self._bounds[row] : self._bounds[row + 1]].decode(errors=_KEEP)

    def all_exact(self) -> Iterator[str]:
        spans = _spans(len(self))
        return chain.from_iterable(self._plain(x) or map(self.exact, x) for x in spans)

    def at(self, row: int) -> str:
        return _shown(self._text[self._bounds[row] : self._bounds[row + 1]])

    def among(self, rows: range) -> list[str]:
        return self._plain(rows) or super().among(rows)

    def _plain(self, rows: range) -> list[str]:
        """Consecutive ASCII names, which can be decoded together; else none."""
        bounds = self._bounds[rows.start : rows.stop + 1] if rows and rows.step == 1 else [0]
        text = self._text[(first := bounds[0]) : bounds[-1]]
        if not text.isascii() or 0 in text:
            return []
        decoded = text.decode()
        return [decoded[start - first : stop - first] for start, stop in pairwise(bounds)]


def _spans(count: int) -> Iterator[range]:
    return (range(start, min(count, start + _AT_ONCE)) for start in range(0, count, _AT_ONCE))
