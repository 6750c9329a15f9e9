"""Parsing MXNet's attribute strings into the Python types that an operator declares."""

import re
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,20}L?")  # Python 2 wrote longs as 3L


def parse(text: str, kind: Any) -> Any:
    """Read `text` as `kind`: bool, int, float, str, a Literal, a tuple, or any of them | None."""
    text = text.strip()
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = (argument for argument in arguments if argument is not NoneType)
        return None if text == "None" else parse(text, present)
    if origin is tuple:
        return tuple(parse(item, arguments[0]) for item in _items(text))
    if origin is Literal:
        _expect(text in arguments, f"one of {', '.join(arguments)}")
        return text
    if kind is bool:
        _expect(text.lower() in _BOOLEANS, "true or false")
        return _BOOLEANS[text.lower()]
    if kind is int:
        _expect(_INTEGER.fullmatch(text) is not None, "an integer")
        return int(text.removesuffix("L"))
    return kind(text)


def _items(text: str) -> list[str]:
    if text == "None":
        return []
    if text[:1] + text[-1:] not in ("()", "[]"):
        return [text]
    inner = text[1:-1].strip().removesuffix(",")
    return inner.split(",") if inner else []


def _expect(holds: bool, wanted: str) -> None:
    if not holds:
        raise ValueError(f"expected {wanted}")
