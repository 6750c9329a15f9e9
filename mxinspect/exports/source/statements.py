"""Turning one statement per step into the body of `forward`, with about one line per layer."""

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mxinspect.engines.pytorch.layer_modules import get_original_name
from mxinspect.exports.source.names import Names

VALUE = re.compile(r"\b_v\d+\b")

_SHORT_NAMES = "xyzuvw"
_SHORT_LIFE = 24  # a value that lives for more statements than this is named after its layer
_MAX_INLINED_LENGTH = 80


class Statement(NamedTuple):
    targets: str
    """The placeholders that are assigned. It is empty for the return statement."""
    expression: str
    layer: str


def inline_statements(statements: Sequence[Statement]) -> list[Statement]:
    """Inline each result that is read only once, within its own layer, if the line stays short."""
    reads = Counter(value for each in statements for value in VALUE.findall(each.expression))
    kept: dict[str, Statement] = {}
    for statement in statements:
        for value in VALUE.findall(statement.expression):
            earlier = kept.get(value)
            if earlier and reads[value] == 1 and _can_inline(earlier, statement):
                joined = _substitute(statement.expression, {value: f"({earlier.expression})"})
                if len(joined) <= _MAX_INLINED_LENGTH or VALUE.fullmatch(statement.expression):
                    statement = statement._replace(expression=joined)
                    del kept[value]
        kept[statement.targets] = statement
    return list(kept.values())


def _can_inline(earlier: Statement, later: Statement) -> bool:
    is_returned = not later.targets and later.expression == earlier.targets
    return earlier.layer == later.layer or is_returned or bool(VALUE.fullmatch(earlier.expression))


def name_variables(
    statements: Sequence[Statement], inputs: Mapping[str, str], names: Names
) -> list[str]:
    """Replace the placeholders with variable names, and return the lines of code.

    A few short names are reused, which reads well and frees each tensor after its last use.
    """
    last_read = {v: i for i, each in enumerate(statements) for v in VALUE.findall(each.expression)}
    results = statements[-1].expression.split(", ")
    short = [names.take(name) for name in _SHORT_NAMES]
    free, variables, lines = set(short), dict(inputs), []
    for index, statement in enumerate(statements):
        read = VALUE.findall(statement.expression)
        released = {variables[value] for value in read if last_read[value] == index}
        free |= released.intersection(short)
        for value in VALUE.findall(statement.targets):
            end = last_read.get(value)
            choices = [name for pool in (released, free) for name in short if name in pool & free]
            if end is None:
                variables[value] = "_"
            elif choices and end - index <= _SHORT_LIFE and value not in results:
                variables[value] = choices[0]
                free.remove(choices[0])
            else:
                variables[value] = names.take(get_original_name(statement.layer))
        start = f"{statement.targets} =" if statement.targets else "return"
        lines.append(_drop_parentheses(_substitute(f"{start} {statement.expression}", variables)))
    return [line for line in lines if not re.fullmatch(r"(\w+) = \1", line)]


def _substitute(text: str, values: Mapping[str, str]) -> str:
    """Replace the value placeholders in `text` that `values` has."""
    return VALUE.sub(lambda found: values.get(found[0], found[0]), text)


def _drop_parentheses(line: str) -> str:
    """Remove the parentheses that a statement does not need."""
    return re.sub(r"^return \((\w+(, \w+)+)\)$", r"return \1", ast.unparse(ast.parse(line)))
