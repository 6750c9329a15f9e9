"""What a model's files show of how its network was trained: the image size and the class names."""

import re
from typing import NamedTuple

from mxinspect.architectures.catalogue import Fit
from mxinspect.architectures.class_names import list_published_classes
from mxinspect.architectures.families import segmenters, ssd
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.sidecars import HYPERPARAMETERS, Synset, parse_image_shape
from mxinspect.errors import CheckpointError
from mxinspect.findings.role.classes import count_class_names
from mxinspect.findings.role.detectors import read_anchor_side
from mxinspect.notices import log
from mxinspect.types import Shape

_DOWNLOAD = re.compile(r"(.+)-[0-9a-f]{8}\.(?:params|zip)")


class ImageSize(NamedTuple):
    height: int
    width: int
    source: str | None = None
    """What shows the size, unless it is just the zoo's."""


def find_image_size(checkpoint: Checkpoint, fit: Fit) -> ImageSize:
    """Return the size that SageMaker's settings or an SSD's anchors show, or else the zoo's."""
    architecture, sketch = fit
    if architecture in segmenters.NETWORKS and (size := _read_crop_size(checkpoint, fit)):
        return ImageSize(size[0], size[1], HYPERPARAMETERS)
    if architecture in ssd.NETWORKS:
        anchors = [key for key, shape in sketch.wanted.items() if len(shape) == 5]
        if (side := read_anchor_side(checkpoint, anchors[-1])) and side != architecture.size:
            return ImageSize(side, side, "its anchors")
    return ImageSize(architecture.size, architecture.width or architecture.size)


def find_class_names(checkpoint: Checkpoint, fit: Fit, network: str | None) -> Synset | None:
    """Return the model's own class names, or else those of the zoo's network if it is that one.

    The user must have named it with its data set, or the file must have the name of a download.
    Training scripts put `_voc` into a file's name whatever its classes are.
    """
    (architecture, sketch), own, path = fit, checkpoint.synset, checkpoint.params_path
    if not sketch.classes or (own and (own.is_certain or count_class_names(own) == sketch.classes)):
        return own
    download = _DOWNLOAD.fullmatch(path.name) if path else None
    name = network if network and network in architecture.aliases else ""
    if not name and download and download[1] in (architecture.name, *architecture.aliases):
        name = download[1]
    dataset, names = list_published_classes(name)
    if len(names) != sketch.classes:
        return own
    log.warning(
        "The class names are those of %s, as in %s; --classes overrides them.", dataset, name
    )
    return Synset(f"the list of {dataset}", "\n".join(names).encode())


def _read_crop_size(checkpoint: Checkpoint, fit: Fit) -> Shape | None:
    """Return the size in SageMaker's settings, unless they describe another network."""
    settings, (head, backbone) = checkpoint.hyperparameters, fit.architecture.name.split("_")
    found = {"algorithm": head, "backbone": backbone, "num_classes": str(fit.sketch.classes)}
    try:
        for key, value in found.items():
            if re.sub(r"[-\s\"']", "", str(settings.get(key, value))).lower() != value:
                raise CheckpointError(f"its {key} is not that of these weights, {value}")
        shape = parse_image_shape(settings)
    except CheckpointError as error:
        log.warning("Ignoring %s: %s.", HYPERPARAMETERS, error)
        return None
    return shape[2:] if shape else None
