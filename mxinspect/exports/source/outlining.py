"""Moving the statements of each block into a module of its own, which the others then call."""

import builtins
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from mxinspect.engines.pytorch.layer_modules import get_original_name
from mxinspect.exports.source.bodies import Body, Call, insert_calls, join_series
from mxinspect.exports.source.engine_code import GLOBALS
from mxinspect.exports.source.forward import MEMBER, list_members
from mxinspect.exports.source.layout import BlockPath, Layout, Place
from mxinspect.exports.source.members import (
    LooseTensor,
    Member,
    list_tensors,
    name_block_members,
    name_members,
)
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.source.statements import (
    VALUE,
    Statement,
    inline_statements,
    name_variables,
)

# Linters refuse l, I and O. The rest are used by the code that surrounds the statements.
_RESERVED = frozenset([*dir(builtins), *GLOBALS, *"self l I O block rows start batches".split()])
_PROPERTY = re.compile(r"\b(_v\d+)\.(?:device|shape\[(\d+)\])")


class Outliner:
    """Builds the Body of a network from its flat statements.

    A block that cannot stand alone, as when it shares weights, stays among the other statements.
    """

    def __init__(self, scope: Scope, layout: Layout, statements: Sequence[Statement]) -> None:
        self._scope, self._layout, self._statements = scope, layout, statements
        self._places = {node.name: x for node, x in layout.find_places(scope.graph).items()}
        self._reads = Counter(x for each in statements for x in VALUE.findall(each.expression))
        self._positions = {
            x: i for i, each in enumerate(statements) for x in VALUE.findall(each.targets)
        }
        self._reading_blocks = defaultdict[str, set[BlockPath]](set)
        for statement in statements:
            for value in VALUE.findall(statement.expression):
                self._reading_blocks[value].add(self._get_place(statement).block[:1])
        self._sharing_blocks = self._find_sharing_blocks()

    def build_network(self, inputs: Sequence[str]) -> Body:
        """Return the Body of `Net`, which takes these values of the Program."""
        calls = [x for x in self._outline_blocks(self._statements, ()) if x]
        runs = [call for each in calls for call in each]
        statements = insert_calls(self._statements, runs)
        if statements is None:
            statements, runs = list(self._statements), []
        children = {call.attribute: call.body for call in runs}
        used = (member for each in statements for member in list_members(self._scope, each))
        attributes = (name.partition(".")[0] for name in children)
        members = name_members(used, self._layout.shorten, attributes)
        names = Names(_RESERVED)
        arguments = {self._scope.variable(x): names.take(self._layout.shorten(x)) for x in inputs}
        statements = join_series(statements, runs)
        labels = {x.layer: self._layout.shorten(get_original_name(x.layer)) for x in statements}
        lines = self._write_lines(statements, members, arguments, names, labels)
        count = len(self._scope.results)
        return Body("Net", list(arguments.values()), count, lines, members, children)

    def _get_place(self, statement: Statement) -> Place:
        return self._places.get(statement.layer, Place((), ""))

    def _find_sharing_blocks(self) -> set[BlockPath]:
        """Return the blocks that have a weight which is used elsewhere, or by two members."""
        users = defaultdict[Hashable, set[tuple[BlockPath, Member]]](set)
        for statement in self._statements:
            for member in list_members(self._scope, statement):
                stored = list_tensors(member)
                keys: list[Hashable] = [x.key for x in stored if x.is_trainable]
                is_constant = isinstance(member, LooseTensor) and member.is_constant
                for key in [*keys, member] if stored and not is_constant else keys:
                    users[key].add((self._get_place(statement).block, member))
        return {block for each in users.values() if len(each) > 1 for block, _ in each}

    def _outline_blocks(
        self, statements: Sequence[Statement], path: BlockPath
    ) -> Iterator[list[Call] | None]:
        """Yield the calls of each block directly in `path`, or None if it must stay inline."""
        blocks = defaultdict[str, dict[int, list[Statement]]](dict)
        for statement in statements:
            place = self._get_place(statement)
            if len(place.block) > len(path):
                blocks[place.block[len(path)]].setdefault(place.copy, []).append(statement)
        for attribute, copies in blocks.items():
            found = [self._outline_block(each, (*path, attribute)) for each in copies.values()]
            calls = [call for call in found if call and found[0] and call.body == found[0].body]
            yield calls if len(calls) == len(found) else None

    def _outline_block(self, own: list[Statement], path: BlockPath) -> Call | None:
        inner = list(self._outline_blocks(own, path))
        calls = [call for each in inner for call in each or ()]
        if path in self._sharing_blocks or None in inner:
            return None
        if (statements := insert_calls(own, calls)) is None:
            return None
        labels = {
            x.layer: self._get_place(x).name or get_original_name(x.layer) for x in statements
        }
        uses = ((m, labels[x.layer]) for x in statements for m in list_members(self._scope, x))
        members = name_block_members(uses)
        children = {call.attribute: call.body for call in calls}
        if members is None or not children.keys().isdisjoint(members.values()):
            return None

        reads = Counter(x for each in own for x in VALUE.findall(each.expression))
        made = [x for each in own for x in VALUE.findall(each.targets)]
        outputs = [x for x in made if self._reads[x] > reads[x]]
        statements = self._use_own_input(statements, set(made))
        inputs = self._list_inputs([each.expression for each in statements], set(made))
        names = Names(_RESERVED)
        arguments = {x: names.take("context") if i else "x" for i, x in enumerate(inputs)}
        statements.append(Statement("", ", ".join(outputs), ""))
        lines = self._write_lines(statements, members, arguments, names, labels)
        name = self._layout.class_names[path]
        body = Body(name, list(arguments.values()), len(outputs), lines, members, children)
        return Call(path[-1], body, inputs, outputs, own)

    def _list_inputs(self, expressions: Sequence[str], made: set[str]) -> list[str]:
        """Return the values from outside a block: the latest first, and a shared mask last."""

        def rank(value: str) -> tuple[int, int]:
            return len(self._reading_blocks[value] - {()}), -self._positions.get(value, -1)

        read = dict.fromkeys(x for text in expressions for x in VALUE.findall(text))
        return sorted((x for x in read if x not in made), key=rank)

    def _use_own_input(self, statements: Sequence[Statement], made: set[str]) -> list[Statement]:
        """Make a block take the device and the batch size from its input, not the network's."""
        scope = self._scope
        inputs = self._list_inputs([_PROPERTY.sub("", x.expression) for x in statements], made)
        axes = ((x, scope.batch_axis(scope.values[x])) for x in inputs)
        rows = next((f"{x}.shape[{axis}]" for x, axis in axes if axis is not None), None)

        def replace_property(found: re.Match[str]) -> str:
            if found[1] in made or found[1] in inputs or not inputs:
                return found[0]
            if found[2] is None:
                return f"{inputs[0]}.device"
            is_rows = int(found[2]) == scope.batch_axis(scope.values[found[1]])
            return rows if rows and is_rows else found[0]

        return [
            x._replace(expression=_PROPERTY.sub(replace_property, x.expression)) for x in statements
        ]

    def _write_lines(
        self,
        statements: Sequence[Statement],
        members: Mapping[Member, str],
        arguments: Mapping[str, str],
        names: Names,
        labels: Mapping[str, str],
    ) -> list[str]:
        def get_path(found: re.Match[str]) -> str:
            return f"self.{members[self._scope.members[found[0]]]}"

        named = [x._replace(expression=MEMBER.sub(get_path, x.expression)) for x in statements]
        return name_variables(inline_statements(named), arguments, names, labels)
