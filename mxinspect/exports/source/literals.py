"""Formatting numbers, sizes and calls as Python code that can stand inside any expression."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

_LOWEST_INTEGER = -(2**63)


@dataclass(frozen=True)
class Size:
    """The code for an integer that is known only when the network runs."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: Size | int) -> Size:
        if isinstance(other, int) and other <= 0:
            return self - -other
        return Size(f"({self} + {other})")

    def __sub__(self, other: Size | int) -> Size:
        return self if other == 0 else Size(f"({self} - {other})")

    def __rsub__(self, other: int) -> Size:
        return Size(f"({other} - {self})")

    def __mul__(self, other: Size | int) -> Size | int:
        return self.__rmul__(other) if isinstance(other, int) else Size(f"({self} * {other})")

    def __rmul__(self, factor: int) -> Size | int:
        simpler: dict[int, Size | int] = {0: 0, 1: self, -1: Size(f"(-{self})")}
        return simpler.get(factor, Size(f"({factor} * {self})"))

    def __floordiv__(self, divisor: int) -> Size:
        return Size(f"({self} // {divisor})")

    __radd__ = __add__


def literal(value: Any) -> str:
    """Format a value as Python code. A string must be a step's setting, never a model's text."""
    if isinstance(value, np.ndarray):
        return literal(list(value) if value.ndim else value[()])
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        items = ", ".join(map(literal, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, np.dtype):
        return f"torch.{value.name}"
    if isinstance(value, str):
        assert value.isidentifier(), value
        return f'"{value}"'
    if isinstance(value, np.floating):
        # Use the fewest digits that give the same float32. At the maximum, those would overflow.
        value = float(value if abs(value) == np.finfo(value.dtype).max else str(value))
    if isinstance(value, int | np.integer) and value == _LOWEST_INTEGER:
        return f"({_LOWEST_INTEGER + 1} - 1)"  # TorchScript reads the digits before the sign
    text = str(value)
    if isinstance(value, float) and not math.isfinite(value):
        text = text.replace("inf", "math.inf").replace("nan", "math.nan")
    return f"({text})" if text.startswith("-") else text


def compact(numbers: Iterable[Any]) -> Any:
    """Return a single number if all the numbers are equal, or else their tuple."""
    listed = tuple(numbers)
    return listed[0] if len(set(listed)) == 1 else listed


def call(function: str, *arguments: str, **settings: Any) -> str:
    """Format a call. `arguments` are code, and `settings` are values, left out if None."""
    named = [f"{key}={literal(x)}" for key, x in settings.items() if x is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def unless(default: Any, value: Any) -> Any:
    """Return None if `value` is the default, so that `call` leaves the setting out."""
    return None if value == default else value
