"""Breaking a long line of generated code. No bracket in it may be inside a string."""

import re
from collections.abc import Iterator
from itertools import pairwise

WIDTH = 100
_INDENT = " " * 4
_STATEMENT = re.compile(r"(return|[\w.]+ =) (.*)")


def wrapped(line: str, depth: int) -> list[str]:
    """Indented by `depth` levels."""
    if _fit(lines := [_INDENT * depth + line]):
        return lines
    lines = _at_brackets(line, depth) or lines
    if _fit(lines) or not (statement := _STATEMENT.fullmatch(line)):
        return lines
    start, expression = statement.groups()
    body = wrapped(expression, depth + 1)
    if not _fit(body):  # so before each operator
        terms = _split(expression, [*_outermost(expression, " ")][::2], gap=1)
        body = [each for term in terms for each in wrapped(term, depth + 1)]
    return [f"{_INDENT * depth}{start} (", *body, f"{_INDENT * depth})"]


def _at_brackets(line: str, depth: int) -> list[str]:
    """At the pair that holds the most, if any holds anything."""
    marks = list(_outermost(line, "([])"))
    pairs = zip(marks[::2], marks[1::2], strict=True)
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if not (inside := line[start + 1 : end]):
        return []
    items = _split(inside, [*_outermost(inside, ",")], gap=2)
    if len(items) == 1 or _fit([_INDENT * (depth + 1) + inside]):
        body = wrapped(inside, depth + 1)
    else:
        body = [each for item in items for each in wrapped(f"{item},", depth + 1)]
    return [_INDENT * depth + line[: start + 1], *body, _INDENT * depth + line[end:]]


def _fit(lines: list[str]) -> bool:
    return max(map(len, lines)) <= WIDTH


def _split(text: str, places: list[int], gap: int) -> list[str]:
    parts = (text[i + gap : j] for i, j in pairwise([-gap, *places, len(text)]))
    return list(filter(None, parts))


def _outermost(text: str, wanted: str) -> Iterator[int]:
    """The places of these characters, where no brackets enclose them."""
    level = 0
    for place, character in enumerate(text):
        level -= character in ")]"
        if level == 0 and character in wanted:
            yield place
        level += character in "(["
