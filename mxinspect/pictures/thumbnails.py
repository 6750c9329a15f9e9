"""Small pictures of the image, face or video frame that a row was computed from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from PIL import Image

from mxinspect.errors import MxinspectError
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.types import Sample
from mxinspect.media.decoding import decode
from mxinspect.media.sampling import SECOND
from mxinspect.types import Arrays

_BOX_MARGIN = 0.2
_LONGEST_GAP = 2 * SECOND  # between two frames, beyond which seeking is faster than decoding


def make_thumbnails(
    sample: Sample | None, rows: Sequence[Arrays], side: int, exif: bool
) -> list[Image.Image | None]:
    """Return a picture of at most `side` pixels for each row of one input, or None if it fails.

    `rows` has the details of each row, in their stored order. The input is decoded only once.
    """
    made: list[Image.Image | None] = []
    if sample is not None and getattr(sample, "dtype", "uint8") == "uint8":
        with suppress(MxinspectError):
            if "times" in rows[0] and isinstance(sample, str | Path) and is_video(sample):
                pictures = _read_frames(
                    Path(sample), [round(row["times"][0] * SECOND) for row in rows]
                )
            else:
                least = None if "boxes" in rows[0] else side  # boxes refer to the full size
                pixels, is_bgr, *_ = decode(sample, grey=False, exif=exif, least=least)
                rgb = pixels[..., ::-1] if is_bgr and pixels.ndim == 3 else pixels
                pictures = repeat(Image.fromarray(rgb))
            for row, picture in zip(rows, pictures, strict=False):
                made.append(_crop_and_shrink(picture, row, side))
    return made + [None] * (len(rows) - len(made))


def _read_frames(path: Path, times: Sequence[int]) -> Iterator[Image.Image]:
    """Yield the frame that is shown at each of these ascending times, until the video ends."""
    from mxinspect.media.video import Video

    video, frame = Video(path), None
    for time in times:
        if frame is None or (video.can_seek and time > frame.end + _LONGEST_GAP):
            frames = video.read_frames(time)
        while frame is None or frame.end <= time:
            if (frame := next(frames, None)) is None:
                return
        yield Image.fromarray(frame.to_rgb())


def _crop_and_shrink(picture: Image.Image, details: Arrays, side: int) -> Image.Image:
    if "boxes" in details:
        left, top, right, bottom = details["boxes"].tolist()
        margin = _BOX_MARGIN * max(right - left, bottom - top) + 1
        picture = picture.crop((left - margin, top - margin, right + margin, bottom + margin))
    return resize_to_side(picture, min(side, max(picture.size)))


def resize_to_side(picture: Image.Image, side: int) -> Image.Image:
    """Scale a picture so that its longer side has this many pixels."""
    width, height = (max(1, round(each * side / max(picture.size))) for each in picture.size)
    return picture.resize((width, height), reducing_gap=2)
