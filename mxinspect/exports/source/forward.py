"""Translating a Program into the body of `forward`, and the members that it uses."""

import builtins
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.operators import FUNCTIONS, HOST_INPUTS
from mxinspect.exports.source.engine_code import GLOBALS, get_function_name
from mxinspect.exports.source.expressions import AS_EXPRESSIONS
from mxinspect.exports.source.literals import call, literal
from mxinspect.exports.source.members import Members
from mxinspect.exports.source.modules import AS_MODULES, WHOLE_LAYERS
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.source.statements import VALUE, Statement, inline_statements, name_variables
from mxinspect.program.program import Program, Step

_MEMBER = re.compile(r"\b_m\d+\b")
_RESERVED_MEMBERS = ("forward_batch", "mean_image")


class Forward(NamedTuple):
    """The generated `forward` method, and the members that it uses."""

    arguments: list[str]
    lines: list[str]
    members: Members


def translate_program(network: Network, program: Program) -> Forward:
    """Translate a Program of a marked network into the arguments and lines of `forward`."""
    scope = Scope(network, program)
    results = [program.outputs[name] for name in network.names]
    translated = list(_translate_backwards(scope, results))[::-1]
    used = [found for each in translated for found in _MEMBER.findall(each.expression)]
    members = Members([scope.members[found] for found in used], _RESERVED_MEMBERS)

    def get_path(found: re.Match[str]) -> str:
        return f"self.{members.paths[scope.members[found[0]]]}"

    statements = [x._replace(expression=_MEMBER.sub(get_path, x.expression)) for x in translated]
    names = Names([*dir(builtins), *GLOBALS, "self", "l", "I", "O"])  # linters refuse l, I and O
    inputs = {scope.variable(name): names.take(name) for name in network.feeds}
    lines = name_variables(inline_statements(statements), inputs, names)
    return Forward(list(inputs.values()), lines, members)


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
                return Statement(targets, expression, step.layer)
    if step.op == "LayerNormalization":
        targets += ", *_"  # it also returns its statistics
    return Statement(targets, _write_engine_call(scope, step), step.layer)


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
    if step.op == "Range":
        arguments += [scope.device_argument, "floats=torch.float32"]
    return call(get_function_name(FUNCTIONS[step.op]), *arguments, **step.attrs)
