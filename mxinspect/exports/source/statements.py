"""Turning one statement per step into the body of `forward`, with short, readable lines."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from mxinspect.exports.source.names import Names

VALUE = re.compile(r"\b_v\d+\b")

_SHORT_NAMES = "xyzuvw"
_SHORT_LIFE = 24  # a value that lives for more statements than this is named after its layer
_MAX_INLINED_LENGTH = 84
_ACTIVATIONS = ("Clip", "Elu", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh")
_ARITHMETIC = ("Add", "Div", "Erf", "Exp", "Mul", "Pow", "Sqrt", "Sub")
_LAYERS = ("Conv", "ConvTranspose", "Gemm")
# The operators after which each one may follow on the same line, though in another layer.
_FOLLOWS = {
    **dict.fromkeys(_ACTIVATIONS, (*_LAYERS, "Add", "BatchNormalization", "Slice")),
    **dict.fromkeys(_ARITHMETIC, (*_ARITHMETIC, "Sigmoid", "Slice")),
    **dict.fromkeys(("Reshape", "Transpose"), ("Reshape", "Transpose")),
    "BatchNormalization": _LAYERS,
    "LayerNormalization": ("Add",),
}


class Statement(NamedTuple):
    targets: str
    """The placeholders that are assigned. It is empty for the return statement."""
    expression: str
    layer: str
    op: str = ""
    """The operator of its last step."""


def sort_statements(statements: Sequence[Statement]) -> list[Statement] | None:
    """Delay each statement until its operands exist. Return None if some depend on each other."""
    made = {x for each in statements for x in VALUE.findall(each.targets)}
    missing = [made.intersection(VALUE.findall(each.expression)) for each in statements]
    readers = defaultdict(list)
    for index, values in enumerate(missing):
        for value in values:
            readers[value].append(index)
    ready, ordered = [index for index, values in enumerate(missing) if not values], []
    while ready:
        ordered.append(statements[heappop(ready)])
        for value in VALUE.findall(ordered[-1].targets):
            for index in readers[value]:
                missing[index].remove(value)
                if not missing[index]:
                    heappush(ready, index)
    return ordered if len(ordered) == len(statements) else None


def inline_statements(statements: Sequence[Statement]) -> list[Statement]:
    """Inline each result that is read only once, by a related step, if the line stays short."""
    reads = Counter(value for each in statements for value in VALUE.findall(each.expression))
    kept: dict[str, Statement] = {}
    for statement in statements:
        for value in VALUE.findall(statement.expression):
            earlier = kept.get(value)
            if earlier and reads[value] == 1 and _can_inline(earlier, statement):
                joined = _substitute(statement.expression, {value: f"({earlier.expression})"})
                # Blocks that differ only in their numbers must get the same lines.
                length = len(re.sub(r"\b(_v)?\d[\d.]*", "000", joined))
                if length <= _MAX_INLINED_LENGTH or VALUE.fullmatch(statement.expression):
                    statement = statement._replace(expression=joined)
                    del kept[value]
        kept[statement.targets] = statement
    return list(kept.values())


def _can_inline(earlier: Statement, later: Statement) -> bool:
    is_returned = not later.targets and later.expression == earlier.targets
    is_related = earlier.layer == later.layer or earlier.op in _FOLLOWS.get(later.op, ())
    return is_related or is_returned or bool(VALUE.fullmatch(earlier.expression))


def name_variables(
    statements: Sequence[Statement],
    inputs: Mapping[str, str],
    names: Names,
    labels: Mapping[str, str],
) -> list[str]:
    """Replace the placeholders with variable names, and return the lines of code.

    A few short names are reused, which reads well and frees each tensor after its last use.
    Other values are named by the label of their layer.
    """
    last_read = {v: i for i, each in enumerate(statements) for v in VALUE.findall(each.expression)}
    returned = statements[-1].expression.split(", ")
    results = returned if returned[1:] and all(map(VALUE.fullmatch, returned)) else []
    short = [names.take(name) for name in _SHORT_NAMES]
    free, variables, lines = set(short).difference(inputs.values()), dict(inputs), []
    for index, statement in enumerate(statements):
        read = VALUE.findall(statement.expression)
        released = {variables[value] for value in read if last_read[value] == index}
        free |= released.intersection(short)
        for value in [x for x in VALUE.findall(statement.targets) if x not in variables]:
            end = last_read.get(value)
            choices = [name for pool in (released, free) for name in short if name in pool & free]
            if end is None:
                variables[value] = "_"
            elif choices and end - index <= _SHORT_LIFE and value not in results:
                variables[value] = choices[0]
                free.remove(choices[0])
            else:
                variables[value] = names.take(labels[statement.layer])
        start = f"{statement.targets} =" if statement.targets else "return"
        lines.append(_drop_parentheses(_substitute(f"{start} {statement.expression}", variables)))
    return [line for line in lines if not re.fullmatch(r"(\w+) = \1", line)]


def _substitute(text: str, values: Mapping[str, str]) -> str:
    """Replace the value placeholders in `text` that `values` has."""
    return VALUE.sub(lambda found: values.get(found[0], found[0]), text)


def _drop_parentheses(line: str) -> str:
    """Remove the parentheses that a statement does not need."""
    return re.sub(r"^return \((\w+(, \w+)+)\)$", r"return \1", ast.unparse(ast.parse(line)))
