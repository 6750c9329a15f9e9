"""Laying out generated source, and tidying it with ruff, which parses it and never runs it."""

import os
import subprocess
import textwrap
from collections.abc import Iterable

from ruff import find_ruff_bin

from mxinspect.errors import OutputError

LINE_LENGTH = 100
INDENT = " " * 4


def write_function(signature: str, body: Iterable[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(body), INDENT)


def write_class(name: str, methods: Iterable[str]) -> str:
    return f"class {name}(nn.Module):\n" + textwrap.indent("\n\n".join(methods), INDENT)


def format_source(code: str) -> str:
    """Remove unused imports and wrap long lines."""
    pruned = _run_ruff(code, "check", "--select=F401", "--fix-only")
    return _run_ruff(pruned, "format", f"--line-length={LINE_LENGTH}")


def _run_ruff(code: str, *arguments: str) -> str:
    """Pipe code through ruff, with none of the user's settings and no cache."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RUFF_")}
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--quiet", "-"]
    result = subprocess.run(command, input=code.encode(), capture_output=True, env=environment)
    if result.returncode:
        raise OutputError(f"ruff cannot format the source: {result.stderr.decode().strip():.300}")
    return result.stdout.decode()
