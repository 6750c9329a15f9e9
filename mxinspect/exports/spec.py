"""`ExportSpec`: the network, preprocessing and metadata of an export to ONNX or PyTorch."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.engines.elastic import ElasticNetwork, ImageSizes
from mxinspect.engines.free_axes import FreeAxis, is_wide
from mxinspect.engines.network import Network
from mxinspect.errors import InputError, ShapeError, UnsupportedError, UsageError, abridge
from mxinspect.exports.rows import add_postprocessing
from mxinspect.faces.retinaface import BOX_OUTPUTS
from mxinspect.findings.pixels.preprocessing import PreprocessingChoice, choose_preprocessing
from mxinspect.findings.role.classes import read_class_names
from mxinspect.findings.role.detectors import count_detector_classes
from mxinspect.findings.role.task import infer_task
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.media.preprocess import Preprocess
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.description import describe_transform
from mxinspect.planning.planner import bind_network
from mxinspect.planning.recipe import Recipe
from mxinspect.running.guard import Readable
from mxinspect.spelling import option
from mxinspect.types import Arrays
from mxinspect.version import __version__

_PORTABLE_INTERPOLATIONS = ("nearest", "bilinear", "bicubic")


@dataclass(frozen=True)
class ExportSpec:
    cut: Cut
    recipe: Recipe
    network: Network
    transform: Transform | None
    """None for a model that takes no images."""
    layout: str
    """The layout of the first input, such as NCHW, or empty if that is not an image."""
    takes_pixels: bool
    """Whether the network normalises uint8 images itself."""
    classes: list[str] | None
    classes_file: Path | None
    image_sizes: ImageSizes | None = None
    """The image sizes that the export takes, or None if it takes only the network's own."""
    free_axes: tuple[FreeAxis, ...] = ()
    """The axes that `--dynamic` has freed in ONNX."""
    halves: Arrays = field(default_factory=dict)
    """The weights to store as float16, in that type."""
    choice: PreprocessingChoice | None = None
    """How the preprocessing was chosen, for an export that does not take pixels."""

    @property
    def sources(self) -> tuple[Readable, ...]:
        """Everything that the export reads, and so must not overwrite."""
        return self.cut.checkpoint, self.recipe, self.classes_file

    @property
    def height_axis(self) -> int | None:
        """The axis of the image's height, or None unless an image is the only input."""
        return self.layout.index("H") if self.layout and len(self.network.feeds) == 1 else None

    def metadata(self) -> dict[str, str]:
        """Return the metadata to store in the export, in the same form as `extract` stores it."""
        values = {
            "layers": self.network.names,
            "preprocessing": self.transform and describe_transform(self.transform),
            "postprocessing": {key: getattr(self.recipe, key) for key in ("pool", "flip", "l2")},
            "classes": self.classes,
            "task": _describe_task(self.cut),
        }
        written = {key: json.dumps(x, sort_keys=True) for key, x in values.items() if x is not None}
        return {**self.cut.hashes, **written, "mxinspect_version": __version__}

    def check_interpolation(self) -> None:
        """Raise an error if only OpenCV can resize as the preprocessing asks."""
        if self.transform and self.transform.interpolation not in _PORTABLE_INTERPOLATIONS:
            raise UnsupportedError(
                f"An export cannot resize with {self.transform.interpolation} interpolation, "
                f"which only OpenCV has. Set {option('--interpolation')} to one of "
                f"{', '.join(_PORTABLE_INTERPOLATIONS)}."
            )


def gives_face_maps(cut: Cut, recipe: Recipe) -> bool:
    """Return whether the outputs include RetinaFace's maps of scores and boxes, unchanged."""
    return set(BOX_OUTPUTS) <= set(cut.outputs) and not (recipe.pool or recipe.flip or recipe.l2)


def needs_native_size(cut: Cut, recipe: Recipe) -> bool:
    """Return whether a face detector would miss faces if photos were shrunk to its guessed size."""
    flags = recipe.preprocess or Preprocess()
    is_guessed = all(found.origin is Origin.GUESSED for found in cut.required)
    return gives_face_maps(cut, recipe) and is_guessed and flags.size is None and not flags.crop


def with_native_size(cut: Cut, recipe: Recipe, takes_pixels: bool) -> Recipe:
    """Return a Recipe that keeps images at their own size, for a `--dynamic` export."""
    flags = recipe.preprocess or Preprocess()
    if flags.size is not None and not flags.is_native and takes_pixels:
        raise UsageError(
            f"With {option('--preprocess', True)} and {option('--dynamic', True)}, the export "
            f"keeps each image at its own size. Leave out {option('--size')}."
        )
    if flags.size is None and cut.image_shape and cut.image_shape.channels in (1, 3, 4):
        return replace(recipe, preprocess=replace(flags, size="native"))
    return recipe


def require_free_sizes(network: Network, height_axis: int | None) -> ImageSizes:
    """Return the image sizes of `--dynamic` source, or raise an error if it has only one."""
    names = abridge(network.names)
    if height_axis is None:
        raise UsageError(
            f"In PyTorch source, {option('--dynamic')} applies only to a model whose only input "
            f"is an image, which is not true of {names}. To make other axes dynamic, write an "
            ".onnx file."
        )
    elastic = ElasticNetwork.of(network, height_axis)
    sizes = elastic.find_widest_sizes()
    if sizes and any(map(is_wide, (sizes.heights, sizes.widths))):
        return sizes
    if not elastic.takes_other_sizes:
        raise ShapeError(
            f"{names} takes images of one size only. Choose an earlier layer, or leave out "
            f"{option('--dynamic')}."
        )
    raise UnsupportedError(
        f"{names} needs different operations for each input size. Leave out "
        f"{option('--dynamic')}, and export each size separately with {option('--shape')}."
    )


def make_export_spec(
    cut: Cut, recipe: Recipe, takes_pixels: bool, classes: Path | None
) -> ExportSpec:
    """Bind a cut to its input shapes, and add the Recipe's preprocessing and postprocessing."""
    for node in cut.graph.computed:
        if node.operator and not node.operator.is_lowered:
            raise UnsupportedError(
                f"{node} cannot be converted to ONNX or PyTorch. Choose an earlier layer with "
                f"{option('--layer')}."
            )
    flags = recipe.preprocess or Preprocess()
    wants_images = takes_pixels or recipe.flip or recipe.preset or flags != Preprocess()
    if wants_images and not cut.takes_images:
        raise UsageError(
            f"{abridge(cut.outputs)} takes {abridge(x.name for x in cut.required) or 'no input'}, "
            "not a single image. The options for preprocessing and flipping apply only to images."
        )
    choice = None
    if not cut.takes_images:
        network, transform, layout = cut.bind(), None, ""
    elif takes_pixels:
        planned = bind_network(cut, recipe, None)
        network, transform, layout = planned.network, planned.splitter.transform, "NHWC"
    else:
        (image,) = cut.required
        choice, layout = _choose_preprocessing(cut, recipe, bool(wants_images)), image.layout or ""
        transform = choice.transform if choice else None
        if recipe.flip and transform and transform.mean_image:
            raise UsageError(
                f"{option('--flip')} would mirror the mean image too, which gives wrong results. "
                f"Write an .onnx file with {option('--preprocess', True)}, which flips the image "
                "before it subtracts the mean."
            )
        shapes = None
        if transform and (flags.size is not None or image.shape):
            layout = layout or "NCHW"
            shapes = {found.name: found.shape for found in cut.inputs if found.shape}
            shapes[image.name] = transform.input_shape(layout, image.sizes.get("N", 1))
        network = cut.bind(shapes)
        if choice and choice.candidates:  # the network does not need the range, so none is stored
            transform = None
    mirrored = (cut.required[0].name, layout.index("W")) if recipe.flip else None
    network = add_postprocessing(network, recipe, mirrored)
    names = _find_class_names(cut, network, classes)
    return ExportSpec(
        cut, recipe, network, transform, layout, takes_pixels, names, classes, choice=choice
    )


def _describe_task(cut: Cut) -> dict[str, Any]:
    """Return the task of the exported layers, its origin, and the meaning of each output."""
    finding = infer_task(View(cut.checkpoint, tuple(cut.outputs.values())))
    names = {entry: name for name, entry in cut.outputs.items()}
    meanings = {
        names[x.ending.entry]: x.meaning for x in finding.outputs if x.ending.entry in names
    }
    origin = finding.origin
    return {
        "name": finding.task,
        "origin": origin,
        "is_guess": origin.is_guess,
        "outputs": meanings,
    }


def _choose_preprocessing(cut: Cut, recipe: Recipe, is_needed: bool) -> PreprocessingChoice | None:
    """Return the image preprocessing, or None if there is none and no option needs it."""
    try:
        choice = choose_preprocessing(
            cut.checkpoint, cut.required[0], recipe.preset, recipe.preprocess
        )
    except ShapeError:
        if is_needed:
            raise
        # An input of 15 channels, for example, has an image's layout but is not an image.
        return None
    choice.log_summary()
    return choice


def _find_class_names(cut: Cut, network: Network, file: Path | None) -> list[str] | None:
    """Return the class names from `file`, or the model's own if the output scores each of them."""
    heads = network.graph.heads
    scores = heads[1] if len(heads) == 3 else heads[0]  # GluonCV's ids, scores and boxes
    shape = network.shapes.get(scores, ())
    is_table = len(heads) == 1 and len(shape) == 2
    count = shape[1] if is_table else count_detector_classes(scores, network.shapes)
    if file is not None:
        return read_class_names(cut.checkpoint, file, count)
    names = read_class_names(cut.checkpoint)
    if names and count and len(names) in (count, count + 1):  # the first may be the background
        with suppress(InputError):
            return read_class_names(cut.checkpoint, None, count)
    return None
