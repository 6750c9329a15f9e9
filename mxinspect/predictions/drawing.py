"""Writing each image with its boxes or its best class."""

import colorsys
import re
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from mxinspect.errors import OutputError, UsageError
from mxinspect.files import write_atomically
from mxinspect.inputs.sources.folders import read_head
from mxinspect.inputs.types import BadSample, Input
from mxinspect.media.decoding import decode
from mxinspect.predictions.results import Face, Prediction, Scored
from mxinspect.text import escape_controls

_MARK = "Drawn by mxinspect"
_SMALLEST_SIDE = 256  # a digit is enlarged to hold its label
_LONGEST_NAME = 200
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]')
_GOLDEN_RATIO = 0.618


class Drawings:
    """A folder of annotated images, named by id. It replaces no file but an earlier drawing."""

    def __init__(self, folder: Path, exif: bool) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--draw takes a folder, and {folder} is a file.")
        self._folder, self._exif = folder, exif
        self._taken = set[str]()

    def add_drawing(self, source: Input, found: Prediction) -> None:
        """Save an input's image with its boxes or its best class drawn on it."""
        if found.values is not None:
            raise UsageError("This model gives neither classes nor boxes to draw.")
        if found.error:
            return
        path = self._choose_path(source)
        if path.exists() and _MARK.encode() not in read_head(path, 512):
            raise OutputError(f"{path} exists, and is no drawing. Give --draw another folder.")
        image, comment = (
            _draw_prediction(self._decode_image(source), found),
            PngImagePlugin.PngInfo(),
        )
        comment.add_text("Comment", _MARK)
        with write_atomically(path) as draft:
            image.save(draft, comment=_MARK, pnginfo=comment, quality=90)

    def _decode_image(self, source: Input) -> Image.Image:
        try:
            pixels, is_bgr, *_ = decode(source.sample, grey=False, exif=self._exif)
        except BadSample:
            raise UsageError(f"--draw needs images, and {source.id} is none.") from None
        return Image.fromarray(pixels[..., ::-1] if is_bgr else pixels).convert("RGB")

    def _choose_path(self, source: Input) -> Path:
        """Return an unused path within the folder, made from an id that may be any text."""
        parts = (_UNSAFE.sub("_", part) for part in re.split(r"[/\\]", source.id))
        path = Path(*[_shorten_name(part) for part in parts if part.strip(". ")] or ["image"])
        if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            path = Path(f"{path}.jpg")
        while str(path).casefold() in self._taken:
            path = path.with_stem(f"{path.stem}-{source.position}")
        self._taken.add(str(path).casefold())
        return self._folder / path


def _shorten_name(name: str) -> str:
    return name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")


def _draw_prediction(image: Image.Image, found: Prediction) -> Image.Image:
    zoom = max(1, _SMALLEST_SIDE // max(image.size))
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    pen, line = ImageDraw.Draw(image), max(2, max(image.size) // 400)
    font = ImageFont.load_default(7 * line)

    def write_label(what: Scored, left: float, top: float) -> None:
        text = escape_controls(f"{what.label} {what.score:.2f}")
        corner = left, max(0, top - 8 * line)
        pen.rectangle(pen.textbbox(corner, text, font, stroke_width=line), _choose_colour(what))
        pen.text(corner, text, "black", font)

    for best in (found.classes or [])[:1]:
        write_label(best, line, 0)
    for each in reversed(found.boxes or []):  # the best ends up on top
        left, top, right, bottom = (zoom * x for x in each.box)
        if left <= right and top <= bottom:
            pen.rectangle((left, top, right, bottom), outline=_choose_colour(each), width=line)
            write_label(each, left, top)
        for x, y in each.landmarks if isinstance(each, Face) else ():
            pen.circle((zoom * x, zoom * y), line, _choose_colour(each))
    return image


def _choose_colour(what: Scored) -> tuple[int, ...]:
    shares = colorsys.hsv_to_rgb(0.3 + what.index * _GOLDEN_RATIO, 0.6, 1)
    return tuple(round(255 * share) for share in shares)
