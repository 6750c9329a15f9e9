"""Reading JSON in any encoding that an editor may have saved it in, within limits."""

import json
import re
from itertools import accumulate
from typing import Any

from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import describe_truncation, expect

MAX_JSON_BYTES = 128 * 2**20
MAX_JSON_DEPTH = 100

_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}


def starts_like_json(content: memoryview) -> bool:
    """Return whether a file starts with a bracket or only white space, in UTF-8 or UTF-16."""
    return bytes(content[:4096]).lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")[:1] in (b"{", b"[", b"")


def parse_json(content: str | bytes | memoryview) -> Any:
    """Return a JSON object or list. Raise CheckpointError if it is damaged or too large."""
    expect(
        len(content) <= MAX_JSON_BYTES,
        f"it is larger than the limit for JSON, {MAX_JSON_BYTES // 2**20} MiB",
    )
    text = content if isinstance(content, str) else _decode_text(bytes(content))
    expect(text.strip(), "it is empty. Download or copy it again")
    expect(text.lstrip()[0] in "{[", "it is not JSON")

    depth = 0
    for depth in accumulate(map(_DEPTH_CHANGES.__getitem__, _extract_brackets(text))):
        if depth > MAX_JSON_DEPTH:
            raise CheckpointError(f"it is nested deeper than the limit, {MAX_JSON_DEPTH} levels")
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        unfinished = depth > 0 and "\n" not in text[error.pos :].rstrip()
        expect(not unfinished, describe_truncation(len(content)))
        place = f"line {error.lineno}, column {error.colno}"
        raise CheckpointError(f"its JSON is damaged at {place} ({error.msg})") from None
    except ValueError:
        raise CheckpointError("it holds a number with thousands of digits") from None


def _decode_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # just what json.loads would do
    except UnicodeDecodeError as error:
        expect(starts_like_json(memoryview(data)), "it is not JSON")
        problem = f"it is truncated, or not in UTF-8 or UTF-16 (see byte {error.start:,})"
        raise CheckpointError(problem) from None


def _extract_brackets(text: str) -> str:
    """Return the brackets of a JSON text that lie outside its strings."""
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    return re.sub(r'(?:"[^"]*+"?|[^][{}"]++)++', "", unescaped)
