"""`Reader`, which turns a row of a model's outputs into a Prediction, and those for vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mxinspect.errors import InputError
from mxinspect.findings.role.endings import Ending, Squashing
from mxinspect.predictions.results import GenderAge, Prediction, Scored, Text
from mxinspect.predictions.selection import Selection
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays

Names = Sequence[str] | None


class Row(NamedTuple):
    """The outputs for one image, face, frame or tensor."""

    id: str
    outputs: Arrays
    placement: Array | None
    """The 2×3 matrix from shares of the fed width and height to the original image's pixels.

    None for a tensor.
    """


class Reader(ABC):
    """Interprets the outputs of one kind of model."""

    @abstractmethod
    def read_prediction(self, row: Row) -> Prediction: ...


@dataclass
class ValueReader(Reader):
    layers: list[str]

    def read_prediction(self, row: Row) -> Prediction:
        values = [x for layer in self.layers for x in to_short_floats(row.outputs[layer])]
        return Prediction(row.id, values=values)


@dataclass
class ClassReader(Reader):
    layer: str
    ending: Ending
    names: Names
    selection: Selection
    top: int = 5

    def read_prediction(self, row: Row) -> Prediction:
        scores = to_scores(row.outputs[self.layer].ravel(), self.ending)
        best = self.selection.pick_best(scores, self.top)
        return Prediction(row.id, classes=list_scored(best, scores[best], self.names))


@dataclass
class GenderAgeReader(Reader):
    """Reads insightface's pairs of scores: one for the gender, then one for each year of age."""

    layer: str

    def read_prediction(self, row: Row) -> Prediction:
        pairs = row.outputs[self.layer].reshape(-1, 2)
        genders = apply_softmax(pairs[0])
        gender, (score,) = ("female", "male")[genders.argmax()], to_short_floats(genders.max())
        age = int(pairs[1:].argmax(axis=1).sum())
        return Prediction(row.id, gender_age=GenderAge(gender, score, age))


@dataclass
class StepReader(Reader):
    """Reads the best class of each step of a sequence."""

    layer: str
    ending: Ending
    names: Names

    def read_prediction(self, row: Row) -> Prediction:
        scores = self._read_scores(row)
        steps = list_scored(scores.argmax(axis=1).tolist(), scores.max(axis=1), self.names)
        return Prediction(row.id, steps=steps)

    def _read_scores(self, row: Row) -> Array:
        """Return the scores as steps × classes."""
        return to_scores(arrange_steps(row.outputs[self.layer], self.ending), self.ending)


class TextReader(StepReader):
    """Decodes CTC scores greedily: the best class of each step, without repeats and blanks."""

    def read_prediction(self, row: Row) -> Prediction:
        scores = self._read_scores(row)
        best, blank = scores.argmax(axis=1), self._find_blank(scores)
        kept = np.flatnonzero((np.diff(best, prepend=-1) != 0) & (best != blank))
        names = self.names
        if names is not None and len(names) < scores.shape[1]:
            names = [*names[:blank], "", *names[blank:]]
        symbols = list_scored(best[kept].tolist(), scores.max(axis=1)[kept], names)
        text = None if names is None else "".join(symbol.name or "" for symbol in symbols)
        return Prediction(row.id, text=Text(text, symbols))

    def _find_blank(self, scores: Array) -> int:
        last = scores.shape[1] - 1
        if loss := self.ending.ctc_loss:
            return last if loss.setting("blank_label") == "last" else 0
        # MXNet's losses put the blank first and Gluon's put it last. It fills most of the steps.
        return last if scores[:, last].sum() > scores[:, 0].sum() else 0


@dataclass
class HeadsReader(Reader):
    """Reads each output of a model that has several."""

    readers: dict[str, Reader]
    values: ValueReader | None
    """Reads all the outputs as one list, if they are small enough."""

    def read_prediction(self, row: Row) -> Prediction:
        whole = self.values.read_prediction(row) if self.values else Prediction(row.id)
        heads = {name: reader.read_prediction(row) for name, reader in self.readers.items()}
        return replace(whole, heads=heads)


def arrange_steps(output: Array, ending: Ending) -> Array:
    """Return a row of a sequence's output as steps × classes."""
    if ending.top.setting("multi_output"):  # its classes come first
        return output.reshape(len(output), -1).T
    sides = [size for size in output.shape if size > 1] or [1]
    if len(sides) == 2 and sides[0] == ending.width != sides[1]:
        return output.reshape(sides).T
    return output.reshape(-1, sides[-1])


def to_scores(output: Array, ending: Ending) -> Array:
    """Return class scores along the last axis, with any softmax or sigmoid that the graph lacks."""
    if ending.squashing is Squashing.LOG_SOFTMAX:
        return np.asarray(np.exp(output))
    if ending.cut_off_squashing is Squashing.SIGMOID:
        return np.asarray(0.5 + 0.5 * np.tanh(output / 2))
    return apply_softmax(output) if ending.is_linear else output


def apply_softmax(scores: Array) -> Array:
    # The difference of huge logits overflows to -inf, which correctly gives 0.
    with np.errstate(invalid="ignore", over="ignore"):
        powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def list_scored(indices: list[int], scores: Array, names: Names) -> list[Scored]:
    pairs = zip(indices, to_short_floats(scores), strict=True)
    return [Scored(index, get_class_name(names, index), score) for index, score in pairs]


def get_class_name(names: Names, index: int) -> str | None:
    if names is not None and index >= len(names):
        raise InputError(
            f"The model predicted class {index}, but the list of class names has only "
            f"{format_count(len(names), 'name')}."
        )
    return None if names is None else names[index]


def to_short_floats(values: Array) -> list[float]:
    """Convert float32 values to their shortest decimals: 0.26, not 0.25999999046325684."""
    return [float(str(value)) for value in values.ravel()]
