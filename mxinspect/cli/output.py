"""Printing results as plain text, so that names from a file are never taken as markup."""

import json
import math
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import is_dataclass
from typing import Any

from mxinspect.text import escape_controls

_GAP = "  "


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{escape_controls(line)}\n" for line in lines)


def print_json(value: object) -> None:
    """Print valid JSON, with dataclasses as objects, and NaN and infinity as null."""
    print(json.dumps(_to_json_value(value), indent=2))


def print_json_line(value: object) -> None:
    print(json.dumps(_to_json_value(value)), flush=True)


def format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = ()
) -> None:
    """Print aligned columns, right-aligning those numbered in `right`. `header` may be empty.

    No cell is ever cut short. Where a terminal is too narrow, a long first cell gets a line to
    itself; a pipe gets one line per row, unless COLUMNS is set.
    """
    # rich.table is too slow for this: 50,000 rows of six cells take it 38 s, against 0.3 s here.
    table = [[escape_controls(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(_measure_display_width, column)) for column in zip(*table, strict=True)]
    if widths and (sys.stdout.isatty() or "COLUMNS" in os.environ):
        room = shutil.get_terminal_size().columns - sum(widths[1:]) - len(_GAP) * len(widths[1:])
        if room >= 0:  # otherwise the rows wrap either way
            first_cells = (_measure_display_width(row[0]) for row in table)
            widths[0] = max((width for width in first_cells if width <= room), default=0)

    for row in table:
        if _measure_display_width(row[0]) > widths[0]:
            print(row[0])
            row[0] = ""
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _measure_display_width(cell))
            cells.append(padding + cell if index in right else cell + padding)
        print(_GAP.join(cells).rstrip())


def _measure_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # slow to import, and seldom needed

    return cell_len(text)


def _to_json_value(value: Any) -> Any:
    if is_dataclass(value):
        return _to_json_value(vars(value))
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
