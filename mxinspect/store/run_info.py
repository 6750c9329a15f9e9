"""`RunInfo`: how an output was made. It is stored as the root attributes of the record."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, TypedDict

Settings: TypeAlias = dict[str, Any]
"""The fields of a dataclass, as JSON values."""


class ModelLocation(TypedDict, total=False):
    """What is needed to load the model again. The paths are absolute."""

    symbol: str
    params: str
    mean: str
    shape: dict[str, list[int]]
    """The input shapes that the user gave."""
    network: str | None
    constants: dict[str, list[Any]]
    """The values that the user gave for constant inputs."""


class PartInfo(TypedDict):
    """Which part of a job an output is. The other fields tell the job's inputs from any others."""

    number: int
    parts: int
    inputs: int
    inputs_listing: str
    first_checksum: int
    """The checksum of the job's first input. Different arrays or frames can have the same ids."""


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """How an output was made. docs/output.md describes each field; see also `IDENTIFYING`."""

    layers: list[str]
    symbol_sha256: str
    params_sha256: str
    preprocessing: Settings
    postprocessing: Settings
    precision: str
    faces: Settings | None = None
    face_alignment: Settings | None = None
    video: Settings | None = None
    dtype: str = "float32"
    inputs_listing: str = ""

    part: PartInfo | None = None
    model: ModelLocation | None = None
    detector: str | None = None
    inputs_root: str = "."
    decoder_revision: int = 0
    lists_videos: bool = False
    """Whether the videos among a folder's photos are inputs. The first releases skipped them."""
    origins: dict[str, str] = field(default_factory=dict)
    int8_ranges: Mapping[str, Any] | None = None
    int8_gains: Mapping[str, Any] | None = None
    int8_cosine: Mapping[str, float] | None = None
    engine: str = ""
    devices: list[str] = field(default_factory=list)
    format_version: int = 0
    mxinspect_version: str = ""
    others: dict[str, Any] = field(default_factory=dict)
    """Attributes that a user or a later release added. They are kept as they are."""

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "RunInfo":
        """Parse the attributes of a record in the current form."""
        known = {name: attrs[name] for name in _PLAIN if name in attrs}
        for name in attrs.keys() & set(_ATTRIBUTES) - _PLAIN:
            with suppress(TypeError, ValueError):  # a user's own attribute may have this name
                known[name] = json.loads(attrs[name])
        if not _is_part_info(known.get("part")):
            known.pop("part", None)
        others = {name: value for name, value in attrs.items() if name not in known}
        known["format_version"] = int(known["format_version"])  # h5py gives NumPy's integers
        return cls(**known, others=others)

    def to_attrs(self) -> dict[str, Any]:
        known = {name: x for name in _ATTRIBUTES if (x := getattr(self, name)) is not None}
        encoded = {k: json.dumps(x, sort_keys=True) for k, x in known.items() if k not in _PLAIN}
        return known | encoded | self.others

    @property
    def hashes(self) -> dict[str, str]:
        return {"symbol_sha256": self.symbol_sha256, "params_sha256": self.params_sha256}

    def list_differences(self, new: "RunInfo", ignored: Collection[str] = ()) -> list[str]:
        """Describe how a new run differs from this one in what decides the numbers of a row."""
        if self.layers != new.layers:  # other layers need other weights, whatever the model
            ignored = [*ignored, *self.hashes]
        found = []
        for name, what in IDENTIFYING.items():
            before, after = getattr(self, name), getattr(new, name)
            if before == after or name in ignored:
                continue
            if before is None or after is None:
                found.append(
                    f"it was made {'with' if before else 'without'} {_OPTIONAL_STEPS[name]}"
                )
            elif isinstance(before, dict):
                changes = [(key, before.get(key), after.get(key)) for key in before | after]
                listed = (f"{key} from {old} to {now}" for key, old, now in changes if old != now)
                found.append(f"{what} changed ({', '.join(listed)})")
            elif name in (*self.hashes, "inputs_listing"):
                found.append(f"{what} changed")
            else:
                found.append(f"{what} changed (from {before} to {after})")
        return found


IDENTIFYING = {
    "layers": "the layers",
    "symbol_sha256": "the model's graph",
    "params_sha256": "the model's weights",
    "inputs_listing": "the list of inputs",
    "preprocessing": "the preprocessing",
    "postprocessing": "the postprocessing",
    "faces": "the face detection",
    "face_alignment": "the face alignment",
    "video": "the video sampling",
    "precision": "the precision",
    "dtype": "the stored type",
}
"""The fields that tell one run from another, and what a message calls each."""

_OPTIONAL_STEPS = {
    "faces": "face detection",
    "face_alignment": "aligning faces on listed landmarks",
    "video": "video sampling",
}
_ATTRIBUTES = [each.name for each in fields(RunInfo) if each.name != "others"]
# These are stored as they are, and the other attributes as JSON.
_PLAIN = {"symbol_sha256", "params_sha256", "inputs_listing", "precision", "dtype", "detector"}
_PLAIN |= {"engine", "format_version", "mxinspect_version"}


def _is_part_info(value: object) -> bool:
    """Tell a PartInfo from a user's own attribute that is called `part`."""
    fields = PartInfo.__annotations__.items()
    return isinstance(value, dict) and all(type(value.get(name)) is kind for name, kind in fields)


def to_settings(values: Mapping[str, Any]) -> Settings:
    """Return values as they read back from a file, with lists in place of tuples."""
    return dict(json.loads(json.dumps(values)))


def from_settings(kind: Any, settings: Settings) -> dict[str, Any]:
    """Return the arguments for the dataclass `kind`, without settings that it does not know."""
    names = {each.name for each in fields(kind) if each.init}
    return {k: tuple(x) if isinstance(x, list) else x for k, x in settings.items() if k in names}
