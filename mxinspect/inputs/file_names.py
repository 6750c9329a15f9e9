"""Recognising images, videos and the hidden files of operating systems by name or content."""

import re
from collections.abc import Callable

from mxinspect.notices import log
from mxinspect.signatures import has_image_signature
from mxinspect.spelling import has_option, option

_IMAGE_SUFFIXES = tuple(
    ".avif .bmp .gif .heic .heif .hif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif "
    ".tiff .webp".split()
)
_VIDEO_SUFFIXES = tuple(
    ".3gp .avi .flv .h264 .h265 .hevc .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob "
    ".webm .wmv".split()
)
# These start like a TIFF or a JPEG, but all that would be decoded is a thumbnail.
_CAMERA_SUFFIXES = tuple(".arw .cr2 .dng .nef .pef .thm".split())
# Canon's three formats, Olympus, Panasonic, Fujifilm, Minolta and Sigma. Others are plain TIFF.
_RAW_SIGNATURE = re.compile(
    rb"II\*\0.{4}CR\x02 | .{4}ftypcrx | II.{4}HEAPCCDR | IIR[OS] | MMOR | IIU\0 | FUJIFILMCCD-RAW"
    rb"| \0MRM | FOVb",
    re.VERBOSE | re.DOTALL,
)
_SYSTEM_FILES = frozenset(
    {"$recycle.bin", "@eadir", "__macosx", "desktop.ini", "ehthumbs.db", "icon\r", "lost+found"}
    | {"system volume information", "thumbs.db"}
)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def has_raw_signature(head: bytes) -> bool:
    """Return whether a file's first 16 bytes show that it is camera RAW."""
    return _RAW_SIGNATURE.match(head) is not None


def is_video(sample: object) -> bool:
    """Return whether a sample is a path with the extension of a video."""
    is_path = isinstance(sample, str) or hasattr(sample, "__fspath__")
    return is_path and str(sample).lower().endswith(_VIDEO_SUFFIXES)


def is_hidden_or_system_file(name: str) -> bool:
    lower = name.lower()
    return lower.startswith(".") or lower in _SYSTEM_FILES or lower.endswith("zone.identifier")


class ImageFilter:
    """Picks the images among the files of a folder or archive, and reports the rest."""

    def __init__(self, videos: bool = False) -> None:
        self._admits_videos = videos
        self.skipped_videos = False
        self.skipped = 0
        self._examples: list[str] = []

    def accepts(self, name: str, read_head: Callable[[], bytes]) -> bool:
        """Return whether a file is an input, by extension or first bytes, and count it if not."""
        if has_image_suffix(name) or (self._admits_videos and is_video(name)):
            return True
        if not name.lower().endswith(_CAMERA_SUFFIXES) and has_image_signature(read_head()):
            return True
        self.skipped += 1
        self.skipped_videos |= is_video(name)
        if len(self._examples) < 3:
            self._examples.append(repr(name))
        return False

    def warn_of_skipped(self, where: object) -> None:
        """Log one warning that names the first few files that `accepts` rejected."""
        if not self.skipped:
            return
        more = self.skipped - len(self._examples)
        listed = ", ".join(self._examples) + (f" and {more:,} more" if more else "")
        files = "files that are not images" if self.skipped > 1 else "a file that is not an image"
        hint = ""
        if self.skipped_videos and has_option("--every"):
            hint = f" To take frames from video files, pass {option('--every')}."
        log.warning("Skipped %s in %s: %s.%s", files, where, listed, hint)
