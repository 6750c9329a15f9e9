"""What makes two runs the same run, so that one may finish the other's file."""

import json
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.inputs.source import Source
from mxinspect.store.changes import namesakes_in
from mxinspect.store.layout import IDENTIFYING, Layout, Status
from mxinspect.store.reader import OutputFile, Unavailable
from mxinspect.store.witnesses import testimony, witnesses_of

_INPUTS = "inputs_fingerprint"
_OPTIONAL = {"faces": "--faces", "video": "--every"}


class Settings(NamedTuple):
    """Values that are stored together. One that a file lacks had its default in that run."""

    values: Mapping[str, Any]
    defaults: Mapping[str, Any] = {}

    @classmethod
    def of(cls, record: Any, without: Collection[str] = ()) -> "Settings":
        """The fields of a dataclass."""
        kept = [field for field in fields(record) if field.name not in without]
        defaults = {field.name: field.default for field in kept if field.default is not MISSING}
        return cls({field.name: getattr(record, field.name) for field in kept}, defaults)

    def changes_since(self, stored: str) -> list[str]:
        values, defaults = json.loads(json.dumps(self))  # so that tuples are lists, as when stored
        old, new = defaults | json.loads(stored), defaults | values
        changed = [name for name in old | new if old.get(name) != new.get(name)]
        return [f"{name} from {old.get(name)} to {new.get(name)}" for name in changed]


class Identity:
    """`run` holds what the store cannot know: all of IDENTIFYING but the inputs and the type.

    It leaves out the faces and the video if it has none.
    """

    def __init__(self, layout: Layout, source: Source, run: Mapping[str, str | Settings]) -> None:
        self._layout, self._source = layout, source
        self._values = {**run, "dtype": layout.dtype.name}

    @cached_property
    def attrs(self) -> dict[str, str]:
        return {
            name: value if isinstance(value, str) else json.dumps(value.values, sort_keys=True)
            for name, value in self._values.items()
        } | {
            "inputs_listing": self._listing,
            "inputs_fingerprint": self._fingerprint,
            "inputs_witnesses": witnesses_of(self._source),
            "inputs_root": json.dumps(str(self._source.root())),
        }

    def has_inputs_of(self, stored: Mapping[str, Any]) -> bool:
        """Their content counts only for a file that has no stamps to tell which of them changed."""
        if "inputs_listing" in stored:
            return bool(stored["inputs_listing"] == self._listing)
        return bool(stored["inputs_fingerprint"] == self._fingerprint)

    def earlier_attrs(self, update: bool, overwrite: bool) -> dict[str, Any] | None:
        """The root attributes of an earlier output to go on from; None to start afresh."""
        existing = [path for path in (*self._layout.paths, self._layout.path) if path.exists()]
        if not existing or (overwrite and not update):
            return None
        try:
            return self._checked_attrs(existing, update)
        except Unavailable:
            raise
        except OutputError as error:
            if overwrite:
                return None
            advice = "Choose another output, or replace it with --overwrite."
            raise OutputError(f"{error} {advice}") from None

    @cached_property
    def _listing(self) -> str:
        return self._source.listing()

    @cached_property
    def _fingerprint(self) -> str:
        return self._source.fingerprint()

    def _checked_attrs(self, existing: list[Path], update: bool) -> dict[str, Any]:
        layout = self._layout
        if layout.record_path not in existing:
            raise OutputError(f"{existing[0]} was not written by mxinspect, or lost its .run.h5.")
        with OutputFile(layout.path) as file:
            found, advice = differences(file.attrs, self._values), ""
            if not (update or self.has_inputs_of(file.attrs)):
                advice = "" if found else " To compute only what is new, pass --update."
                found.append(f"{IDENTIFYING[_INPUTS]} changed")
            if not found and not file.has_stamps and _has_other_images(file, self._source):
                found = ["its images had the same names as these, but other content"]
            if found:
                raise OutputError(f"{layout.path} is from another run: {'; '.join(found)}.{advice}")
            if missing := [path for path in layout.paths if path not in existing]:
                raise OutputError(f"{layout.record_path} is from a run whose {missing[0]} is gone.")
            if layout.is_npy and not file.is_ragged and len(file.features("")) != len(file.owners):
                raise OutputError(f"{layout.path} was altered since its run.")
            return file.attrs


def differences(stored: Mapping[str, Any], run: Mapping[str, str | Settings]) -> list[str]:
    """How a run differs from the one that stored these attributes, apart from its inputs."""
    found = {}
    for key, what in IDENTIFYING.items():
        old, new = stored.get(key), run.get(key)
        if key in _OPTIONAL and (old is None) != (new is None):
            found[key] = f"it was made with{'out' * (old is None)} {_OPTIONAL[key]}"
        elif isinstance(new, Settings):
            if changes := new.changes_since(old or "{}"):
                found[key] = f"{what} changed ({', '.join(changes)})"
        elif new is not None and old != new:
            found[key] = f"{what} changed" + ("" if "sha" in key else f" (from {old} to {new})")
    # Other layers need other weights, which says nothing about the model.
    return [text for key, text in found.items() if "layers" not in found or "sha" not in key]


def _has_other_images(file: OutputFile, source: Source) -> bool:
    """Whether so many witnesses changed that the rows which have none cannot be trusted.

    Two folders of video frames can share every name. A few edited files make no new dataset.
    """
    same = [*testimony(file, source, namesakes_in(file, source.ids)).values()]
    has_unwitnessed = np.count_nonzero(file.input_status == Status.DONE) > len(same)
    return has_unwitnessed and same.count(False) > same.count(True)
