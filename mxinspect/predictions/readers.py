"""Reading a model's outputs: one class for each kind that we know."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.errors import InputError, LayerError, UsageError, abridge
from mxinspect.findings.role.detectors import detected_classes
from mxinspect.findings.role.final_layers import INERT, skip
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
class Wanted:
    top: int | None = None
    min_score: float | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise UsageError(f"--top takes a whole number above 0, not {self.top!r}.")
        floor = self.min_score
        if floor is not None and not (isinstance(floor, Real) and 0 <= floor <= 1):
            raise UsageError(f"--min-score takes a number from 0 to 1, not {floor!r}.")

    def best(self, scores: Array, top: int | None, min_score: float) -> list[int]:
        """Positions among `scores`. The other arguments are the reader's defaults."""
        floor = min_score if self.min_score is None else self.min_score
        kept = np.flatnonzero(~(scores < floor))  # NaN is shown, not hidden
        return list(kept[np.argsort(-scores[kept], kind="stable")][: self.top or top].tolist())

    def name(self, index: int) -> str | None:
        if self.names is not None and index >= len(self.names):
            raise InputError(f"The model found class {index}, but has {len(self.names)} names.")
        return None if self.names is None else self.names[index]


class Reader(ABC):
    classes: int | None
    """How many, if that is known."""

    @abstractmethod
    def read(
        self, name: str, outputs: list[Array], region: Region | None, wanted: Wanted
    ) -> Prediction:
        """From one input's row of each output."""


class Values(Reader):
    def read(
        self, name: str, outputs: list[Array], region: Region | None, wanted: Wanted
    ) -> Prediction:
        return Prediction(name, values=[x for output in outputs for x in _decimals(output)])


@dataclass
class Classes(Reader):
    classes: int
    needs_softmax: bool

    def read(
        self, name: str, outputs: list[Array], region: Region | None, wanted: Wanted
    ) -> Prediction:
        scores = outputs[0].ravel()
        if self.needs_softmax:
            with np.errstate(invalid="ignore"):
                scores = np.exp(scores - scores.max())
                scores /= scores.sum()
        best = wanted.best(scores, top=5, min_score=0)
        found = zip(best, map(wanted.name, best), _decimals(scores[best]), strict=True)
        return Prediction(name, classes=[Scored(*each) for each in found])


@dataclass
class Boxes(Reader):
    """Rows of a class, a score and four corners, in one output or in three."""

    classes: int | None
    are_shares: bool
    """Whether corners run from 0 to 1, rather than in the pixels that were fed."""
    plan: Plan

    def read(
        self, name: str, outputs: list[Array], region: Region | None, wanted: Wanted
    ) -> Prediction:
        table = np.hstack([output.reshape(len(output), -1) for output in outputs])
        table = table[table[:, 0] >= 0]  # the rest is padding
        table = table[wanted.best(table[:, 1], top=None, min_score=0.5)]
        corners = self._in_the_original(table[:, 2:].reshape(-1, 2, 2).astype(float), region)
        boxes = [
            Detection(int(index), wanted.name(int(index)), score, tuple(box))
            for index, score, box in zip(
                table[:, 0], _decimals(table[:, 1]), corners.reshape(-1, 4).tolist(), strict=True
            )
        ]
        return Prediction(name, boxes=boxes)

    def _in_the_original(self, corners: Array, region: Region | None) -> Array:
        """Tensors have no original, so theirs stay as the model gives them."""
        if region and (steps := self.plan.transform):
            fed = steps.width, steps.height
            if steps.native:
                fed = steps.resized(round(region.height), round(region.width))[::-1]
            shares = (corners if self.are_shares else corners / fed).clip(0, 1)
            corners = np.round(region[:2] + shares * region[2:], 2)
        return corners


def answering_layers(view: View) -> list[Entry]:
    """The outputs that answer for an input, without those that only training needs."""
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
    if is_table or _are_columns(rows):
        scores = heads[0 if is_table else 1]
        return Boxes(detected_classes(scores, plan.network.shapes), is_table, plan)

    size, last = sum(map(math.prod, rows)), skip(heads[0], INERT | _RESHAPING).node
    is_vector = len(rows) == 1 and size == max(rows[0], default=1) > 1
    task = find_task(View(view.checkpoint, tuple(heads)))
    if is_vector and _are_probabilities(last):
        return Classes(size, needs_softmax=False)
    if is_vector and task is Task.CLASSIFIER:
        log.info("Applying softmax, which the graph lacks.")
        return Classes(size, needs_softmax=True)
    if size > MOST_VALUES:
        raise LayerError(
            f"{abridge(plan.layouts)} gives {size:,} numbers for each input, which are neither "
            f"classes nor boxes (its task: {task}). `mxinspect extract` stores them."
        )
    if len(rows) > 1:
        parts = (f"{math.prod(shape)} of {name}" for name, shape in plan.row_shapes.items())
        log.info("The values are %s.", ", then ".join(parts))
    return Values()


def _are_columns(rows: list[Shape]) -> bool:
    """As GluonCV's detectors give them: classes, scores and boxes."""
    boxes = rows[-1][:1]
    return len(rows) == 3 and rows[2] == (*boxes, 4) and {*rows[:2]} <= {boxes, (*boxes, 1)}


def _are_probabilities(node: Node) -> bool:
    return node.op in _PROBABILITIES or node.setting("act_type") == "sigmoid"


def _decimals(values: Array) -> list[float]:
    """The shortest that give the same float32, so 0.26 rather than 0.25999999046325684."""
    return [float(str(value)) for value in values.ravel()]
