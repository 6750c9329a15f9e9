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

# Everything that a generated file may use. Formatting removes the imports that it does not.
IMPORTS = """import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, fx, nn
from torch.nn import functional as F"""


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
GLOBALS = frozenset([*_DEFINITIONS, *symtable(IMPORTS, "imports", "exec").get_identifiers()])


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


def _globals_in(code: str) -> set[str]:
    def within(table: SymbolTable) -> set[str]:
        own = {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
        return own.union(*map(within, table.get_children()))

    return within(symtable(code, "source", "exec"))
