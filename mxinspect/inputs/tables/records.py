"""`Records`: a table whose format names its columns, so that no header has to be found."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from mxinspect.inputs.tables.cells import CELL_SEPARATOR, Cells, Row
from mxinspect.inputs.tables.text_table import LINES_EXAMINED, Text


class Records(Text, ABC):
    """The records of a JSON or Parquet file, as the cells that a CSV of them would have."""

    titles: Cells

    def __init__(self, name: str, titles: Cells) -> None:
        self.name, self.encoding, self.titles = name, "utf-8", titles
        self._first_rows = [cells for _, cells in islice(self.read_rows(), LINES_EXAMINED)]
        self.head = [",".join(cells) for cells in self._first_rows]

    @abstractmethod
    def read_records(self) -> Iterator[tuple[int, Mapping[str, str]]]:
        """Yield the number of each record, and its cells by title."""

    def read_rows(self, delimiter: str = ",") -> Iterator[Row]:
        for number, record in self.read_records():
            yield number, [record.get(title, "") for title in self.titles]

    def split_head(self, delimiter: str) -> list[Cells]:
        return self._first_rows


def flatten_record(record: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Return a record's values as cells. Those of a nested record get titles such as `a.b`."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= flatten_record(value, f"{prefix}{key}.")
        else:
            cells[prefix + key] = _format_cell(value)
    return cells


def _format_cell(value: Any) -> str:
    """Return a value as text. A list gives all its items, but of records only points."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        items = ([x["x"], x["y"]] if _is_point(x) else x for x in value)
        return CELL_SEPARATOR.join(_format_cell(x) for x in items if not isinstance(x, dict))
    if isinstance(value, bytes):  # Impala and older Spark store text as bytes
        with suppress(UnicodeError):
            return "" if b"\0" in value else value.decode().strip()
        return ""
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def _is_point(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"x", "y"}
