"""The layers that detectors, segmenters and pose networks put on a backbone."""

from collections.abc import Container

from mxinspect.architectures.blocks import Block, Map
from mxinspect.findings.role.meanings import Meaning
from mxinspect.findings.role.zoo_attributes import AVERAGED, EMBEDDING_ATTRIBUTE, MEANING_ATTRIBUTE
from mxinspect.types import Shape

_USUAL_CLASSES = 20
_OVERLAP, _LOWEST_SCORE, _MOST_CANDIDATES, _MOST_BOXES = 0.45, 0.01, 400, 100
SUPPRESSION = (
    f"Non-maximum suppression uses the zoo's IoU of {_OVERLAP}, and keeps {_MOST_BOXES} of the "
    f"{_MOST_CANDIDATES} best boxes."
)


def mark_backbone_end(net: Block, x: Map) -> None:
    """Make the average of these maps the default layer."""
    net.sketch.marks[x.name][EMBEDDING_ATTRIBUTE] = AVERAGED


def add_output(net: Block, x: Map, meaning: Meaning) -> Map:
    """Make maps an output, and record their meaning, which the last layers do not show."""
    net.sketch.outputs.append(x.name)
    net.sketch.marks[x.name][MEANING_ATTRIBUTE] = meaning.name
    return x


def require_array(
    block: Block, older_name: str, usual: Shape, free: Container[int] = ()
) -> tuple[Map, Shape]:
    """Return an array that belongs to no layer, and its shape. The file sets the `free` axes."""
    sketch = block.sketch
    key = sketch.keys.get_key(block.get_layer_address(older_name))
    shape = tuple(
        sketch.get_stored_size(key, axis, size) if axis in free else size
        for axis, size in enumerate(usual)
    )
    return Map(sketch.require_array(key, shape), shape[1]), shape


def require_constant(
    block: Block, older_name: str, usual: Shape, free: Container[int] = ()
) -> tuple[Map, Shape]:
    """Return what `require_array` does, for an array that training must leave as it is."""
    array, shape = require_array(block, older_name, usual, free)
    block.sketch.marks[array.name]["__lr_mult__"] = "0"
    return array, shape


def count_classes(predictor: Block, anchors: int = 1, others: int = 0) -> int:
    """Return the network's number of classes, which the width of its first predictor decides.

    For each of its `anchors`, the predictor has a channel for each class and `others` more.
    """
    sketch = predictor.sketch
    if not sketch.classes:
        prefix = sketch.keys.get_key_prefix(predictor.get_layer_address("conv"))
        width = sketch.get_stored_size(f"{prefix}weight", 0, anchors * (_USUAL_CLASSES + others))
        sketch.classes = max(width // anchors - others, 1)
    return sketch.classes


def add_predictor(block: Block, x: Map, width: int, kernel: int = 1) -> Map:
    """Add a convolution with a bias, whose width in the file must be exactly this one."""
    prefix = block.claim_key_prefix("conv")
    shapes = {"weight": (width, x.channels, kernel, kernel), "bias": (width,)}
    keys = [block.sketch.require_array(prefix + name, shape) for name, shape in shapes.items()]
    attrs = {"num_filter": width, "kernel": (kernel, kernel), "pad": (kernel // 2, kernel // 2)}
    return block.append_step("Convolution", (x.name, *keys), attrs, width)


def add_slice(block: Block, x: Map, begin: int, end: int | None) -> Map:
    """Add a slice of the last axis."""
    return block.op("slice_axis", x, axis=-1, begin=begin, end=end)


def add_candidates(block: Block, scores: Map, corners: Map) -> Map:
    """Add a table with a row of class, score and corners for each class of each box.

    `scores` has the shape (images, boxes, classes), and `corners` (images, boxes, 4).
    """
    classes = block.sketch.classes
    scores = block["by_class"].op("transpose", scores, axes=(0, 2, 1))
    scores = block["score_column"].op("expand_dims", scores, axis=3)
    numbers = block["numbers"].op("_arange", start=0, stop=classes)
    numbers = block["class_numbers"].op("Reshape", numbers, shape=(1, -1, 1, 1))
    ids = block["id_column"].op("broadcast_add", block["zeros"].op("zeros_like", scores), numbers)
    corners = block["one_class"].op("expand_dims", corners, axis=1)
    corners = block["corner_columns"].op("tile", corners, reps=(1, classes, 1, 1))
    return block.op(
        "Reshape", block["table"].concat(ids, scores, corners, axis=3), shape=(0, -1, 6)
    )


def add_suppression(net: Block, candidates: Map) -> Map:
    """Add suppression within each class, and the outputs `ids`, `scores` and `bboxes`."""
    kept = net["nms"].op(
        "_contrib_box_nms",
        candidates,
        overlap_thresh=_OVERLAP,
        valid_thresh=_LOWEST_SCORE,
        topk=_MOST_CANDIDATES,
        id_index=0,
        score_index=1,
        coord_start=2,
    )
    kept = net["best"].op("slice_axis", kept, axis=1, begin=0, end=_MOST_BOXES)
    columns = {"ids": (0, 1), "scores": (1, 2), "bboxes": (2, 6)}
    net.sketch.outputs += [add_slice(net[name], kept, *span).name for name, span in columns.items()]
    return kept
