"""Running two models on the same inputs, and comparing their layers and their answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.every_layer import ExposedCut, LayerValues, open_layer_values
from mxinspect.engines.resources import Resources
from mxinspect.errors import CheckpointError, ShapeError, abridge
from mxinspect.findings.pixels.graph_normalisation import find_normalisers
from mxinspect.findings.role.meanings import Meaning
from mxinspect.findings.role.task import infer_task
from mxinspect.graph.node import Entry, Node
from mxinspect.inputs.opening import Inputs
from mxinspect.inspection.diff import ActivationChange, AnswerChange, Diff, compare_checkpoints
from mxinspect.inspection.distance import TOLERANCE, Distance
from mxinspect.inspection.matching import match_layers
from mxinspect.media.preprocess import Preprocess
from mxinspect.ops.shapes import format_shape
from mxinspect.planning.planner import bind_network
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece
from mxinspect.running.run import Run, open_run
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import Arrays, Layers, PathLike


def compare_on_inputs(
    old: View,
    new: View,
    inputs: Inputs,
    layers: Layers,
    recipe: Recipe,
    resources: Resources,
    root: PathLike | None = None,
) -> Diff:
    """Compare two checkpoints, and the values of `layers` and of every layer they depend on."""
    for view in (old, new):
        if mismatch := view.checkpoint.mismatch:
            raise CheckpointError(mismatch)
    matching = match_layers(old.checkpoint, new.checkpoint)
    nodes = matching.pairs
    cut = ExposedCut(old, layers, recipe.shape)
    other_cut = ExposedCut(
        new, _find_counterparts(cut, new, nodes) if layers else None, recipe.shape
    )
    with open_run(cut, recipe, resources, inputs, root) as run:
        first, pieces = open_layer_values(run)
        second = _bind_second_model(cut, first, other_cut, run)
        pair = _ModelPair(cut, first, other_cut, second, nodes)
        totals, answers = dict.fromkeys(pair.layers, Distance()), dict[str, AnswerChange]()
        channels: dict[str, set[int]] = {}
        for found in first.map_pieces(pair.compare, pieces):
            totals = {name: totals[name] + x for name, x in found.distances.items()}
            for name, numbers in found.channels.items():
                channels.setdefault(name, set()).update(numbers)
            if answer := found.answer:  # an input is represented by its most changed face or frame
                known = answers.get(answer.id, answer)
                answers[answer.id] = min(answer, known, key=lambda each: each.cosine)
    result = replace(
        compare_checkpoints(old.checkpoint, new.checkpoint, matching),
        activations=[
            ActivationChange(name, pair.layers[name], x.error, x.cosine, x.diverges)
            for name, x in totals.items()
        ],
        answers=sorted(answers.values(), key=lambda each: each.cosine),
        compared_inputs=pieces.inputs - pieces.failed,
    )
    notes = pair.list_notes(result.first_divergence, channels)
    return replace(result, notes=[*result.notes, *notes])


class _PieceComparison(NamedTuple):
    """How the two models differ on one piece."""

    distances: dict[str, Distance]
    channels: dict[str, list[int]]
    """The channels that differ, for the first layer that differs."""
    answer: AnswerChange | None


@dataclass
class _ModelPair:
    """Two models that are fed the same pieces."""

    cut: ExposedCut
    first: LayerValues
    other_cut: ExposedCut
    second: LayerValues
    nodes: dict[Node, Node]

    def __post_init__(self) -> None:
        self._inner, self._outputs = self._match_layers(), self._match_outputs()
        self.layers = {
            name: other
            for name in self.cut.outputs
            if (other := self._outputs.get(name) or self._inner.get(name))
        }
        """The name in the second model of each layer that is compared."""
        if not self.layers:
            raise CheckpointError(
                "The models cannot be compared on inputs. They have no layers in common, and "
                f"{self._describe_outputs()}."
            )
        # If the outputs cannot be compared, the last layer that both models have is the answer.
        self._answers = list(self._outputs) or list(self.layers)[-1:]
        meanings = {x.ending.entry: x.meaning for x in infer_task(self.cut.view).outputs}
        entries = [self.cut.outputs[name] for name in self._answers]
        self._has_classes = [meanings.get(entry) for entry in entries] == [Meaning.CLASSES]

    def compare(self, piece: Piece) -> _PieceComparison:
        old, new = self.first.compute(piece), self.second.compute(self._convert(piece))
        distances = {name: Distance.measure(old[name], new[x]) for name, x in self.layers.items()}
        diverging = next((name for name, found in distances.items() if found.diverges), None)
        channels = {diverging: self._list_channels(diverging, old, new)} if diverging else {}
        cosine = min(distances[name].cosine for name in self._answers)
        answer = AnswerChange(piece.input_id, cosine)
        if not any(distances[name].diverges for name in self._answers):
            return _PieceComparison(distances, channels, None)
        scores = old[self._answers[0]][0], new[self.layers[self._answers[0]]][0]
        if self._has_classes and scores[0].size > 1 and np.isfinite(scores).all():
            answer = replace(answer, before=int(scores[0].argmax()), after=int(scores[1].argmax()))
            return _PieceComparison(
                distances, channels, None if answer.before == answer.after else answer
            )
        return _PieceComparison(distances, channels, answer)

    def list_notes(self, diverging: str | None, channels: dict[str, set[int]]) -> Iterator[str]:
        """Yield notes on which channels of the first diverging layer differ, and on the outputs."""
        if diverging and (numbers := sorted(channels.get(diverging, ()))):
            listed = abridge(map(str, numbers), 8)
            if len(numbers) < (total := self._count_channels(diverging)):
                verb = "differs" if len(numbers) == 1 else "differ"
                yield f"In {diverging}, {len(numbers)} of {total} channels {verb}: {listed}."
        for name, other in self._outputs.items():
            if self._inner.get(name) != other:
                yield f"{name} is compared with {other}, which is the second model's output."
        if not self._outputs:
            answers = abridge(self._answers)
            yield (
                f"The outputs cannot be compared, because {self._describe_outputs()}. The answers "
                f"are compared at {answers} instead."
            )

    def _match_layers(self) -> dict[str, str]:
        """Return the counterpart of each layer that has one of the same shape."""
        cut, other, found = self.cut, self.other_cut, {}
        # If only one graph normalises its input, the values differ until it has done so.
        skipped = [] if _have_same_input_arithmetic(cut, other) else _list_input_arithmetic(cut)
        for name, (node, output) in cut.outputs.items():
            if node in self.nodes and node not in skipped:
                counterpart = other.names.get(Entry(self.nodes[node], output))
                if counterpart and self.first.shapes[name] == self.second.shapes[counterpart]:
                    found[name] = counterpart
        return found

    def _match_outputs(self) -> dict[str, str]:
        """Match the outputs by position, or return nothing if their numbers or shapes differ."""
        first, second = self.cut.final, self.other_cut.final
        is_alike = [self.first.shapes[x] for x in first] == [self.second.shapes[x] for x in second]
        return dict(zip(first, second, strict=True)) if is_alike else {}

    def _describe_outputs(self) -> str:
        first, second = (
            abridge(f"{name} {format_shape(values.shapes[name])}" for name in cut.final)
            for cut, values in ((self.cut, self.first), (self.other_cut, self.second))
        )
        return f"the first model returns {first} and the second returns {second}"

    def _convert(self, piece: Piece) -> Piece:
        """Convert a piece that was prepared for the first model to the second model's inputs."""
        ours, theirs = self.first.plan.splitter.transform, self.second.plan.splitter.transform
        arrays, names = list(piece.arrays.values()), list(self.second.network.feeds)
        if piece.arrays.keys() == set(names):
            names = list(piece.arrays)
        if ours and theirs and ours.bgr != theirs.bgr:
            arrays = [x[..., [2, 1, 0, 3][: ours.channels]] for x in arrays]
        return replace(piece, arrays=dict(zip(names, arrays, strict=True)))

    def _count_channels(self, name: str) -> int:
        axis = self.first.find_channel_axis(name)
        return 0 if axis is None else self.first.shapes[name][axis]

    @np.errstate(all="ignore")
    def _list_channels(self, name: str, old: Arrays, new: Arrays) -> list[int]:
        axis, before, after = self.first.find_channel_axis(name), old[name], new[self.layers[name]]
        if axis is None or before.shape != after.shape:
            return []
        limit = TOLERANCE * np.abs(before).max(where=np.isfinite(before), initial=0)
        differs = ~np.isclose(before, after, rtol=0, atol=limit, equal_nan=True)
        return [int(x) for x in np.unique(np.nonzero(differs)[axis])]


def _find_counterparts(cut: ExposedCut, new: View, nodes: dict[Node, Node]) -> list[str]:
    """Return the second model's names for the layers that the user named in the first."""
    entries = {name: cut.outputs[name] for name in cut.final}
    if missing := [name for name, entry in entries.items() if entry.node not in nodes]:
        raise CheckpointError(f"The second model has no layer that matches {abridge(missing)}.")
    labels = new.checkpoint.graph.labels
    return [labels[Entry(nodes[entry.node], entry.output)] for entry in entries.values()]


def _list_input_arithmetic(cut: ExposedCut) -> list[Node]:
    """Return the layers that shift or scale the input by fixed numbers."""
    return [node for node in find_normalisers(cut.checkpoint) if "Norm" not in node.op]


def _have_same_input_arithmetic(cut: ExposedCut, other: ExposedCut) -> bool:
    """Return whether both graphs do the same kind of arithmetic on their input."""
    first, second = ([node.op for node in _list_input_arithmetic(x)] for x in (cut, other))
    return first == second


def _rename_inputs(names: list[str], other: ExposedCut) -> list[str]:
    """Return the second model's name for each input: the same one, or else by position."""
    wanted = [found.name for found in other.find_fed_inputs(names)]
    if len(wanted) != len(names):
        raise CheckpointError(
            f"The models cannot be compared on inputs. One takes {abridge(names)}, and the other "
            f"takes {abridge(wanted)}."
        )
    return names if set(names) == set(wanted) else wanted


def _bind_second_model(
    cut: ExposedCut, first: LayerValues, other: ExposedCut, run: Run
) -> LayerValues:
    """Bind the second model to the pieces of the first.

    Images get the same preprocessing, unless one graph normalises them itself and the other does
    not. Then the second keeps its own range of pixels.
    """
    feeds, shapes = first.network.feeds, None
    recipe = Recipe(shape=run.recipe.shape, precision=run.recipe.precision)
    names = _rename_inputs(list(feeds), other)
    if transform := first.plan.splitter.transform:
        if (theirs := other.image_shape) and theirs.channels != transform.channels:
            raise CheckpointError(
                f"The models cannot be compared on inputs. One takes {transform.channels} "
                f"channels, and the other takes {theirs.channels}."
            )
        preprocess = transform.as_preprocess()
        if _have_same_input_arithmetic(cut, other):
            recipe = replace(recipe, preprocess=preprocess)
        else:
            flags = replace(run.recipe.preprocess or Preprocess(), size=preprocess.size)
            recipe = replace(recipe, preset=run.recipe.preset, preprocess=flags)
    else:
        shapes = tuple(zip(names, (feed.shape for feed in feeds.values()), strict=True))
    try:
        second = LayerValues(bind_network(other, recipe, shapes), run.session)
    except ShapeError as error:
        raise ShapeError(f"The second model cannot take the inputs of the first. {error}") from None
    if first.rows != second.rows:
        raise ShapeError(
            f"The first model takes batches of {format_count(first.rows, 'input')}, but the "
            f"second takes batches of {second.rows}. Pass {option('--shape')} with a batch size "
            "that both models accept."
        )
    return second
