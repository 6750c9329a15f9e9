"""Turning the bytes of a list, a table or an archive's names into text."""

import io
from collections.abc import Sequence
from typing import BinaryIO

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")

# Lists hold too few words to tell many code pages apart. Of 72 short lists in Western languages,
# Russian and Chinese, chardet misread 4 with these candidates. It misread 22 with all that it
# knows, and 22 without the Turkish cp1254, because it then takes Spanish and French for Russian.
WINDOWS_CODE_PAGES = ("cp1252", "cp1254", "cp1251", "gb18030")


def open_text(file: BinaryIO, code_pages: Sequence[str] = WINDOWS_CODE_PAGES) -> io.TextIOWrapper:
    """Wrap a file as text, in the encoding that chardet finds among Unicode and `code_pages`.

    It finds none in the output of `find -print0`, which is in the system's own encoding.
    A byte that is no character is escaped, as it is in a file name.
    """
    from chardet import detect

    data = file.read()
    file.seek(0)
    among = (*_UNICODE, *code_pages)
    found = detect(data, max_bytes=len(data) + 1, include_encodings=among, compat_names=False)
    return io.TextIOWrapper(file, found["encoding"], "surrogateescape")


def detect_encoding(data: bytes, code_pages: Sequence[str] = WINDOWS_CODE_PAGES) -> str:
    """Return the name of the encoding in which `open_text` reads these bytes."""
    return open_text(io.BytesIO(data), code_pages).encoding
