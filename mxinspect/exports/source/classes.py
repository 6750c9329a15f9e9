"""Writing one class for all the blocks whose code differs only in its numbers."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile

from mxinspect.exports.source.bodies import Body
from mxinspect.exports.source.formatting import write_class, write_function
from mxinspect.exports.source.members import Member, Module, write_definitions
from mxinspect.exports.source.names import Names
from mxinspect.exports.source.templates import Defaults, Template, fit_parameters

_MOST_LISTED_RESULTS = 6


class ClassWriter:
    """Writes the classes of a network's blocks, from the innermost."""

    def __init__(self, network: Body) -> None:
        self.classes: list[str] = []
        self._can_train = network.can_train
        self._names = Names([network.class_name, "Tensor"])
        self._constructors: dict[int, str] = {}  # by the id of a Body
        self._signatures: dict[str, Defaults] = {}
        levels = defaultdict[int, list[Body]](list)
        for prefix, body in network.list_bodies():
            if prefix:
                levels[_count_levels(body)].append(body)
        for _, bodies in sorted(levels.items()):
            alike = defaultdict[Hashable, list[tuple[Body, Template]]](list)
            for body in bodies:
                template = Template(self.write_init(body), _write_methods(body), self._signatures)
                alike[template.fixed_text].append((body, template))
            for each in alike.values():
                self._add_class(each)

    def write_init(self, body: Body) -> list[str]:
        """Return the lines that create the members and blocks of a Body, in order of use."""
        parts: dict[str, Member] = {name: member for member, name in body.members.items()}
        series = defaultdict[str, dict[int, Body]](dict)
        for attribute, child in body.children.items():
            name, _, index = attribute.partition(".")
            if index:
                series[name][int(index)] = child
            else:
                parts[name] = Module(self._constructors[id(child)], {})
        parts |= {name: Module(self._write_series(x), {}) for name, x in series.items()}
        names = sorted(
            body.sort_attributes(list(parts)), key=lambda x: not isinstance(parts[x], Module)
        )
        return list(write_definitions({parts[name]: name for name in names}, self._can_train))

    def _write_series(self, blocks: dict[int, Body]) -> str:
        """Return the constructor of a series. A block that the export lacks keeps its number."""
        items = [
            self._constructors[id(blocks[index])] if index in blocks else "nn.Identity()"
            for index in range(max(blocks) + 1)
        ]
        listed = ", ".join(_abbreviate(items))
        if all(len(x.arguments) == x.result_count == 1 for x in blocks.values()):
            return f"nn.Sequential({listed})"
        whole = re.fullmatch(r"\*(\[[^\[]*\])", listed)
        return f"nn.ModuleList({whole[1] if whole else f'[{listed}]'})"

    def _add_class(self, blocks: Sequence[tuple[Body, Template]]) -> None:
        body, _ = blocks[0]
        name = self._names.take(body.class_name).replace("_", "")
        attributes = [*body.members.values(), *body.children]
        fitted = fit_parameters([template for _, template in blocks], attributes)
        init = write_function(
            f"__init__({fitted.signature}) -> None", ["super().__init__()", *fitted.init]
        )
        self.classes.append(write_class(name, [init, fitted.methods]))
        self._signatures[name] = fitted.defaults
        for (each, _), arguments in zip(blocks, fitted.arguments, strict=True):
            self._constructors[id(each)] = f"{name}({arguments})"


def write_signature(name: str, body: Body) -> str:
    """Return the signature of a method that runs a Body."""
    arguments = ", ".join(["self", *(f"{x}: Tensor" for x in body.arguments)])
    if body.result_count > _MOST_LISTED_RESULTS:  # TorchScript has no `tuple[Tensor, ...]`
        return f"{name}({arguments})"
    results = ", ".join(["Tensor"] * body.result_count)
    return f"{name}({arguments}) -> {results if body.result_count == 1 else f'tuple[{results}]'}"


def write_train_method(body: Body) -> Iterator[str]:
    """Yield the code of `train`, if some of a Body's layers must stay in eval mode."""
    if frozen := [
        name for x, name in body.members.items() if isinstance(x, Module) and x.is_frozen
    ]:
        lines = ['"""Set the mode. Layers with MXNet\'s use_global_stats stay in eval mode."""']
        lines += ["super().train(mode)", *(f"self.{name}.eval()" for name in frozen), "return self"]
        yield write_function("train(self, mode: bool = True) -> nn.Module", lines)


def _write_methods(body: Body) -> str:
    forward = write_function(write_signature("forward", body), body.lines)
    return "\n\n".join([forward, *write_train_method(body)])


def _count_levels(body: Body) -> int:
    return 1 + max(map(_count_levels, body.children.values()), default=0)


def _abbreviate(items: Sequence[str]) -> Iterator[str]:
    """Yield constructors, with a comprehension for equal ones and for those that widen evenly."""
    start = 0
    while start < len(items):
        count = len(list(takewhile(items[start].__eq__, items[start:])))
        text = items[start] if count == 1 else f"*[{items[start]} for _ in range({count})]"
        found = [re.fullmatch(r"(\w+\()(\d+)([,)].*)", x) for x in items[start : start + 2]]
        if count == 1 and len(found) == 2 and found[0] and found[1]:
            name, first, rest = found[0].groups()
            step, length = int(found[1][2]) - int(first), 1
            while items[start + length :][:1] == [f"{name}{int(first) + length * step}{rest}"]:
                length += 1
            if length > 2:
                sizes = f"range({first}, {int(first) + length * step}, {step})"
                count, text = length, f"*[{name}width{rest} for width in {sizes}]"
        yield text
        start += count
