"""The thumbnails on a map's page, as `data:` addresses."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from mxinspect.inputs.stamps import NO_CHECKSUM
from mxinspect.inputs.types import Sample
from mxinspect.notices import log
from mxinspect.pictures.embedding_map import Embeddings
from mxinspect.pictures.stored_inputs import RowOrigin, find_samples
from mxinspect.pictures.thumbnails import make_thumbnails
from mxinspect.spelling import option

_SIDE, _QUALITY = 112, 65
_LARGEST_LOSSLESS_SIDE = 32  # such a picture is enlarged so much that any loss would show
_THREADS, _INPUTS_AT_ONCE = 4, 32


class Thumbnails(NamedTuple):
    pictures: list[str | None]
    """One for each row, or None where it has none."""
    note: str | None
    """A note on the thumbnails for the page. It names no folder, since the page may be shared."""


def encode_thumbnails(found: Embeddings, root: Path | None) -> Thumbnails:
    """Return the thumbnails of the rows, and tell the user if any are missing or unchecked."""
    pictures: list[str | None] = [None] * len(found.ids)
    if "tensors" in found.info.preprocessing:
        log.info(note := "There are no thumbnails, because the inputs were tensors.")
        return Thumbnails(pictures, note)

    is_unchecked = any(origin.stamp[-1] == NO_CHECKSUM for origin in found.origins)
    cause = "the feature file has no checksums of its inputs"
    if is_unchecked and not root:
        note = f"There are no thumbnails, because {cause}."
        log.warning(
            "%s If the inputs have not changed, name their folder with %s.", note, option("--root")
        )
        return Thumbnails(pictures, note)

    base = root or Path(found.info.inputs_root)
    pictures = _encode_rows(found.origins, base, found.info.preprocessing.get("exif", True))
    notes = []
    if lost := [name for name, picture in zip(found.ids, pictures, strict=True) if not picture]:
        notes.append(
            f"There is no thumbnail for {len(lost):,} of {len(pictures):,} rows, because the "
            "input is missing or unreadable, or has changed since the run."
        )
        advice = f"If the inputs have moved, pass {option('--root')}."
        log.warning("%s The first is %r in %s. %s", notes[-1], lost[0], base, advice)
    if is_unchecked and any(pictures):
        notes.append(f"The thumbnails were matched by id alone, because {cause}.")
        log.warning(notes[-1])
    return Thumbnails(pictures, " ".join(notes) or None)


def _encode_rows(origins: list[RowOrigin], root: Path, exif: bool) -> list[str | None]:
    """Decode a few inputs at a time, each of them once for all its rows."""

    def encode_input(rows: list[RowOrigin], sample: Sample | None) -> list[str | None]:
        made = make_thumbnails(sample, [row.details for row in rows], _SIDE, exif)
        return [_encode_webp(picture) if picture else None for picture in made]

    inputs = [list(rows) for _, rows in groupby(origins, lambda x: (x.input_id, x.stamp))]
    found = zip(inputs, find_samples((rows[0] for rows in inputs), root), strict=True)
    pictures = []
    with ThreadPoolExecutor(_THREADS) as pool:
        while jobs := [pool.submit(encode_input, *x) for x in islice(found, _INPUTS_AT_ONCE)]:
            pictures += [picture for job in jobs for picture in job.result()]
    return pictures


def _encode_webp(picture: Image.Image) -> str:
    content, is_tiny = io.BytesIO(), max(picture.size) <= _LARGEST_LOSSLESS_SIDE
    picture.save(content, "WEBP", quality=_QUALITY, lossless=is_tiny)
    return f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"
