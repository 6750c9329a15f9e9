"""Parsing MXNet's attribute strings into the Python types that an operator declares."""

import re
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeAlias, Union, get_args, get_origin

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Dtype: TypeAlias = Literal[
    "float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"
]
Count = NewType("Count", int)
"""A number of inputs or outputs. It is limited, since a damaged file could ask for billions."""

MAX_COUNT = 20_000

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_AFTER_GROUP = re.compile(r"(?<=[)\]])\s*,")


def parse(text: str, kind: Any) -> Any:
    """Parse `text` as `kind`: bool, int, float, str, a Literal, a tuple, or one of them | None."""
    text = text.strip()
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = (argument for argument in arguments if argument is not NoneType)
        return None if text == "None" else _parse_allowing_long(text, present)
    if origin is tuple:
        return _parse_tuple(text, arguments[0])
    if origin is Literal:
        _expect(text in arguments, f"one of {', '.join(arguments)}")
        return text
    if kind is bool:
        _expect(text.lower() in _BOOLEANS, "true or false")
        return _BOOLEANS[text.lower()]
    if kind is int:
        _expect(_INTEGER.fullmatch(text) and abs(int(text)) < 2**63, "an integer")
        return int(text)
    if kind is Count:
        _expect(1 <= parse(text, int) <= MAX_COUNT, f"a count from 1 to {MAX_COUNT:,}")
        return int(text)
    if kind is float:
        try:
            return float(text)
        except ValueError:
            raise ValueError("expected a number") from None
    return text


def _parse_allowing_long(text: str, kind: Any) -> Any:
    """Parse a tuple item or an optional value, where MXNet accepts Python 2's longs, as in 3L."""
    return parse(text.strip().removesuffix("L") if kind is int else text, kind)


def _parse_tuple(text: str, kind: Any) -> tuple[Any, ...]:
    if text == "None":
        return ()
    if text[:1] + text[-1:] not in ("()", "[]"):
        return (parse(text, kind),)
    inner = text[1:-1].strip().removesuffix(",")
    items = _AFTER_GROUP.split(inner) if get_origin(kind) is tuple else inner.split(",")
    return tuple(_parse_allowing_long(item, kind) for item in items) if inner else ()


def _expect(holds: object, wanted: str) -> None:
    """Raise ValueError, saying what was expected, unless `holds`."""
    if not holds:
        raise ValueError(f"expected {wanted}")
