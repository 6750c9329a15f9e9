"""Opening a text, JSON or Parquet table as a list of images, as numbers or as a list of pairs."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from mxinspect import signatures
from mxinspect.errors import InputError
from mxinspect.inputs.landmarks import LandmarkUse
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.folders import exists, read_head
from mxinspect.inputs.sources.pairs import PairedImages
from mxinspect.inputs.tables.addresses import has_root_option, suggest_checking_root
from mxinspect.inputs.tables.encodings import WINDOWS_CODE_PAGES
from mxinspect.inputs.tables.manifests import Manifest, is_json
from mxinspect.inputs.tables.number_tables import NumberRules, NumberTable
from mxinspect.inputs.tables.pair_lists import read_pair_list
from mxinspect.inputs.tables.path_lists import read_path_list
from mxinspect.inputs.tables.path_rules import PathRules
from mxinspect.inputs.tables.text_table import Text, read_table
from mxinspect.notices import log
from mxinspect.spelling import option
from mxinspect.types import PathLike


@dataclass(frozen=True)
class TableOpener:
    """Opens the tables of one run."""

    root: PathLike | None = None
    """Where relative paths start. By default that is a table's folder, or the current one."""
    choose_landmark_use: Callable[[], LandmarkUse] = LandmarkUse

    def open_text(self, content: Path | bytes, name: str) -> Source:
        """Open a list, a CSV or a JSON manifest, from a file or from what was piped."""
        is_piped = isinstance(content, bytes)
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            text = read_text(file, name)
            if images := self._open_list(text, Path() if is_piped else Path(name).parent):
                return images
            with _name_table_in_errors(f"the table {name}"):
                if numbers := read_table(text, NumberRules):
                    return NumberTable(numbers)
        if not any(map(str.strip, text.head)):
            raise InputError(f"Cannot read {name}: it is empty.")
        raise InputError(
            f"Cannot read {name}: it names no image files, and most of its cells are not numbers. "
            f"If it names images without an extension, {suggest_checking_root()}. If it is a "
            "table of numbers, remove its columns of text."
        )

    def open_parquet(self, path: Path) -> Source:
        """Open a Parquet table of paths, of encoded images or of numbers."""
        from mxinspect.inputs.tables.parquet_arrays import ParquetArrays
        from mxinspect.inputs.tables.parquet_table import ParquetRecords, ParquetTable

        table = ParquetTable(path)
        may_list_paths = not (table.recipe or table.image_column)
        images = self._open_list(ParquetRecords(table), path.parent) if may_list_paths else None
        return images or ParquetArrays(table)

    def _open_list(self, text: Text, folder: Path) -> Source | None:
        """Open a table as a list of images, or return None if it names none."""
        with _name_table_in_errors(f"the list {text.name}"):
            table = read_table(text, partial(PathRules, base=Path(self.root or folder)))
            if not table:
                return None
            source = read_path_list(table, self.choose_landmark_use)
        if not any(exists(path) for _, path in source.files(range(len(source)))):
            other = f", or name that folder with {option('--root')}" if has_root_option() else ""
            raise InputError(
                f"None of the files in {text.name} exists. For example, {source.ids[0]!r} is not "
                f"in {source.root()}. Move the list to the folder that its paths are relative "
                f"to{other}."
            )
        return source


def read_text(file: BinaryIO, name: str) -> Text:
    """Return the lines of a text file, or its records if it is JSON."""
    text = Text(file, name)
    if text.encoding in WINDOWS_CODE_PAGES:
        log.warning(
            "%s was read in the encoding %s. If names look wrong, save it as UTF-8.",
            name,
            text.encoding,
        )
    with _name_table_in_errors(f"the manifest {name}"):
        return Manifest(text) if is_json(text) else text


def is_parquet(path: Path, head: bytes) -> bool:
    """Return whether a file is Parquet, given its first bytes. A list may start with PAR1 too."""
    has_signature = head.startswith(signatures.PARQUET) and b"\0" in head
    return has_signature or path.suffix.lower() == ".parquet"


def open_pair_list(path: Path, base: Path) -> PairedImages:
    """Open a list of pairs in text, JSON or Parquet, whose paths start at `base`."""
    if is_parquet(path, read_head(path)):
        from mxinspect.inputs.tables.parquet_table import ParquetRecords, ParquetTable

        return read_pair_list(ParquetRecords(ParquetTable(path)), base)
    return read_pair_list(read_text(io.BytesIO(path.read_bytes()), str(path)), base)


def open_parquet_column(path: Path, column: str) -> Source:
    """Open one column of numbers, vectors or encoded images."""
    from mxinspect.inputs.tables.parquet_arrays import ParquetArrays
    from mxinspect.inputs.tables.parquet_table import ParquetTable

    return ParquetArrays(ParquetTable(path), column)


@contextmanager
def _name_table_in_errors(what: str) -> Iterator[None]:
    """Turn the clause that a table's reader raises into a sentence that names the table."""
    try:
        yield
    except (InputError, UnicodeError) as error:
        raise InputError(f"Cannot read {what}: {str(error).rstrip('.')}.") from None
