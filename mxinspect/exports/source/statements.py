"""From one statement a step to the body of `forward`: a line a layer, over a few variables."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mxinspect.exports.source.names import Names

VALUE = re.compile(r"\b_v\d+\b")

_SHORT_NAMES = "xyzuvw"
_SHORT_LIFE = 24  # statements; a value that is needed for longer is named after its layer
_WIDEST = 80


class Statement(NamedTuple):
    targets: str
    """Empty for the last, which returns."""
    expression: str
    layer: str


def merged(statements: Sequence[Statement]) -> list[Statement]:
    """A result that is read once, within its layer, moves to where it is read, if it fits."""
    reads = Counter(value for each in statements for value in VALUE.findall(each.expression))
    kept: dict[str, Statement] = {}
    for statement in statements:
        for value in VALUE.findall(statement.expression):
            earlier = kept.get(value)
            if earlier and reads[value] == 1 and _belong_together(earlier, statement):
                joined = _replaced(statement.expression, {value: f"({earlier.expression})"})
                if len(joined) <= _WIDEST or VALUE.fullmatch(statement.expression):
                    statement = statement._replace(expression=joined)
                    del kept[value]
        kept[statement.targets] = statement
    return list(kept.values())


def _belong_together(earlier: Statement, later: Statement) -> bool:
    is_returned = not later.targets and later.expression == earlier.targets
    return earlier.layer == later.layer or is_returned or bool(VALUE.fullmatch(earlier.expression))


def as_lines(
    statements: Sequence[Statement],
    inputs: Mapping[str, str],
    names: Names,
    title: Callable[[Statement], str],
) -> list[str]:
    """Reusing variables reads well, and frees each tensor as soon as it has served."""
    last_read = {v: i for i, each in enumerate(statements) for v in VALUE.findall(each.expression)}
    results = statements[-1].expression.split(", ")
    short = [names.take(name) for name in _SHORT_NAMES]
    free, variables, lines = set(short), dict(inputs), []
    for index, statement in enumerate(statements):
        read = VALUE.findall(statement.expression)
        spent = {variables[value] for value in read if last_read[value] == index}
        free |= spent.intersection(short)
        for value in VALUE.findall(statement.targets):
            end = last_read.get(value)
            choices = [name for pool in (spent, free) for name in short if name in pool & free]
            if end is None:
                variables[value] = "_"
            elif choices and end - index <= _SHORT_LIFE and value not in results:
                variables[value] = choices[0]
                free.remove(choices[0])
            else:
                variables[value] = names.take(title(statement))
        start = f"{statement.targets} =" if statement.targets else "return"
        lines.append(_drop_parentheses(_replaced(f"{start} {statement.expression}", variables)))
    return [line for line in lines if not re.fullmatch(r"(\w+) = \1", line)]


def _replaced(text: str, values: Mapping[str, str]) -> str:
    return VALUE.sub(lambda found: values.get(found[0], found[0]), text)


def _drop_parentheses(line: str) -> str:
    """Remove the parentheses that a statement does not need."""
    return re.sub(r"^return \((\w+(, \w+)+)\)$", r"return \1", ast.unparse(ast.parse(line)))
