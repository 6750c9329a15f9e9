"""Using an output whose faces an earlier release found, with a single pass of the detector.

That release gave upright faces exactly the rows that they get now, so old and new rows can be
compared. The old rows are kept, because only a complete new run could find the wrong ones. The
`method` in the output's `faces` settings records this, and every run on the output warns about it.
"""

from dataclasses import replace
from pathlib import Path

from mxinspect.notices import log
from mxinspect.spelling import option
from mxinspect.store.run_info import RunInfo, Settings

SINGLE_PASS, MIXED = "single-pass", "mixed"


def adopt_earlier_method(today: RunInfo, stored: RunInfo) -> RunInfo:
    """Return the current RunInfo with the stored output's method, so that they can be compared."""
    if today.faces and (method := _get_earlier_method(stored)):
        return replace(today, faces=today.faces | {"method": method})
    return today


def choose_face_settings(stored: RunInfo, today: RunInfo, kept: int, count: int) -> Settings | None:
    """Return the `faces` settings of an output in which `kept` of `count` inputs stay finished."""
    if kept == count or not (stored.faces and _get_earlier_method(stored)):
        return stored.faces
    return stored.faces | {"method": MIXED} if kept else today.faces


def warn_of_earlier_method(path: Path, info: RunInfo) -> None:
    if method := _get_earlier_method(info):
        log.warning(
            "%s faces in %s were found by an earlier release, which missed close-ups and "
            "misaligned faces that lay sideways or upside down. Those rows are kept. To find "
            "all faces again, choose another output or pass %s.",
            "Old and new face detection are mixed: some" if method == MIXED else "The",
            path,
            option("--overwrite", True),
        )


def _get_earlier_method(info: RunInfo) -> str | None:
    method = (info.faces or {}).get("method")
    return method if method in (SINGLE_PASS, MIXED) else None
