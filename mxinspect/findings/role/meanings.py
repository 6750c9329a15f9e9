"""What one output of a model means, and how that is known."""

import math
from dataclasses import dataclass
from enum import StrEnum

from mxinspect.findings.role.classes import count_class_names
from mxinspect.findings.role.endings import REGRESSION_OPS, Ending, Squashing
from mxinspect.findings.role.family import IMAGENET_CLASSES, Family
from mxinspect.findings.role.final_layers import (
    find_shuffle_factor,
    is_convolution,
    is_final_pool,
    walk_back,
)
from mxinspect.findings.role.zoo_attributes import (
    CUT_ATTRIBUTE,
    MEANING_ATTRIBUTE,
    find_zoo_network,
)
from mxinspect.text import format_count

_SOFTMAXES = (Squashing.SOFTMAX, Squashing.LOG_SOFTMAX)
_GENDER_AGE_WIDTH = 202
_LANDMARK_WIDTHS = (2 * 68, 2 * 98, 2 * 106)
_NARROWEST_EMBEDDING = 32
# The gradients of a softmax sum to zero over its classes, so training keeps the sum of the biases
# at zero. Other losses leave the balance near 1 or beyond.
_SOFTMAX_BALANCE = 0.01
_SAME_SIGN_SHARE = 0.7
_COARSEST_HEAT_MAP, _MOST_HEAT_MAPS = 16, 200


class Meaning(StrEnum):
    CLASSES = "class scores"
    VALUES = "values"
    UNCLEAR = "class scores or values"
    EMBEDDING = "an embedding"
    GENDER_AGE = "gender and age"
    SEGMENTATION = "class scores for each pixel"
    IMAGE = "an image"
    HEAT_MAPS = "heat maps"
    MAPS = "maps"
    TEXT = "CTC scores for each step"
    STEPS = "class scores for each step"
    STEP_VALUES = "values for each step"
    BOX_TABLE = "class, score and corners of each box"
    BOX_CLASSES = "class of each box"
    BOX_SCORES = "score of each box"
    BOX_CORNERS = "corners of each box"
    BOX_MASKS = "mask of each box"
    ANCHOR_SCORES = "scores of the anchors"
    BOX_OFFSETS = "box offsets"
    LANDMARK_OFFSETS = "landmark offsets"
    UNKNOWN = "unknown"


class TaskOrigin(StrEnum):
    """The source of a finding, the most reliable first. All but the first two are guesses."""

    GRAPH = "graph"
    SIDECAR = "sidecar"
    WEIGHTS = "weights"
    FAMILY = "family"
    LAYERS = "layers"
    """The last layers are typical of the task, but others are built in the same way."""
    DEFAULT = "default"

    @property
    def is_guess(self) -> bool:
        return self not in (TaskOrigin.GRAPH, TaskOrigin.SIDECAR)


@dataclass(frozen=True)
class Output:
    """One output of a model, with its meaning."""

    ending: Ending
    meaning: Meaning
    origin: TaskOrigin
    reason: str
    """The evidence, as a clause such as "it ends in softmax"."""


def describe_output(ending: Ending, family: Family) -> Output:
    """Return the meaning of an output of any model but a detector."""
    if loss := ending.ctc_loss:
        return Output(ending, Meaning.TEXT, TaskOrigin.GRAPH, f"it is trained with {loss.op}")
    if meaning := Meaning.__members__.get(ending.entry.node.attrs.get(MEANING_ATTRIBUTE, "")):
        network = find_zoo_network(ending.checkpoint.graph) or "it"
        return Output(ending, meaning, TaskOrigin.FAMILY, f"{network} is built to give {meaning}")
    if CUT_ATTRIBUTE in ending.entry.node.attrs and not ending.squashing:
        return Output(ending, Meaning.EMBEDDING, TaskOrigin.LAYERS, "it was exported as a cut")
    if ending.is_spatial and not _replaces_dense_classifier(ending):
        return _describe_maps(ending)
    if ending.has_steps:
        return _describe_steps(ending)
    if not ending.last_layers:
        return Output(ending, Meaning.UNKNOWN, TaskOrigin.DEFAULT, "it has no usual last layer")
    return (
        _read_last_operator(ending)
        or _read_class_list(ending)
        or _guess_embedding(ending, family)
        or _guess_vector(ending, family)
    )


def _replaces_dense_classifier(ending: Ending) -> bool:
    """Return whether an ImageNet classifier was rewritten with convolutions, as VGG often is."""
    return ending.width in IMAGENET_CLASSES and ending.stride > 1


def _read_last_operator(ending: Ending) -> Output | None:
    """Return the meaning of a vector whose last operator shows it."""
    top, squashing = ending.top, ending.squashing or ending.cut_off_squashing
    origin = TaskOrigin.GRAPH if ending.is_one_vector else TaskOrigin.LAYERS
    if top.op in REGRESSION_OPS:
        return Output(ending, Meaning.VALUES, origin, f"it ends in {top.op}")
    if top.op in ("LogisticRegressionOutput", "SVMOutput"):
        return Output(ending, Meaning.CLASSES, origin, f"it ends in {top.op}")
    if squashing in _SOFTMAXES:
        return Output(ending, Meaning.CLASSES, origin, f"it ends in {squashing}")
    if squashing is Squashing.ARGMAX:
        return Output(ending, Meaning.CLASSES, TaskOrigin.LAYERS, "it ends in argmax")
    if top.op == "L2Normalization":
        # A short unit vector may be a direction, such as a gaze.
        origin = TaskOrigin.LAYERS if 0 < ending.width < _NARROWEST_EMBEDDING else origin
        return Output(ending, Meaning.EMBEDDING, origin, "it ends in L2Normalization")
    return None


def _read_class_list(ending: Ending) -> Output | None:
    """Return class scores if the model comes with a name for each of them."""
    synset = ending.checkpoint.synset
    if not synset or ending.width < 2 or count_class_names(synset) != ending.width:
        return None
    origin = TaskOrigin.SIDECAR if synset.is_certain else TaskOrigin.LAYERS
    return Output(ending, Meaning.CLASSES, origin, f"{synset.name} has a name for each value")


def _guess_embedding(ending: Ending, family: Family) -> Output | None:
    width, layer = ending.width, ending.last_layers[-1]
    if ending.is_hidden:
        return Output(ending, Meaning.EMBEDDING, TaskOrigin.LAYERS, "it is a hidden layer")
    # A pooled convolution gives scores only if it is narrow or has a 1×1 kernel.
    pools_scores = ending.scorer and (width < 256 or ending.scorer.setting("kernel") == (1, 1))
    if is_final_pool(layer) and not (pools_scores or ending.squashing):
        return Output(ending, Meaning.EMBEDDING, TaskOrigin.LAYERS, "it ends in a pooling")
    is_insightface = family is Family.INSIGHTFACE or layer.name == "pre_fc1"
    if is_insightface and width == _GENDER_AGE_WIDTH:
        reason = f"insightface's gender and age models have {width} values"
        return Output(ending, Meaning.GENDER_AGE, TaskOrigin.FAMILY, reason)
    if ending.squashing or width % _NARROWEST_EMBEDDING:
        return None
    if is_insightface:
        reason = "its last layers are like those of insightface's recognition models"
        return Output(ending, Meaning.EMBEDDING, TaskOrigin.FAMILY, reason)
    if ending.top.op == "BatchNorm":
        return Output(ending, Meaning.EMBEDDING, TaskOrigin.LAYERS, "it ends in BatchNorm")
    return None


def _guess_vector(ending: Ending, family: Family) -> Output:
    """Guess whether a vector whose last operator shows nothing holds class scores or values."""
    width, squashing = ending.width, ending.squashing
    if squashing is Squashing.SIGMOID and width not in _LANDMARK_WIDTHS:
        return Output(ending, Meaning.CLASSES, TaskOrigin.LAYERS, "it ends in a sigmoid")
    if width == 1:
        return Output(ending, Meaning.VALUES, TaskOrigin.LAYERS, "it gives a single value")
    if _was_trained_with_softmax(ending):
        return _describe_by_biases(ending, Meaning.CLASSES)
    if ending.is_linear and width in IMAGENET_CLASSES:
        reason = f"it gives {width:,} values, the number of ImageNet's classes"
        return Output(ending, Meaning.CLASSES, TaskOrigin.FAMILY, reason)
    if width in _LANDMARK_WIDTHS:
        reason = f"it has an x and a y for each of the usual {width // 2} landmarks"
        return Output(ending, Meaning.VALUES, TaskOrigin.LAYERS, reason)
    if width >= 4 and (ending.bias_balance or 0) > _SAME_SIGN_SHARE * math.sqrt(width):
        reason = "its last biases are positive, which is typical of coordinates"
        return Output(ending, Meaning.VALUES, TaskOrigin.WEIGHTS, reason)
    if ending.is_linear and (network := find_zoo_network(ending.checkpoint.graph)):
        return Output(ending, Meaning.CLASSES, TaskOrigin.FAMILY, f"{network} is a classifier")
    if family is Family.MTCNN:
        return Output(ending, Meaning.VALUES, TaskOrigin.FAMILY, "it is built as a stage of MTCNN")
    if squashing is Squashing.TANH:
        return Output(ending, Meaning.CLASSES, TaskOrigin.LAYERS, "it ends in tanh")
    reason = "nothing shows whether its last layer gives class scores or other values"
    return Output(ending, Meaning.UNCLEAR, TaskOrigin.DEFAULT, reason)


def _was_trained_with_softmax(ending: Ending) -> bool:
    balance = ending.bias_balance
    return ending.is_linear and balance is not None and abs(balance) < _SOFTMAX_BALANCE


def _describe_by_biases(ending: Ending, meaning: Meaning) -> Output:
    reason = "its last biases sum to zero, which is typical of training with softmax"
    return Output(ending, meaning, TaskOrigin.WEIGHTS, reason)


def _describe_steps(ending: Ending) -> Output:
    upstream = walk_back(ending.entry.node, lambda _: False)
    is_recurrent = any(node.op == "RNN" for node in upstream) or bool(ending.checkpoint.states)
    sees_images = any(is_convolution(n) and len(n.setting("kernel") or ()) == 2 for n in upstream)
    if is_recurrent and sees_images and ending.width > 2 and ending.top.op not in REGRESSION_OPS:
        reason = "it has convolutions and then recurrent layers, as OCR models do"
        return Output(ending, Meaning.TEXT, TaskOrigin.LAYERS, reason)
    squashing = ending.squashing or ending.cut_off_squashing
    has_classes = squashing in _SOFTMAXES or _was_trained_with_softmax(ending)
    meaning = Meaning.STEPS if has_classes else Meaning.STEP_VALUES
    return Output(ending, meaning, TaskOrigin.LAYERS, "its last layer is applied to each step")


def _describe_maps(ending: Ending) -> Output:
    """Return the meaning of a spatial output: a mask, an image, heat maps or other maps."""
    width, stride, top = ending.width, ending.stride, ending.top
    # A head that feeds later layers is an intermediate result, such as an hourglass's heat maps.
    is_cut = ending.entry not in ending.checkpoint.graph.heads
    if is_cut and ending.is_hidden and not ending.squashing:
        return Output(ending, Meaning.MAPS, TaskOrigin.LAYERS, "it is a hidden layer")
    squashing = ending.squashing or ending.cut_off_squashing
    if squashing in (*_SOFTMAXES, Squashing.ARGMAX) and width != 1:
        is_known = stride <= 1 and ending.is_softmax_of_channels
        origin = TaskOrigin.GRAPH if is_known else TaskOrigin.LAYERS
        return Output(ending, Meaning.SEGMENTATION, origin, f"it applies {squashing} to each pixel")
    if _is_like_an_image(ending):
        reason = f"it ends in {format_count(width, 'channel')} at the image's resolution or above"
        return Output(ending, Meaning.IMAGE, TaskOrigin.LAYERS, reason)
    if _was_trained_with_softmax(ending):
        return _describe_by_biases(ending, Meaning.SEGMENTATION)
    has_scores = squashing is Squashing.SIGMOID or (ending.is_linear and top.op != "BatchNorm")
    if has_scores and stride <= 1:
        reason = "it ends in maps at the image's resolution"
        return Output(ending, Meaning.SEGMENTATION, TaskOrigin.LAYERS, reason)
    has_scores &= len(ending.last_layers) == 1
    if has_scores and stride <= _COARSEST_HEAT_MAP and 1 < width <= _MOST_HEAT_MAPS:
        reason = "it ends in a few maps that are coarser than the image"
        return Output(ending, Meaning.HEAT_MAPS, TaskOrigin.LAYERS, reason)
    return Output(
        ending, Meaning.MAPS, TaskOrigin.LAYERS, "it ends in the feature maps of a convolution"
    )


def _is_like_an_image(ending: Ending) -> bool:
    """Return whether maps look like the picture that a denoiser or an upscaler gives."""
    if ending.stride > 1 or not ending.scorer:
        return False
    if ending.stride < 1:
        return ending.width <= 3 * math.prod(find_shuffle_factor(x) ** 2 for x in ending.tail)
    if ending.width not in (1, 3):
        return False
    if ending.squashing is Squashing.SIGMOID and ending.width == 1:
        return False
    # A segmentation network classifies each pixel with a 1×1 kernel, and adds no image to that.
    adds_input = any(node.is_variable for node in ending.tail)
    is_pointwise = ending.scorer.setting("kernel") == (1, 1)
    is_scores = ending.is_linear or ending.squashing is Squashing.SIGMOID
    return adds_input or not (is_pointwise and is_scores)
