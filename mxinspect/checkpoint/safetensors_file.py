"""Reading safetensors files, as views of the memory-mapped file.

The safetensors library would copy every array, and cannot give bfloat16 to NumPy.
"""

import json
from collections.abc import Iterable
from typing import Any

from mxinspect.checkpoint.documents import parse_json
from mxinspect.errors import CheckpointError
from mxinspect.ndarrays.contents import describe_truncation, expect
from mxinspect.ndarrays.stored import Stored, byte_size, check_shape, make_dense

_PREFIXES = "mxnet_prefixes"
_DTYPES = {"BOOL": "?", "BF16": "bfloat16", "I8": "i1", "U8": "u1"} | {
    f"{kind.upper()}{bits}": f"<{kind}{bits // 8}" for kind in "fiu" for bits in (16, 32, 64)
}


def describe_prefixes(prefixes: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the metadata that records the order of the arrays, and the prefix of each name."""
    return {_PREFIXES: json.dumps(dict(prefixes))}


def read_safetensors(content: memoryview) -> dict[str, Stored]:
    """Return the arrays by name, with the order and prefixes that `params -o` recorded, if any."""
    start = 8 + int.from_bytes(content[:8], "little")
    expect(start <= len(content), describe_truncation(len(content)))
    header = parse_json(content[8:start])
    match header.pop("__metadata__", None):
        case {"mxnet_prefixes": str(text)}:
            prefixes = parse_json(text)
            expect(isinstance(prefixes, dict), f"its {_PREFIXES} is damaged")
        case _:
            prefixes = {}
    arrays = {
        f"{prefixes.get(name, '')}{name}": _read_array(name, header[name], content, start)
        for name in prefixes | header
        if name in header
    }
    position = 0
    for first, end in sorted(entry["data_offsets"] for entry in header.values()):
        expect(first == position, "its header is damaged: the arrays overlap or leave a gap")
        position = end
    expect(start + position == len(content), "it is damaged: bytes follow its last array")
    return arrays


def _read_array(name: str, entry: Any, content: memoryview, start: int) -> Stored:
    match entry:
        case {"dtype": str(code), "shape": [*sizes], "data_offsets": [int(first), int(end)]} if (
            first >= 0 and all(type(size) is int for size in sizes)
        ):
            expect(code in _DTYPES, f"{name} has the type {code}, which MXNet lacks")
            shape, dtype = check_shape(tuple(sizes)), _DTYPES[code]
            expect(start + end <= len(content), describe_truncation(len(content)))
            if end - first == byte_size(shape, dtype):
                return make_dense(shape, dtype, lambda: content[start + first : start + end])
    raise CheckpointError(f"the header of {name} is damaged")
