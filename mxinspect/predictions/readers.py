"""Reading a model's outputs: one class for each kind that we know."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.errors import InputError, LayerError, UsageError, abridge
from mxinspect.findings.role.detectors import count_detector_classes
from mxinspect.findings.role.final_layers import PASS_THROUGH_OPS, skip_back_over
from mxinspect.findings.role.task import Task, find_task
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node
from mxinspect.graph.roles import Role
from mxinspect.inputs.batches import Region
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.predictions.results import Detection, Prediction, Scored
from mxinspect.types import Array, Shape

MOST_VALUES = 100
_RESHAPING = frozenset("Flatten Reshape squeeze _np_reshape _npx_reshape _np_squeeze".split())
_PROBABILITIES = frozenset(
    "SoftmaxOutput SoftmaxActivation softmax sigmoid _npx_sigmoid LogisticRegressionOutput".split()
)


@dataclass(frozen=True)
class Selection:
    """Which classes or boxes the user wants to see, and the names of the classes."""

    top: int | None = None
    min_score: float | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise UsageError(f"--top takes a whole number above 0, not {self.top!r}.")
        floor = self.min_score
        if floor is not None and not (isinstance(floor, Real) and 0 <= floor <= 1):
            raise UsageError(f"--min-score takes a number from 0 to 1, not {floor!r}.")

    def pick_best(self, scores: Array, top: int | None, min_score: float) -> list[int]:
        """Return the indices to show, best first. `top` and `min_score` are defaults."""
        floor = min_score if self.min_score is None else self.min_score
        kept = np.flatnonzero(~(scores < floor))  # NaN is shown, not hidden
        return list(kept[np.argsort(-scores[kept], kind="stable")][: self.top or top].tolist())

    def get_class_name(self, index: int) -> str | None:
        if self.names is not None and index >= len(self.names):
            raise InputError(f"The model found class {index}, but has {len(self.names)} names.")
        return None if self.names is None else self.names[index]


class Reader(ABC):
    """Interprets the outputs of one kind of model."""

    classes: int | None
    """The number of classes, if it is known."""

    @abstractmethod
    def read_prediction(
        self, name: str, outputs: list[Array], region: Region | None, selection: Selection
    ) -> Prediction:
        """Return the prediction for one input, given its row of each output."""


class ValueReader(Reader):
    def read_prediction(
        self, name: str, outputs: list[Array], region: Region | None, selection: Selection
    ) -> Prediction:
        return Prediction(name, values=[x for output in outputs for x in _to_short_floats(output)])


@dataclass
class ClassReader(Reader):
    classes: int
    needs_softmax: bool

    def read_prediction(
        self, name: str, outputs: list[Array], region: Region | None, selection: Selection
    ) -> Prediction:
        scores = outputs[0].ravel()
        if self.needs_softmax:
            with np.errstate(invalid="ignore"):
                scores = np.exp(scores - scores.max())
                scores /= scores.sum()
        best = selection.pick_best(scores, top=5, min_score=0)
        found = zip(
            best, map(selection.get_class_name, best), _to_short_floats(scores[best]), strict=True
        )
        return Prediction(name, classes=[Scored(*each) for each in found])


@dataclass
class BoxReader(Reader):
    """Reads a detector's rows of a class, a score and four corners, from one output or three."""

    classes: int | None
    are_shares: bool
    """Whether corners run from 0 to 1, rather than in the pixels that were fed."""
    plan: Plan

    def read_prediction(
        self, name: str, outputs: list[Array], region: Region | None, selection: Selection
    ) -> Prediction:
        table = np.hstack([output.reshape(len(output), -1) for output in outputs])
        table = table[table[:, 0] >= 0]  # the rest is padding
        table = table[selection.pick_best(table[:, 1], top=None, min_score=0.5)]
        corners = self._map_to_original(table[:, 2:].reshape(-1, 2, 2).astype(float), region)
        boxes = [
            Detection(int(index), selection.get_class_name(int(index)), score, tuple(box))
            for index, score, box in zip(
                table[:, 0],
                _to_short_floats(table[:, 1]),
                corners.reshape(-1, 4).tolist(),
                strict=True,
            )
        ]
        return Prediction(name, boxes=boxes)

    def _map_to_original(self, corners: Array, region: Region | None) -> Array:
        """Convert box corners to the original image's pixels. Those of tensors stay as they are."""
        if region and (transform := self.plan.splitter.transform):
            fed = transform.width, transform.height
            if transform.native:
                fed = transform.compute_resized_size(round(region.height), round(region.width))[
                    ::-1
                ]
            shares = (corners if self.are_shares else corners / fed).clip(0, 1)
            corners = np.round(region[:2] + shares * region[2:], 2)
        return corners


def find_answer_layers(view: View) -> list[Entry]:
    """Return the outputs that predictions are read from, without those that only training needs."""
    graph, roles = view.graph, view.checkpoint.roles
    if tables := [node for node in graph.computed if node.op.endswith("MultiBoxDetection")]:
        return [Entry(tables[-1])]

    def needs_a_label(head: Entry) -> bool:
        needed = walk([head.node], lambda node: [entry.node for entry in node.read_inputs])
        return any(node.is_variable and roles[node.name] is Role.LABEL for node in needed)

    heads = [head for head in graph.heads if not needs_a_label(head)] or list(graph.heads)
    has_masks = len(heads) == 4 and any("box_nms" in node.op for node in graph.nodes)
    return heads[:3] if has_masks else heads


def choose_reader(view: View, plan: Plan) -> Reader:
    heads, rows = list(plan.network.outputs.values()), list(plan.row_shapes.values())
    is_table = heads[0].node.op.endswith("MultiBoxDetection")
    if is_table or _are_box_columns(rows):
        scores = heads[0 if is_table else 1]
        return BoxReader(count_detector_classes(scores, plan.network.shapes), is_table, plan)

    size, last = (
        sum(map(math.prod, rows)),
        skip_back_over(heads[0], PASS_THROUGH_OPS | _RESHAPING).node,
    )
    is_vector = len(rows) == 1 and size == max(rows[0], default=1) > 1
    task = find_task(View(view.checkpoint, tuple(heads)))
    if is_vector and _gives_probabilities(last):
        return ClassReader(size, needs_softmax=False)
    if is_vector and task is Task.CLASSIFIER:
        log.info("Applying softmax, which the graph lacks.")
        return ClassReader(size, needs_softmax=True)
    if size > MOST_VALUES:
        raise LayerError(
            f"{abridge(plan.layouts)} gives {size:,} numbers for each input, which are neither "
            f"classes nor boxes (its task: {task}). `mxinspect extract` stores them."
        )
    if len(rows) > 1:
        parts = (f"{math.prod(shape)} of {name}" for name, shape in plan.row_shapes.items())
        log.info("The values are %s.", ", then ".join(parts))
    return ValueReader()


def _are_box_columns(rows: list[Shape]) -> bool:
    """Tell whether the outputs are classes, scores and boxes, as GluonCV's detectors give."""
    boxes = rows[-1][:1]
    return len(rows) == 3 and rows[2] == (*boxes, 4) and {*rows[:2]} <= {boxes, (*boxes, 1)}


def _gives_probabilities(node: Node) -> bool:
    return node.op in _PROBABILITIES or node.setting("act_type") == "sigmoid"


def _to_short_floats(values: Array) -> list[float]:
    """Convert float32 values to their shortest decimals: 0.26, not 0.25999999046325684."""
    return [float(str(value)) for value in values.ravel()]
