"""Millions of strings in little memory."""

import re
from abc import abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    r"""Valid UTF-8 without NULs: a byte of a file name that is not UTF-8 becomes `\xff`."""
    return _UNSTORABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


class Ids(Sequence[str]):
    """Strings that are made when they are asked for."""

    @abstractmethod
    def at(self, row: int) -> str:
        """`row` is in range and not negative."""

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        rows = range(len(self))
        return list(map(self.at, rows[index])) if isinstance(index, slice) else self.at(rows[index])

    def __iter__(self) -> Iterator[str]:
        return map(self.at, range(len(self)))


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
        for name in names:
            self.append(name)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def append(self, name: str) -> None:
        self._text += name.encode(errors="surrogatepass")
        self._bounds.append(len(self._text))

    def exact(self, row: int) -> str:
        """As it was appended, which is what opens a file."""
        return self._text[self._bounds[row] : self._bounds[row + 1]].decode(errors="surrogatepass")

    def at(self, row: int) -> str:
        return storable(self.exact(row))
