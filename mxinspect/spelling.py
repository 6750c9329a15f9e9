"""Naming an option in a message: as a flag on the command line, and as an argument in Python."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_PREPROCESS_FIELDS = "size resize crop interpolation mean std scale bgr exif fast_decode".split()
# The arguments whose names do not follow from their flags. `Class.field` is a field of an argument.
_ARGUMENTS = {
    "--constant": "constants",
    "--from": "start",
    "--id": "ids",
    "--layer": "layers",
    "--preprocess": "raw_images",
    "--to": "last",
    "--all": "every",
    **{f"--ray-{name}": f"Ray.{name}" for name in ("workers", "cpus", "gpus")},
    **{f"--{name.replace('_', '-')}": f"Preprocess.{name}" for name in _PREPROCESS_FIELDS},
}
# The switches that set an argument to False.
_NEGATIONS = {"--no-exif": "--exif", "--no-winograd": "--winograd", "--rgb": "--bgr"}

_command_flags: frozenset[str] | None = None
_own_arguments = ContextVar[Mapping[str, str | None]]("own_arguments")


def option(flag: str, value: object = None, *, argument: str = "") -> str:
    """Return an option as the current user would write it.

    Call                            On the command line   In Python
    option("--pool")                --pool                `pool`
    option("--pool", "avg")         --pool avg            pool='avg'
    option("--flip", True)          --flip                flip=True
    option("--shape", {"x": ...})   --shape x=...         shape={'x': ...}

    `argument` is the Python name, for a function in which it differs from the usual one.
    """
    if _command_flags is None:
        own = _own_arguments.get({}).get(flag)
        return format_argument(flag, value, argument=argument or own or "")
    return format_flag(flag, value)


def has_option(flag: str) -> bool:
    """Return whether the running command or Python function takes this option."""
    if _command_flags is None:
        return _own_arguments.get({}).get(flag, flag) is not None
    return flag in _command_flags


def format_flag(flag: str, value: object = None) -> str:
    """Return a flag with its value. A tuple or a dict is written as `--shape` takes it."""
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {name}={_format_word(x)}" for name, x in value.items())
    return f"{flag} {_format_word(value)}"


def format_argument(flag: str, value: object = None, *, argument: str = "") -> str:
    """Return the Python argument that stands for a flag, with its value."""
    if flag in _NEGATIONS:
        flag, value = _NEGATIONS[flag], False
    name = argument or _ARGUMENTS.get(flag, flag.removeprefix("--").replace("-", "_"))
    if value is None:
        return f"`{name}`"
    owner, _, field = name.rpartition(".")
    keyword = f"{field}={_format_literal(value)}"
    return f"{owner}({keyword})" if owner else keyword


def get_command_flags() -> frozenset[str] | None:
    """Return the flags of the running command, or None if mxinspect was called from Python."""
    return _command_flags


@contextmanager
def running_command(flags: frozenset[str] | None) -> Iterator[None]:
    """Make the messages of every thread name flags, for a command that takes these."""
    global _command_flags
    previous, _command_flags = _command_flags, flags
    try:
        yield
    finally:
        _command_flags = previous


@contextmanager
def using_arguments(arguments: Mapping[str, str | None]) -> Iterator[None]:
    """Give a Python function's own names for some flags, with None for those that it lacks."""
    token = _own_arguments.set(arguments)
    try:
        yield
    finally:
        _own_arguments.reset(token)


def _format_word(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_format_word, value))
    return "..." if value is ... else shlex.quote(str(value))


def _format_literal(value: object) -> str:
    if isinstance(value, Mapping):
        items = (f"{name!r}: {_format_literal(x)}" for name, x in value.items())
        return "{" + ", ".join(items) + "}"
    return "..." if value is ... else repr(value)
