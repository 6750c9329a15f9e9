"""A folder of pictures that are named after a run's inputs."""

import re
from functools import cached_property
from itertools import chain
from pathlib import Path

from mxinspect.errors import UsageError, refuse_url
from mxinspect.inputs.source import Source
from mxinspect.running.guard import guard_outputs, identify_file
from mxinspect.seals import write_sealed
from mxinspect.spelling import option

_LONGEST_NAME = 200
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]')


class PictureFolder:
    """Writes sealed pictures, and guards each one. `flag` is the option that names the folder."""

    def __init__(self, path: Path, flag: str, source: Source, overwrite: bool) -> None:
        refuse_url(path)
        if path.exists() and not path.is_dir():
            raise UsageError(f"{option(flag)} takes a folder, and {path} is a file.")
        self.path, self._source, self._overwrite = path, source, overwrite

    def save(self, name: Path, content: bytes) -> None:
        """Write a picture under this name within the folder."""
        path = self.path / name
        # The guard is shown only the input that this file is, so that a run takes linear time.
        same_input = self._input_files.get(found) if (found := identify_file(path)) else None
        guard_outputs([path], same_input, overwrite=self._overwrite)
        write_sealed(path, content)

    @cached_property
    def _input_files(self) -> dict[tuple[int, ...], Path]:
        files = (path for _, path in self._source.files(range(len(self._source))))
        paths = chain(self._source.origins(), files)
        return {identity: path for path in paths if (identity := identify_file(path))}


def split_into_safe_names(text: str) -> list[str]:
    """Split any text, such as an id, into the parts of a path that stays within a folder."""
    parts = re.split(r"[/\\]", _UNSAFE.sub("_", text))
    return [shorten_name(part) for part in parts if part.strip(". ")] or ["image"]


def shorten_name(name: str) -> str:
    """Return as much of the end of a name as file systems allow, with room for a suffix."""
    return name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")
