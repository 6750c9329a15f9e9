"""What the generated file needs above its class: imports, and the engine's code for rare steps.

That code is copied as it stands, so a detector's suppression is written once, and tested once.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from symtable import SymbolTable, symtable
from typing import Any

from mxinspect.engines.pytorch import batches, detection, layers, recurrent, tensors

# Where each name comes from: the standard library's first, and all in the order of isort.
_IMPORTS = (
    {
        "": ["math"],
        "collections.abc": ["Callable", "Sequence"],
        "functools": ["reduce"],
        "itertools": ["product"],
        "pathlib": ["Path"],
        "typing": ["Any"],
    },
    {
        "": ["torch"],
        "safetensors": ["safe_open"],
        "safetensors.torch": ["load_file"],
        "torch": ["Tensor", "fx", "nn"],
        "torch.nn": ["functional as F"],
    },
)


def _definitions() -> Iterator[tuple[str, str]]:
    for module in (tensors, layers, recurrent, detection, batches):
        lines = re.sub(r"\bfunctional\b", "F", inspect.getsource(module)).splitlines()
        for node in ast.parse("\n".join(lines)).body:
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.Assign(targets=[ast.Name(name)])
                    | ast.AnnAssign(target=ast.Name(name))
                ):
                    marks = getattr(node, "decorator_list", [])
                    start = min(each.lineno for each in (node, *marks)) - 1
                    while lines[start - 1].startswith("#"):
                        start -= 1
                    yield name, "\n".join(lines[start : node.end_lineno])


_DEFINITIONS = dict(_definitions())
_IMPORTED = [x.split()[-1] for group in _IMPORTS for names in group.values() for x in names]
GLOBALS = frozenset([*_DEFINITIONS, *_IMPORTED])


def name_of(function: Callable[..., Any]) -> str:
    """Of one of the engine's functions, in the generated file."""
    if inspect.isbuiltin(function):
        return f"torch.{function.__name__}"
    assert function.__name__ in _DEFINITIONS, f"{function} needs a spelling of its own"
    return function.__name__


def borrowed_by(code: str) -> list[str]:
    """The definitions that `code` needs, directly or not."""
    needed, pending = set[str](), [code]
    while pending:
        found = (_globals_in(pending.pop()) & _DEFINITIONS.keys()) - needed
        needed |= found
        pending += [_DEFINITIONS[name] for name in found]
    return [text for name, text in _DEFINITIONS.items() if name in needed]


def imports_for(code: str) -> str:
    used, groups = _globals_in(code), []
    for group in _IMPORTS:
        lines = []
        for module, offered in group.items():
            if names := [name for name in offered if name.split()[-1] in used]:
                lines.append(f"from {module} " * bool(module) + f"import {', '.join(names)}")
        groups.append("\n".join(lines))
    return "\n\n".join(groups)


def _globals_in(code: str) -> set[str]:
    def within(table: SymbolTable) -> set[str]:
        own = {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
        return own.union(*map(within, table.get_children()))

    return within(symtable(code, "source", "exec"))
