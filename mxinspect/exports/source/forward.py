"""Translating a Program into the body of `forward`, and the members that it uses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.marking import get_original_name
from mxinspect.engines.pytorch.operators import FUNCTIONS, HOST_INPUTS
from mxinspect.exports.source.borrowing import GLOBALS, name_of
from mxinspect.exports.source.expressions import AS_EXPRESSIONS
from mxinspect.exports.source.layers import WHOLE_LAYERS
from mxinspect.exports.source.literals import call, literal
from mxinspect.exports.source.members import Members
from mxinspect.exports.source.modules import AS_MODULES
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.source.statements import VALUE, Statement, as_lines, merged
from mxinspect.program.program import Program, Step

_MEMBER = re.compile(r"\b_m\d+\b")
_METHODS = ("forward_batch", "mean_image")


class Forward(NamedTuple):
    arguments: list[str]
    lines: list[str]
    members: Members


def translate(network: Network, program: Program) -> Forward:
    """The network is marked, and the Program one of its own."""
    scope = Scope(network, program)
    spelled = list(_from_the_end(scope, [program.outputs[name] for name in network.names]))[::-1]
    used = [found for each in spelled for found in _MEMBER.findall(each.expression)]
    members = Members([scope.members[found] for found in used], _METHODS)

    def member(found: re.Match[str]) -> str:
        return f"self.{members.paths[scope.members[found[0]]]}"

    statements = [x._replace(expression=_MEMBER.sub(member, x.expression)) for x in spelled]
    names = Names.for_variables(GLOBALS)
    inputs = {scope.variable(name): names.take(name) for name in network.feeds}
    lines = as_lines(merged(statements), inputs, names, lambda each: get_original_name(each.layer))
    return Forward(list(inputs.values()), lines, members)


def _from_the_end(scope: Scope, results: list[str]) -> Iterator[Statement]:
    """A spelling may reach past the steps before it, which are then not needed."""
    layers = defaultdict(list)
    for step in scope.program.steps:
        layers[step.layer].append(step)
    statement = Statement("", ", ".join(map(scope.tensor, results)), "")
    needed = set(_values_in(scope, statement.expression))
    yield statement
    for step in reversed(scope.program.steps):
        if needed.intersection(step.outputs):
            node = scope.nodes[step.layer]
            spell = WHOLE_LAYERS.get(node.op)
            whole = spell(scope, node, layers[step.layer]) if spell else None
            statement = whole or _spelled(scope, step)
            needed.difference_update(_values_in(scope, statement.targets))
            needed.update(_values_in(scope, statement.expression))
            yield statement


def _values_in(scope: Scope, text: str) -> list[str]:
    return [scope.values[found] for found in VALUE.findall(text)]


def _spelled(scope: Scope, step: Step) -> Statement:
    targets = ", ".join(map(scope.variable, step.outputs))
    settings = [x for i, x in enumerate(step.inputs) if x and i in HOST_INPUTS.get(step.op, ())]
    if all(scope.numbers(value) is not None for value in settings):
        for table in (AS_MODULES, AS_EXPRESSIONS):
            if step.op in table and (expression := table[step.op](scope, step)):
                return Statement(targets, expression, step.layer)
    if step.op == "LayerNormalization":
        targets += ", *_"  # its statistics
    return Statement(targets, _as_the_engine_does(scope, step), step.layer)


def _as_the_engine_does(scope: Scope, step: Step) -> str:
    def argument(index: int, value: str) -> str:
        if not value:
            return "None"
        if index not in HOST_INPUTS.get(step.op, ()):
            return scope.tensor(value)
        numbers = scope.numbers(value)
        return f"{scope.tensor(value)}.tolist()" if numbers is None else literal(numbers)

    arguments = [argument(index, value) for index, value in enumerate(step.inputs)]
    if step.op == "Range":
        arguments += [scope.device, "floats=torch.float32"]
    return call(name_of(FUNCTIONS[step.op]), *arguments, **step.attrs)
