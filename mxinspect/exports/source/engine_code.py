"""The imports of a generated file, and the torch engine's functions that it copies.

The functions are copied unchanged, so that a step such as a detector's suppression is written and
tested only once.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from symtable import SymbolTable, symtable
from typing import Any

from mxinspect.engines.pytorch import batches, detection, layers, tensors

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


def _read_definitions() -> Iterator[tuple[str, str]]:
    """Yield the name and source of each function and constant that a generated file may copy."""
    for module in (tensors, layers, detection, batches):
        lines = re.sub(r"\bfunctional\b", "F", inspect.getsource(module)).splitlines()
        for node in ast.parse("\n".join(lines)).body:
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.Assign(targets=[ast.Name(name)])
                    | ast.AnnAssign(target=ast.Name(name))
                ):
                    decorators = getattr(node, "decorator_list", [])
                    start = min(each.lineno for each in (node, *decorators)) - 1
                    while lines[start - 1].startswith("#"):
                        start -= 1
                    yield name, "\n".join(lines[start : node.end_lineno])


_DEFINITIONS = dict(_read_definitions())
GLOBALS = frozenset([*_DEFINITIONS, *symtable(IMPORTS, "imports", "exec").get_identifiers()])


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name by which generated code calls one of the engine's functions."""
    if inspect.isbuiltin(function):
        return f"torch.{function.__name__}"
    assert function.__name__ in _DEFINITIONS, f"{function} needs a translator of its own"
    return function.__name__


def find_needed_definitions(code: str) -> list[str]:
    """Return the source of the engine's definitions that `code` uses, directly or not."""
    needed, pending = set[str](), [code]
    while pending:
        found = (_find_global_names(pending.pop()) & _DEFINITIONS.keys()) - needed
        needed |= found
        pending += [_DEFINITIONS[name] for name in found]
    return [text for name, text in _DEFINITIONS.items() if name in needed]


def _find_global_names(code: str) -> set[str]:
    def collect_names(table: SymbolTable) -> set[str]:
        own = {x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()}
        return own.union(*map(collect_names, table.get_children()))

    return collect_names(symtable(code, "source", "exec"))
