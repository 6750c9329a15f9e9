"""Checking that the name of a picture or page has a supported format."""

from collections.abc import Collection
from pathlib import Path

from mxinspect.errors import UsageError


def check_suffix(path: Path, suffixes: Collection[str], subject: str = "The output") -> str:
    """Return a path's suffix in lower case, or raise an error if it is not among `suffixes`."""
    if (suffix := path.suffix.lower()) not in suffixes:
        choices = f"{'one of ' if len(suffixes) > 1 else ''}{', '.join(suffixes)}"
        raise UsageError(f"{subject} must end in {choices}, but {path} does not.")
    return suffix
