"""Using an output whose faces an earlier release found, with a single pass of the detector.

That release gave upright faces exactly the rows that they get today, so its rows and new ones can
be compared. They are kept, as only a whole new run could tell which inputs it got wrong. The
`method` in the output's `faces` settings says that it has such rows, and so does every run on it.
"""

from dataclasses import replace
from pathlib import Path

from mxinspect.notices import log
from mxinspect.store.run_info import RunInfo, Settings

SINGLE_PASS, MIXED = "single-pass", "mixed"


def adopt_earlier_method(today: RunInfo, stored: RunInfo) -> RunInfo:
    """Return today's RunInfo for comparing with a stored one, which may have an earlier method."""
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
            "all faces again, choose another output or pass --overwrite.",
            "Old and new face detection are mixed: some" if method == MIXED else "The",
            path,
        )


def _get_earlier_method(info: RunInfo) -> str | None:
    method = (info.faces or {}).get("method")
    return method if method in (SINGLE_PASS, MIXED) else None
