"""Choosing the Reader for a model, from the finding of its task and the shapes of its outputs."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from mxinspect.errors import InputError, LayerError, UsageError
from mxinspect.findings.role.classes import read_alphabet, read_class_names
from mxinspect.findings.role.detectors import count_detector_classes
from mxinspect.findings.role.endings import Squashing
from mxinspect.findings.role.meanings import Meaning, Output, TaskOrigin
from mxinspect.findings.role.task import TaskFinding
from mxinspect.notices import log
from mxinspect.planning.plan import Plan
from mxinspect.predictions.readers import (
    ClassReader,
    GenderAgeReader,
    HeadsReader,
    Names,
    Reader,
    StepReader,
    TextReader,
    ValueReader,
    arrange_steps,
)
from mxinspect.predictions.selection import ANSWERS, Selection
from mxinspect.predictions.spatial_readers import (
    BoxReader,
    KeypointReader,
    MaskReader,
    arrange_maps,
    has_independent_classes,
)
from mxinspect.spelling import option
from mxinspect.types import Shape

MOST_VALUES = 1024
_MAPS = (Meaning.SEGMENTATION, Meaning.HEAT_MAPS)
_SEQUENCES = (Meaning.TEXT, Meaning.STEPS)
_SCORES = (Meaning.CLASSES, Meaning.ANCHOR_SCORES)


@dataclass(frozen=True)
class _Head:
    """An output in one run: its name there, the shape of its row, and how it is to be read."""

    name: str
    shape: Shape
    output: Output
    meaning: Meaning


def list_answer_outputs(finding: TaskFinding) -> list[Output]:
    """Return the outputs that `predict` computes. The masks of a Mask R-CNN are left out."""
    return [output for output in finding.outputs if output.meaning is not Meaning.BOX_MASKS]


def choose_reader(finding: TaskFinding, plan: Plan, selection: Selection) -> Reader:
    """Return the Reader for the outputs of a plan, and tell the user of any guess."""
    rows, outputs = plan.row_shapes, list_answer_outputs(finding)
    is_table = outputs[0].meaning is Meaning.BOX_TABLE
    if not selection.answer and (is_table or _are_box_columns([*rows.values()])):
        return _make_box_reader(outputs[0], plan, selection)
    heads = [
        _Head(name, shape, output, _choose_meaning(output, shape, selection))
        for (name, shape), output in zip(rows.items(), outputs, strict=True)
    ]
    _refuse_many_values(heads, finding, selection)
    _log_guess(heads, finding, selection)
    names = _read_names(heads, plan, selection)
    if len(heads) == 1:
        return _make_reader(heads[0], names[0], plan, selection)
    readers = {}
    for head, own in zip(heads, names, strict=True):
        reader = _make_reader(head, own, plan, selection)
        readers[head.name] = replace(reader, top=1) if isinstance(reader, ClassReader) else reader
    is_small = sum(map(math.prod, rows.values())) <= MOST_VALUES
    return HeadsReader(readers, ValueReader(list(rows)) if is_small else None)


def _are_box_columns(rows: list[Shape]) -> bool:
    """Return whether these row shapes are a detector's classes, scores and corners."""
    count = rows[-1][:1]
    return len(rows) == 3 and rows[2] == (*count, 4) and {*rows[:2]} <= {count, (*count, 1)}


def _make_box_reader(first: Output, plan: Plan, selection: Selection) -> BoxReader:
    if plan.splitter.detector:
        raise UsageError(
            f"{option('--faces')} applies only to a model that takes aligned faces, but this "
            "model is a detector."
        )
    is_table, network = first.meaning is Meaning.BOX_TABLE, plan.network
    count = count_detector_classes(network.graph.heads[0 if is_table else 1], network.shapes)
    names = read_class_names(first.ending.checkpoint, selection.classes, count)
    return BoxReader(list(network.names), names, selection, plan.splitter.transform, is_table)


def _choose_meaning(output: Output, shape: Shape, selection: Selection) -> Meaning:
    """Return how to read an output. Its shape in this run may rule out what the graph suggests."""
    meaning = ANSWERS[selection.answer] if selection.answer else output.meaning
    if meaning is Meaning.UNCLEAR and selection.asks_for_classes:
        meaning = Meaning.CLASSES
    ending, axes = output.ending, sum(size > 1 for size in shape)
    is_flat_map = meaning in _MAPS and ending.is_spatial and math.prod(shape) > ending.width
    if is_flat_map or (meaning in _MAPS and axes > 1) or meaning is Meaning.GENDER_AGE:
        return meaning
    if selection.answer and meaning in (*_MAPS, *_SEQUENCES) and axes < 2:
        raise UsageError(f"An output of shape {shape} cannot be read as {selection.answer}.")
    has_scores = meaning in (*_SCORES, *_SEQUENCES, Meaning.SEGMENTATION)
    if not (has_scores and axes) or ending.squashing is Squashing.ARGMAX:
        return Meaning.VALUES
    if axes == 1:
        return Meaning.CLASSES
    if meaning is Meaning.ANCHOR_SCORES:
        return Meaning.VALUES
    if meaning is Meaning.CLASSES:  # a larger image gives a convolving classifier several results
        return Meaning.STEPS if axes == 2 else Meaning.SEGMENTATION
    return meaning


def _refuse_many_values(heads: list[_Head], finding: TaskFinding, selection: Selection) -> None:
    plain = [head for head in heads if head.meaning is Meaning.VALUES]
    size = sum(math.prod(head.shape) for head in plain)
    if size > MOST_VALUES and not selection.answer:
        raise LayerError(
            f"The model returns {size:,} numbers for each input, and predict cannot interpret "
            f"them. (Task: {finding}.) Store them with `mxinspect extract`, or say how to "
            f"interpret them with {option('--answer')}."
        )


def _log_guess(heads: list[_Head], finding: TaskFinding, selection: Selection) -> None:
    if any(head.output.meaning is Meaning.UNCLEAR for head in heads) and not selection.answer:
        if selection.asks_for_classes:
            how = (
                "They are treated as class scores, because the options ask for classes. To see "
                f"the raw values, pass {option('--answer', 'values')}."
            )
        else:
            how = (
                "The raw values are shown. To apply softmax and rank the classes, pass "
                f"{option('--answer', 'classes')}."
            )
        log.warning("It is unknown whether the model's outputs are class scores. %s", how)
    elif finding.origin.is_guess and not selection.answer:
        report = log.warning if finding.origin is TaskOrigin.LAYERS else log.info
        report("Task: %s. Override it with %s.", finding, option("--answer"))
    ending = heads[0].output.ending
    if ending.is_linear and heads[0].meaning in (Meaning.CLASSES, *_SEQUENCES):
        function = ending.cut_off_squashing or Squashing.SOFTMAX
        log.info("Applying %s, because the model's output does not include it.", function)


def _read_names(heads: list[_Head], plan: Plan, selection: Selection) -> list[Names]:
    """Return the class names of each head.

    A file lists the classes of all heads in order, or those of the heads with that many classes.
    """
    checkpoint, file = heads[0].output.ending.checkpoint, selection.classes
    counts = [_count_classes(head, plan) for head in heads]
    if not any(counts):
        if file:
            raise InputError(
                f"{option('--classes')} does not apply, because this model's answer has no "
                f"classes. If its outputs are class scores, pass {option('--answer', 'classes')}."
            )
        return [None] * len(heads)
    if len(heads) == 1 and heads[0].meaning is Meaning.TEXT:
        return [read_alphabet(checkpoint, file, counts[0])]
    listed = len(read_class_names(checkpoint, file) or ())
    count = listed if listed in counts and listed else sum(counts)
    if heads[0].meaning is Meaning.SEGMENTATION and counts == [1] and listed == 2:
        count = counts[0] = 2  # the background, and what the map marks
    if (names := read_class_names(checkpoint, file, count)) is None:
        return [None] * len(heads)
    if count != sum(counts):
        return [names if own == count else None for own in counts]
    return [names[end - own : end] for end, own in zip(accumulate(counts), counts, strict=True)]


def _count_classes(head: _Head, plan: Plan) -> int:
    """Return the number of an output's classes or keypoints, or 0 if it has none."""
    ending = head.output.ending
    if head.meaning is Meaning.CLASSES:
        return math.prod(head.shape)
    if head.meaning in _SEQUENCES:
        return int(arrange_steps(np.empty(head.shape, bool), ending).shape[1])
    if head.meaning not in _MAPS:
        return 0
    if ending.squashing is Squashing.ARGMAX:
        return ending.width
    shape = _find_flattened_shape(head, plan) or head.shape
    return len(arrange_maps(np.empty(shape, bool), ending))


def _make_reader(head: _Head, names: Names, plan: Plan, selection: Selection) -> Reader:
    ending = head.output.ending
    if head.meaning is Meaning.CLASSES:
        return ClassReader(head.name, ending, names, selection)
    if head.meaning is Meaning.GENDER_AGE:
        return GenderAgeReader(head.name)
    if head.meaning in _SEQUENCES:
        return (TextReader if head.meaning is Meaning.TEXT else StepReader)(
            head.name, ending, names
        )
    if head.meaning not in _MAPS:
        return ValueReader([head.name])
    flattened, transform = _find_flattened_shape(head, plan), plan.splitter.transform
    if head.meaning is Meaning.HEAT_MAPS:
        return KeypointReader(head.name, ending, names, selection, transform, flattened)
    if names and len(names) == 1:
        names = ["background", *names]
    elif names and has_independent_classes(ending):
        names = [*names, "background"]
    return MaskReader(head.name, ending, names, selection, transform, flattened)


def _find_flattened_shape(head: _Head, plan: Plan) -> Shape | None:
    """Return the shape that an output's maps had before a reshape, or None if they still do."""
    entry, shapes = plan.network.outputs[head.name], plan.network.shapes
    if len(head.shape) >= 3 or head.output.ending.squashing is Squashing.ARGMAX:
        return None
    while entry.node.inputs and len(shapes.get(entry, ())) != 4:
        entry = entry.node.inputs[0]
    found = shapes.get(entry, ())[1:]
    return found if math.prod(found) == math.prod(head.shape) else None
