"""A contact sheet: each query beside its matches."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from mxinspect.fonts import fit_text_to_font
from mxinspect.inputs.types import Sample
from mxinspect.notices import log
from mxinspect.pictures.suffixes import check_suffix
from mxinspect.pictures.thumbnails import make_thumbnails, resize_to_side
from mxinspect.seals import write_sealed
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Arrays

MOST_QUERIES, MOST_MATCHES = 50, 20
_SUFFIXES = (".png", ".jpg", ".jpeg")
_SIDE, _GAP, _LINE = 144, 8, 14


class Tile(NamedTuple):
    """One picture on the sheet."""

    name: str
    caption: str
    sample: Sample | None
    """None if the input was not found, or has changed."""
    details: Arrays
    """The box or time that identifies a face or a frame of the input."""


class Line(NamedTuple):
    """A query, followed by its best matches."""

    tiles: list[Tile]
    undrawn: int
    """The number of further matches."""


def check_sheet_name(path: Path) -> None:
    check_suffix(path, _SUFFIXES, "The name of a sheet")


def draw_sheet(lines: Sequence[Line], undrawn: int, path: Path, exif: bool) -> None:
    """Draw a line for each query and save the picture, with notes of what does not fit in it."""
    across, down = _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    columns = max((len(line.tiles) + bool(line.undrawn) for line in lines), default=1)
    footer = f"Queries not shown: {undrawn:,}" if undrawn else "" if lines else "No matches"
    size = columns * across + 3 * _GAP, len(lines) * down + _GAP + (2 * _LINE if footer else 0)
    sheet = Image.new("RGB", size, "white")
    pen, lost = ImageDraw.Draw(sheet), []
    for number, line in enumerate(lines):
        top = _GAP + number * down
        for place, tile in enumerate(line.tiles):
            left = _GAP + place * across + (2 * _GAP if place else 0)
            pen.rectangle((left, top, left + _SIDE - 1, top + _SIDE - 1), "#eee")
            if picture := make_thumbnails(tile.sample, [tile.details], _SIDE, exif)[0]:
                picture = resize_to_side(picture, _SIDE)
                margins = (_SIDE - picture.width) // 2, (_SIDE - picture.height) // 2
                sheet.paste(picture, (left + margins[0], top + margins[1]))
            else:
                lost.append(tile.name)
            _write_text(pen, tile.caption, left, top + _SIDE + 1)
            _write_text(pen, tile.name, left, top + _SIDE + _LINE, "#555")
        if line.undrawn:
            left = 3 * _GAP + len(line.tiles) * across
            _write_text(pen, f"and {line.undrawn:,} more", left, top + _SIDE // 2)
    _write_text(pen, footer, _GAP, _GAP + len(lines) * down)
    if lost:
        log.warning(
            "The sheet has %s, because the input is missing or has changed. The first is %r. If "
            "the inputs have moved, pass %s.",
            format_count(len(lost), "blank picture"),
            lost[0],
            option("--root"),
        )
    content = io.BytesIO()
    sheet.save(content, "PNG" if path.suffix.lower() == ".png" else "JPEG")
    write_sealed(path, content.getvalue())


def _write_text(
    pen: ImageDraw.ImageDraw, text: str, left: int, top: int, colour: str = "black"
) -> None:
    """Write as much of the end of a text as fits the width of a tile."""
    text, font = fit_text_to_font(text[-80:], _LINE - 3)
    while font.getlength(text) > _SIDE:
        text = "…" + text[2:]
    pen.text((left, top), text, colour, font)
