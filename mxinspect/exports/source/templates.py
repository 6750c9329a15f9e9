"""Separating a class's code from its numbers, and making arguments of the numbers that vary."""

import ast
import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from mxinspect.exports.source.engine_code import GLOBALS
from mxinspect.exports.source.members import RESERVED_MEMBERS
from mxinspect.exports.source.names import Names

Defaults = Mapping[str, str | None]
"""The parameters of a constructor, each with the code of its default if that is a number."""

_NUMBER = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?(?:e[+-]?\d+)?)(?![\w.])")
_NUMBERS = re.compile(rf"{_NUMBER.pattern}|\(\d+(, \d+)+\)")
_CONSTRUCTION = re.compile(r"self\.(\w+) = ([\w.]+)\(.*")
_WIDTH = re.compile(r".*(channels|features)(_\d+)?|num_parameters|normalized_shape")
_RESULT_WIDTHS = ("channels", "num_features", "out_channels", "out_features")


@dataclass(frozen=True)
class _Number:
    """A number in the code, or a tuple of them."""

    value: str
    role: str
    """The parameter that it is given for, or else `size` or `factor`."""
    member: str = ""
    """The module whose constructor takes it."""
    prefix: str = ""
    default: str | None = None
    """The value with which the number and its prefix are left out."""


class Template:
    """The code of one block's class, split into text and numbers."""

    def __init__(self, init: Sequence[str], methods: str, classes: Mapping[str, Defaults]) -> None:
        self.init = [part for line in init for part in (*_split_definition(line, classes), "\n")]
        self.methods = list(_split_numbers(methods))
        parts = [*self.init, *self.methods]
        self.numbers = [x for x in parts if isinstance(x, _Number)]
        self.fixed_text: Hashable = tuple(
            x if isinstance(x, str) else (x.role, x.prefix) for x in parts
        )
        """Blocks can share a class if and only if this is equal."""


def _split_numbers(code: str) -> Iterator[str | _Number]:
    pieces = _NUMBER.split(code)
    for text, value in zip(pieces[::2], pieces[1::2], strict=False):
        yield text
        keyword = re.search(r"(\w+)=$", text)
        role = "size" if value.isdigit() else "factor"
        yield _Number(value, keyword[1] if keyword and value.isdigit() else role)
    yield pieces[-1]


def _split_definition(line: str, classes: Mapping[str, Defaults]) -> Iterator[str | _Number]:
    """Split a line of `__init__`. A constructor's numbers include the defaults that it omits."""
    found = _CONSTRUCTION.fullmatch(line)
    defaults = found and (classes.get(found[2]) or _read_torch_defaults(found[2]))
    if not (found and defaults):
        yield from _split_numbers(line)
        return
    call = ast.parse(line.partition(" = ")[2], mode="eval").body
    assert isinstance(call, ast.Call)
    by_position = dict(zip(defaults, map(ast.unparse, call.args), strict=False))
    given = by_position | {str(x.arg): ast.unparse(x.value) for x in call.keywords}
    assert len(given) == len(call.args) + len(call.keywords) == len(given.keys() & defaults)
    yield f"self.{found[1]} = {found[2]}("
    for name, default in defaults.items():
        prefix, value = ", " if name in by_position else f", {name}=", given.get(name, default)
        if value and _NUMBERS.fullmatch(value):
            yield _Number(value, name, found[1], prefix, None if name in by_position else default)
        elif value:
            yield prefix + value
    yield ")"


def _read_torch_defaults(function: str) -> Defaults:
    """Return the parameters of one of torch's modules, or none if it does not name them all."""
    kind = getattr(nn, function.removeprefix("nn."), None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        return {}
    parameters = inspect.signature(kind).parameters.values()
    if any(x.kind is x.VAR_POSITIONAL for x in parameters):
        return {}
    return {
        x.name: repr(x.default) if type(x.default) in (int, float) else None for x in parameters
    }


class FittedClass(NamedTuple):
    """The code that serves several templates."""

    signature: str
    defaults: Defaults
    init: list[str]
    methods: str
    arguments: list[str]
    """What each template's block passes to the constructor."""


@dataclass
class _Parameter:
    name: str
    values: Sequence[str]
    """Its value in each block."""
    default: str | None
    is_width: bool

    def declare(self) -> str:
        kinds = {
            "tuple[int, ...]" if "(" in x else "int" if x.isdigit() else "float"
            for x in self.values
        }
        declared = f"{self.name}: {' | '.join(sorted(kinds))}"
        return declared if self.default is None else f"{declared} = {self.default}"


def fit_parameters(templates: Sequence[Template], attributes: Iterable[str]) -> FittedClass:
    """Make a parameter for each set of numbers that vary together among equal templates."""
    first, numbers = templates[0], templates[0].numbers
    together = defaultdict[tuple[str, tuple[str, ...]], list[int]](list)
    for index, number in enumerate(numbers):
        values = tuple(template.numbers[index].value for template in templates)
        if len(set(values)) > 1:
            is_size = _WIDTH.fullmatch(number.role) or number.role in ("groups", "size")
            together["size" if is_size else number.role, values].append(index)

    names = Names([*RESERVED_MEMBERS, *GLOBALS, *attributes])
    texts = _suggest_names(first, list(together.values()))
    parameters, by_index = [], dict[int, str]()
    for ((_, values), indices), text in zip(together.items(), texts, strict=True):
        number = numbers[indices[0]]
        is_width = bool(_WIDTH.fullmatch(number.role))
        default = number.default if number.default in values else None
        parameters.append(_Parameter(names.take(text), values, default, is_width))
        by_index |= dict.fromkeys(indices, parameters[-1].name)
    parameters.sort(key=lambda x: (not x.is_width, x.default is not None))

    count = sum(isinstance(x, _Number) for x in first.init)
    stored = {index - count: name for index, name in by_index.items() if index >= count}
    init = _fill(first.init, by_index).splitlines()
    init += [f"self.{name} = {name}" for name in dict.fromkeys(stored.values())]
    return FittedClass(
        ", ".join(["self", *(x.declare() for x in parameters)]),
        {x.name: x.default for x in parameters},
        init,
        _fill(first.methods, {index: f"self.{name}" for index, name in stored.items()}),
        [_write_arguments(parameters, index) for index in range(len(templates))],
    )


def _suggest_names(template: Template, varying: Sequence[Sequence[int]]) -> Iterator[str]:
    """Yield a name for each parameter, which is given as the indices of its numbers."""
    numbers = template.numbers
    widths = [index for index, x in enumerate(numbers) if _WIDTH.fullmatch(x.role)]
    # After a concatenation, no layer's width is that of the result.
    results = [index for index in widths if numbers[index].role in _RESULT_WIDTHS]
    last = None if "torch.cat" in str(template.methods) or not results else results[-1]
    inner = [x for x in varying if x[0] in widths[1:] and last not in x]
    roles = Counter(numbers[indices[0]].role for indices in varying)
    for indices in varying:
        number = numbers[indices[0]]
        if indices[0] not in widths:
            is_repeated = roles[number.role] > 1 and number.member
            yield f"{number.member}_{number.role}" if is_repeated else number.role
        elif indices[0] == widths[0]:
            yield "channels" if last in indices else "in_channels"
        elif last in indices:
            yield "out_channels"
        else:
            yield "mid_channels" if len(inner) == 1 else f"{number.member}_channels"


def _fill(parts: Sequence[str | _Number], variables: Mapping[int, str]) -> str:
    """Join the parts of a template, with these variables in place of some of its numbers."""
    pieces, index = [], 0
    for part in parts:
        if isinstance(part, str):
            pieces.append(part)
            continue
        value, index = variables.get(index, part.value), index + 1
        if value != part.default:
            pieces.append(part.prefix + value)
    return "".join(pieces).replace("(, ", "(")


def _write_arguments(parameters: Sequence[_Parameter], block: int) -> str:
    given = ((x, x.values[block]) for x in parameters if x.values[block] != x.default)
    return ", ".join(value if x.is_width else f"{x.name}={value}" for x, value in given)
