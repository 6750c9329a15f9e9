"""Sealing a picture with its own checksum, which shows that we wrote it and nobody changed it."""

import hashlib
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mxinspect.files import write_atomically


class _Comment(NamedTuple):
    """How a file format holds a comment near its end."""

    wrap: Callable[[bytes], bytes]
    trailer: int = 0
    """The number of bytes that must follow it."""


def _wrap_png_text(text: bytes) -> bytes:
    chunk = b"tEXtComment\0" + text
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


_JPEG = _Comment(lambda text: b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text, trailer=2)
_DOT = _Comment(lambda text: b"// " + text + b"\n")
_MARKUP = _Comment(lambda text: b"<!-- " + text + b" -->\n")
_COMMENTS = {
    ".png": _Comment(_wrap_png_text, trailer=12),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".svg": _MARKUP,
    ".html": _MARKUP,
    ".pdf": _Comment(lambda text: b"% " + text + b"\n"),
    ".dot": _DOT,
    ".gv": _DOT,
}


def write_sealed(path: Path, content: bytes) -> None:
    """Write a picture or page in the format of the path's suffix, with its seal."""
    with write_atomically(path) as draft:
        draft.write_bytes(_add_seal(content, _COMMENTS[path.suffix.lower()]))


def is_sealed(path: Path) -> bool:
    """Return whether `write_sealed` wrote this file, and it has not changed since."""
    if not (comment := _COMMENTS.get(path.suffix.lower())):
        return False
    content = path.read_bytes()
    end = len(content) - comment.trailer
    unsealed = content[: end - len(_add_seal(b"", comment))] + content[end:]
    return _add_seal(unsealed, comment) == content


def _add_seal(content: bytes, comment: _Comment) -> bytes:
    text = f"Drawn by mxinspect. SHA-256: {hashlib.sha256(content).hexdigest()}"
    end = len(content) - comment.trailer
    return content[:end] + comment.wrap(text.encode()) + content[end:]
