"""Reading the input shapes and class names that are stored beside a model."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from mxinspect.checkpoint.documents import parse_json
from mxinspect.errors import CheckpointError, abridge
from mxinspect.ndarrays.contents import File, expect, reading
from mxinspect.notices import log
from mxinspect.ops.shapes import UNKNOWN
from mxinspect.types import Shape

MAX_SYNSET_BYTES = 64 * 2**20
HYPERPARAMETERS = "hyperparams.json"
"""The training job's settings, which SageMaker's built-in algorithms store beside a model."""


class Synset(NamedTuple):
    """A file of class names. It is decoded only by the commands that show them."""

    name: str
    content: bytes
    is_certain: bool = True
    """False if the file may belong to another model in the same folder."""


def read_synset(file: File, is_certain: bool) -> Synset | None:
    try:
        with reading(file) as content:
            expect(len(content) <= MAX_SYNSET_BYTES, "it is too large for a list of classes")
            return Synset(str(file), bytes(content), is_certain)
    except CheckpointError as error:
        log.warning("%s Its class names are ignored.", error)
        return None


def read_sidecar(file: File, variables: Collection[str]) -> dict[str, Shape]:
    """Return the shapes in a sidecar file by input name. A bad file only causes a warning."""
    try:
        with reading(file) as content:
            document = parse_json(content)
            if file.name == HYPERPARAMETERS:
                takes_images = isinstance(document, dict) and "data" in variables
                shape = parse_image_shape(document) if takes_images else None
                return {"data": shape} if shape else {}
            entries = document.get("inputs") if isinstance(document, dict) else document
            shapes = dict(map(_parse_input, entries if isinstance(entries, list) else [document]))
            unknown = [name for name in shapes if name not in variables]
            expect(not shapes or len(unknown) < len(shapes), f"the model has no {abridge(unknown)}")
            return shapes
    except CheckpointError as error:
        log.warning("%s Its shapes are ignored.", error)
        return {}


def read_hyperparameters(file: File) -> dict[str, Any]:
    """Return SageMaker's settings as they are, unchecked. A bad file only causes a warning."""
    try:
        with reading(file) as content:
            document = parse_json(content)
    except CheckpointError as error:
        log.warning("%s Its settings are ignored.", error)
        return {}
    return document if isinstance(document, dict) else {}


def parse_image_shape(settings: Mapping[str, Any]) -> Shape | None:
    """Return the image shape among SageMaker's settings. Other programs use this file name too."""
    if (stated := settings.get("image_shape", settings.get("crop_size"))) is None:
        return None
    parts = [part.strip() for part in str(stated).strip("[]() ").split(",")]
    are_sizes = all(re.fullmatch("[1-9][0-9]{0,4}", part) for part in parts)
    expect(are_sizes and len(parts) in (1, 3), "its image size must be like 512 or 3,224,224")
    sizes = tuple(map(int, parts))
    return (UNKNOWN, *sizes) if len(sizes) == 3 else (UNKNOWN, 3, *sizes, *sizes)


def _parse_input(entry: Any) -> tuple[str, Shape]:
    match entry:
        case {"name": str(name), "shape": [*sizes]} | {
            "data_name": str(name),
            "data_shape": [*sizes],
        } if sizes and all(size is None or type(size) is int for size in sizes):
            return name, tuple(size if size and size > 0 else UNKNOWN for size in sizes)
    raise CheckpointError('it must list inputs like {"name": "data", "shape": [1, 3, 224, 224]}')
