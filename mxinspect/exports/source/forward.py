"""Translating a Program into statements, in which values and members are placeholders."""

import re
from collections import defaultdict
from collections.abc import Iterator

from mxinspect.engines.pytorch.operators import FUNCTIONS, HOST_INPUTS
from mxinspect.exports.source.engine_code import get_function_name
from mxinspect.exports.source.expressions import AS_EXPRESSIONS
from mxinspect.exports.source.literals import call, literal
from mxinspect.exports.source.members import Member
from mxinspect.exports.source.modules import AS_MODULES, WHOLE_LAYERS
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.source.statements import VALUE, Statement
from mxinspect.program.program import Step

MEMBER = re.compile(r"\b_m\d+\b")


def translate_program(scope: Scope) -> list[Statement]:
    """Return the statements that compute a Program's results. The last one returns them."""
    return list(_translate_backwards(scope, scope.results))[::-1]


def list_members(scope: Scope, statement: Statement) -> list[Member]:
    return [scope.members[found] for found in MEMBER.findall(statement.expression)]


def _translate_backwards(scope: Scope, results: list[str]) -> Iterator[Statement]:
    """Yield the statements that compute `results`, last first.

    A statement may cover several steps. Going backwards skips the steps that nothing then needs.
    """
    layers = defaultdict(list)
    for step in scope.program.steps:
        layers[step.layer].append(step)
    statement = Statement("", ", ".join(map(scope.tensor, results)), "")
    needed = set(_find_values(scope, statement.expression))
    yield statement
    for step in reversed(scope.program.steps):
        if needed.intersection(step.outputs):
            node = scope.nodes[step.layer]
            translate_layer = WHOLE_LAYERS.get(node.op)
            whole = translate_layer(scope, node, layers[step.layer]) if translate_layer else None
            statement = whole or _translate_step(scope, step)
            needed.difference_update(_find_values(scope, statement.targets))
            needed.update(_find_values(scope, statement.expression))
            yield statement


def _find_values(scope: Scope, text: str) -> list[str]:
    """Return the Program's values whose `_v` placeholders occur in a piece of code."""
    return [scope.values[found] for found in VALUE.findall(text)]


def _translate_step(scope: Scope, step: Step) -> Statement:
    targets = ", ".join(map(scope.variable, step.outputs))
    settings = [x for i, x in enumerate(step.inputs) if x and i in HOST_INPUTS.get(step.op, ())]
    if all(scope.get_numbers(value) is not None for value in settings):
        for table in (AS_MODULES, AS_EXPRESSIONS):
            if step.op in table and (expression := table[step.op](scope, step)):
                return Statement(targets, expression, step.layer, step.op)
    if step.op == "Range":  # its end is computed
        start, stride = (literal(scope.get_integers(x)[0]) for x in step.inputs[::2])
        stop = scope.tensor(step.inputs[1])
        arange = call("torch.arange", start, f"int({stop})", stride, scope.device_argument)
        return Statement(targets, arange, step.layer)
    if step.op == "LayerNormalization":
        targets += ", *_"  # it also returns its statistics
    return Statement(targets, _write_engine_call(scope, step), step.layer, step.op)


def _write_engine_call(scope: Scope, step: Step) -> str:
    """Return code that calls the torch engine's function for a step."""

    def format_argument(index: int, value: str) -> str:
        if not value:
            return "None"
        if index not in HOST_INPUTS.get(step.op, ()):
            return scope.tensor(value)
        numbers = scope.get_numbers(value)
        return f"{scope.tensor(value)}.tolist()" if numbers is None else literal(numbers)

    arguments = [format_argument(index, value) for index, value in enumerate(step.inputs)]
    return call(get_function_name(FUNCTIONS[step.op]), *arguments, **step.attrs)
