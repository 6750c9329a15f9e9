"""Expected failures. Each message names the cause and, where there is one, the fix."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# scripts/check_wheels.py proves that the other extras do have wheels on these systems.
_NO_WHEELS = {
    ("darwin", "arm64"): {"mxnet"},
    ("darwin", "x86_64"): {"openvino", "torch"},
    ("win32", "amd64"): {"mxnet"},
}
_OLDEST_PYTHON = 3, 11


class MxinspectError(Exception):
    """Any failure that the user's files, options or machine can cause."""


class UsageError(MxinspectError, ValueError):
    """An option is malformed or contradicts another."""


class CheckpointError(MxinspectError):
    """A model's files are missing, damaged or do not belong together."""


class LayerError(MxinspectError, ValueError):
    """A layer does not exist, is ambiguous or cannot be used as asked."""


class ShapeError(MxinspectError):
    """Shapes conflict or cannot be inferred."""

    layer = ""
    """The layer at which they conflict, if one is known."""


class UnsupportedError(MxinspectError):
    """An engine cannot compute an operator or one of its settings."""


class InputError(MxinspectError):
    """The inputs are missing or unusable."""


class OutputError(MxinspectError):
    """A result cannot be written or read."""


class DeviceError(MxinspectError):
    """An engine or device is unavailable, or failed while running."""


class DeviceMemoryError(DeviceError):
    """A device ran out of memory; a smaller batch may fit."""


def check_choice(what: str, value: object, choices: Sequence[str]) -> None:
    """Raise a UsageError that lists the choices, unless `value` is one of them."""
    if not (isinstance(value, str) and value in choices):
        raise UsageError(f"There is no {what} {value}. Choose from {', '.join(choices)}.")


def refuse_url(name: object) -> None:
    """Raise a UsageError if a file's name is a URL, even after pathlib has dropped a slash."""
    text = str(name)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", text) and not os.path.lexists(text):
        raise UsageError(
            f"{text} is a URL, and URLs are not supported. "
            "Use a local path, and copy the files with another tool."
        )


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest choices, or "" if none is near."""
    nearest = get_close_matches(name, list(choices), n=3, cutoff=0.5)
    return f" Did you mean {', '.join(nearest)}?" if nearest else ""


def abridge(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names and count the rest, as in 'a, b, c and 4 more'."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def has_wheels(extra: str, system: tuple[str, str], python: tuple[int, int]) -> bool:
    """Return whether an optional extra can be installed on this system and Python version."""
    lacks_numpy_1 = extra == "mxnet" and python >= (3, 13)
    return not (lacks_numpy_1 or extra in _NO_WHEELS.get(system, ()))


def install_hint(extra: str) -> str:
    """Return advice on how to get a missing extra, as a clause in the imperative."""
    system = sys.platform, platform.machine().lower()
    if not has_wheels(extra, system, _OLDEST_PYTHON):
        return f"use Linux on x86-64, as the '{extra}' extra has no wheels for this system"
    if not has_wheels(extra, system, sys.version_info[:2]):
        return f"use Python 3.11, as the '{extra}' extra has no wheels for this Python"
    return f"install the '{extra}' extra: pip install '.[{extra}]' in mxinspect's source folder"
