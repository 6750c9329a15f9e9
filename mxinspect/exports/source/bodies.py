"""The `forward` of a module, and the statements with which it calls its blocks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from mxinspect.exports.source.members import Member, list_tensors
from mxinspect.exports.source.statements import VALUE, Statement, sort_statements

_ATTRIBUTE = re.compile(r"\bself\.(\w+)")


@dataclass
class Body:
    """The `forward` of one module, with what it uses: that of `Net`, or of one block."""

    class_name: str
    arguments: list[str]
    result_count: int
    lines: list[str]
    members: dict[Member, str]
    children: dict[str, "Body"] = field(default_factory=dict)
    """The blocks, by attribute. `stage1.0` is an item of a series."""

    @property
    def can_train(self) -> bool:
        members = (member for _, body in self.list_bodies() for member in body.members)
        return any(stored.is_trainable for member in members for stored in list_tensors(member))

    def list_bodies(self, prefix: str = "") -> Iterator[tuple[str, "Body"]]:
        """Yield this Body and those of its blocks, each with its prefix in a `state_dict`."""
        yield prefix, self
        for attribute, child in self.children.items():
            yield from child.list_bodies(f"{prefix}{attribute}.")

    def sort_attributes(self, names: Sequence[str]) -> list[str]:
        """Sort attributes by their first use."""
        # Within a line, the innermost call comes last and runs first.
        used = dict.fromkeys(x for line in self.lines for x in reversed(_ATTRIBUTE.findall(line)))
        order = {name: index for index, name in enumerate(used)}
        return sorted(names, key=lambda name: order[name.partition(".")[0]])


@dataclass
class Call:
    """One run of a block."""

    attribute: str
    body: Body
    inputs: list[str]
    outputs: list[str]
    replaced: list[Statement]

    def make_statement(self) -> Statement:
        name, _, index = self.attribute.partition(".")
        function = f"self.{name}[{index}]" if index else f"self.{name}"
        expression = f"{function}({', '.join(self.inputs)})"
        return Statement(", ".join(self.outputs), expression, f"{name}#{self.outputs[0]}")


def insert_calls(statements: Sequence[Statement], calls: Sequence[Call]) -> list[Statement] | None:
    """Replace the statements of blocks with calls. Return None if those cannot be put in order."""
    replaced = {statement for call in calls for statement in call.replaced}
    lasts = {call.replaced[-1]: call.make_statement() for call in calls}
    return sort_statements([lasts.get(x, x) for x in statements if x in lasts or x not in replaced])


def join_series(statements: Sequence[Statement], calls: Sequence[Call]) -> list[Statement]:
    """Replace the calls of a series with one call or a loop, if each feeds only the next."""
    reads = Counter(x for each in statements for x in VALUE.findall(each.expression))
    by_input = {call.inputs[0]: call for call in calls if call.inputs}
    items = Counter(name.partition(".")[0] for name in {call.attribute for call in calls})
    replacements: dict[Statement, list[Statement]] = {}
    for first in calls:
        name, _, start = first.attribute.partition(".")
        series = [first]
        while start and len(series) < items[name] and series[-1].outputs[0] in by_input:
            series.append(by_input[series[-1].outputs[0]])
        attributes = [f"{name}.{int(start or 0) + index}" for index in range(items[name])]
        if [call.attribute for call in series] != attributes or not first.inputs:
            continue
        source, *others = first.inputs
        is_chain = all(
            reads[a.outputs[0]] == 1 and b.inputs[1:] == others for a, b in pairwise(series)
        )
        if not is_chain or any(len(x.outputs) > 1 for x in series) or (others and start != "0"):
            continue
        replacements |= {call.make_statement(): [] for call in series}
        last = series[-1].make_statement()
        joined = [last._replace(expression=f"self.{name}({source})")]
        if others:
            step = f"block({', '.join([last.targets, *others])})"
            loop = Statement(f"for block in self.{name}: {last.targets}", step, "")
            joined = [last._replace(expression=source), loop]
        replacements[last] = joined
    return [new for statement in statements for new in replacements.get(statement, [statement])]
