"""Expected failures. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class MxinspectError(Exception):
    """Any failure that the user's files, options or machine can cause."""


class UsageError(MxinspectError, ValueError):
    """An option is malformed or contradicts another."""


class CheckpointError(MxinspectError):
    """A model's files are missing, damaged or do not belong together."""


class LayerError(MxinspectError, ValueError):
    """A layer does not exist, is ambiguous or cannot be used as asked."""


class ShapeError(MxinspectError):
    """Shapes conflict or cannot be worked out."""


class UnsupportedError(MxinspectError):
    """An engine cannot compute an operator or one of its settings."""


class InputError(MxinspectError):
    """The data to run on is missing or unusable."""


class OutputError(MxinspectError):
    """A result cannot be written."""


class DeviceError(MxinspectError):
    """An engine or device is unavailable, or failed while running."""


class DeviceMemoryError(DeviceError):
    """A device ran out of memory; a smaller batch may fit."""


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choices; empty if none is near."""
    nearest = get_close_matches(name, list(choices), n=3, cutoff=0.5)
    return f" Did you mean {', '.join(nearest)}?" if nearest else ""


def abridge(names: Iterable[str], most: int = 5) -> str:
    """'a, b, c and 4 more'."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def install_hint(extra: str) -> str:
    return f"install the '{extra}' extra: pip install '.[{extra}]' in mxinspect's source folder"
