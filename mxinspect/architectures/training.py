"""Finding training settings that shapes do not show, from file names and side files."""

import re
from typing import NamedTuple

from mxinspect.architectures.catalogue import Fit, find_by_name
from mxinspect.architectures.class_names import list_published_classes
from mxinspect.architectures.families import segmenters, ssd
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.sidecars import HYPERPARAMETERS, Synset, parse_image_shape
from mxinspect.errors import CheckpointError
from mxinspect.findings.role.classes import count_class_names
from mxinspect.findings.role.detectors import read_anchor_side
from mxinspect.notices import log
from mxinspect.spelling import has_option, option
from mxinspect.types import Shape

_DOWNLOAD = re.compile(r"(.+)-([0-9a-f]{8})\.(?:params|zip)")
# Downloads that differ from the others of their name, by the hash in the file's name.
_POSE_SIZES = {"ccd24037": (128, 96), "2f544338": (384, 288)}
_TRAINED_WITH_GRID4 = ("09e79ac5", "3f1cce66", "0c42cb73", "eaaa87eb", "77e69422", "0f49fb59")


class ImageSize(NamedTuple):
    height: int
    width: int
    source: str | None = None
    """What shows the size, unless it is just the zoo's."""


def choose_psp_grid(checkpoint: Checkpoint, found: list[Fit]) -> list[Fit]:
    """Drop the PSPNets of the wrong GluonCV release. Their keys and shapes are the same.

    Raise CheckpointError for SageMaker's, which may be of either.
    """
    older = [fit for fit in found if fit.architecture.name.endswith(segmenters.GRID4)]
    if not older:
        return found
    _, tag = _parse_download_name(checkpoint)
    if tag in _TRAINED_WITH_GRID4 or segmenters.has_keys_of_0_3(older[0].sketch.keys):
        return older
    path, name = checkpoint.params_path, older[0].architecture.name
    if "algorithm" in checkpoint.hyperparameters or (path and path.name.startswith("model_algo-")):
        newer = name.removesuffix(segmenters.GRID4)
        raise CheckpointError(
            f"{path} is a PSPNet from SageMaker, and the weights do not show the size of its "
            f"finest pooling grid. Pass {option('--network', name)} for 4×4, which GluonCV used "
            f"until February 2019, or {option('--network', newer)} for 6×6. For a later training "
            "job, try both, and keep the one that gives the same masks as your SageMaker endpoint."
        )
    return [fit for fit in found if fit not in older]


def find_image_size(checkpoint: Checkpoint, fit: Fit) -> ImageSize:
    """Return the size that SageMaker's settings, anchors or the file's name show, or the zoo's."""
    architecture, sketch = fit
    if architecture in segmenters.NETWORKS and (size := _read_crop_size(checkpoint, fit)):
        return ImageSize(size[0], size[1], HYPERPARAMETERS)
    if architecture in ssd.NETWORKS:
        anchors = [key for key, shape in sketch.wanted.items() if len(shape) == 5]
        if (side := read_anchor_side(checkpoint, anchors[-1])) and side != architecture.size:
            return ImageSize(side, side, "its anchors")
    if pose_size := _POSE_SIZES.get(_parse_download_name(checkpoint)[1]):
        return ImageSize(*pose_size, "the file's name")
    return ImageSize(architecture.size, architecture.width or architecture.size)


def find_class_names(checkpoint: Checkpoint, fit: Fit, network: str | None) -> Synset | None:
    """Return the model's own class names, or else those of the zoo's network if it is that one.

    The user must have named it with its data set, or the file must have the name of a download.
    Training scripts put `_voc` into a file's name whatever its classes are.
    """
    (architecture, sketch), own = fit, checkpoint.synset
    if not sketch.classes or (own and (own.is_certain or count_class_names(own) == sketch.classes)):
        return own
    download, _ = _parse_download_name(checkpoint)
    # A PSPNet is downloaded under one name, whichever its grid.
    (zoo, *_) = find_by_name(architecture.name.removesuffix(segmenters.GRID4))
    name = network if network and network in architecture.aliases else ""
    if not name and download in (zoo.name, *zoo.aliases):
        name = download
    dataset, names = list_published_classes(name)
    if len(names) != sketch.classes:
        return own
    advice = f" Override them with {option('--classes')}." if has_option("--classes") else ""
    log.warning("Using the class names of %s, as %s does.%s", dataset, name, advice)
    return Synset(f"the list of {dataset}", "\n".join(names).encode())


def _parse_download_name(checkpoint: Checkpoint) -> tuple[str, str]:
    """Return the network and the hash in the name of a download. Both are empty for other files."""
    match = _DOWNLOAD.fullmatch(checkpoint.params_path.name if checkpoint.params_path else "")
    return (match[1], match[2]) if match else ("", "")


def _read_crop_size(checkpoint: Checkpoint, fit: Fit) -> Shape | None:
    """Return the size in SageMaker's settings, unless they describe another network."""
    settings, (head, backbone, *_) = checkpoint.hyperparameters, fit.architecture.name.split("_")
    found = {"algorithm": head, "backbone": backbone, "num_classes": str(fit.sketch.classes)}
    try:
        for key, value in found.items():
            if re.sub(r"[-\s\"']", "", str(settings.get(key, value))).lower() != value:
                raise CheckpointError(f"its {key} is not {value}, which the weights show")
        shape = parse_image_shape(settings)
    except CheckpointError as error:
        log.warning("Ignoring %s: %s.", HYPERPARAMETERS, error)
        return None
    return shape[2:] if shape else None
