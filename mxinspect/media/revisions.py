"""Finding the inputs that decode to different pixels than they did in earlier releases.

An output stores the revision that decoded its inputs, so only the affected rows are recomputed.
Inputs that used to fail need no mention here, because every run retries those.
"""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mxinspect.inputs.file_names import has_raw_signature, is_video
from mxinspect.inputs.reading import find_file
from mxinspect.inputs.types import MAX_BYTES, BadSample, Encoded, ListedFace, Sample, sole_array
from mxinspect.media import heif, jpeg, tiff
from mxinspect.signatures import JPEG

DECODER_REVISION = 1
"""Raise it whenever an input starts to give other pixels. An output without one has revision 0."""

_HEAD_BYTES = 1 << 16


def may_decode_differently(sample: Sample, exif: bool = True) -> bool:
    """Return whether a sample may give other pixels now than at revision 0, or may now fail.

    It reads a file's header and a video's first frame. `exif` says whether the run applies EXIF
    orientations. A sample that cannot be read counts as unaffected.
    """
    try:
        match sample:
            case str() | Path() if is_video(sample):
                from mxinspect.media.video import Video

                video = Video(Path(sample).absolute())
                return video.has_special_colours or not video.is_first_track
            case str() | Path():
                with open(find_file(str(sample)), "rb") as file:  # noqa: PTH123
                    return _is_image_affected(file, exif)
            case Encoded():
                return _is_image_affected(io.BytesIO(sample.read()), exif and not sample.is_record)
            case ListedFace():
                return may_decode_differently(sample.image, exif)
            case bytes():
                return _is_image_affected(io.BytesIO(sample), exif)
            case np.ndarray():
                is_encoded = sample.ndim == 1 and sample.dtype == np.uint8
                return is_encoded and may_decode_differently(sample.tobytes(), exif)
            case dict():
                array = sole_array(sample)
                return array is not None and may_decode_differently(array, exif)
            case _:
                return _is_tiff_affected(getattr(sample, "tag_v2", {}))
    except (BadSample, OSError):
        return False


def _is_image_affected(file: BinaryIO, exif: bool) -> bool:
    head = file.read(_HEAD_BYTES)
    if has_raw_signature(head):
        return True
    if head.startswith(JPEG):
        return exif and _read_jpeg_header(head, file).missed_orientation is not None
    if head.startswith(tiff.SIGNATURES):
        return _is_tiff_affected(tiff.read_tags(file))
    return heif.find_hdr_colours(head) is not None


def _is_tiff_affected(tags: tiff.Tags) -> bool:
    return tiff.is_camera_raw(tags) or tiff.needs_correction(tags)


def _read_jpeg_header(head: bytes, file: BinaryIO) -> jpeg.Header:
    """Read as much more of a JPEG as its header needs. Raises BadSample."""
    while True:
        try:
            return jpeg.read_header(head)
        except BadSample:
            if len(head) > MAX_BYTES or not (more := file.read(len(head))):
                raise
            head += more
