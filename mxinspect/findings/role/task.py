"""Inferring a model's task from the meanings of its outputs. Every command uses this finding."""

from dataclasses import dataclass
from enum import StrEnum

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.findings.role.detector_outputs import describe_detector_outputs
from mxinspect.findings.role.endings import Ending
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.final_layers import walk_back
from mxinspect.findings.role.meanings import Meaning, Output, TaskOrigin, describe_output
from mxinspect.findings.role.outputs import find_inner_heads, find_result_layers
from mxinspect.findings.role.zoo_attributes import CUT_ATTRIBUTE


class Task(StrEnum):
    CLASSIFIER = "classifier"
    EMBEDDING = "embedding"
    REGRESSION = "regression"
    DETECTOR = "detector"
    SEGMENTATION = "segmentation"
    """A class for each pixel."""
    IMAGE = "image-to-image"
    MAPS = "maps"
    """Maps that are coarser than the image, such as the heat maps of a pose."""
    SEQUENCE = "sequence"
    """A result for each step, as in OCR and language models."""
    SEVERAL = "multi-task"
    UNKNOWN = "unknown"

    @property
    def needs_whole_image(self) -> bool:
        """Whether the result covers the image, so that a centre crop would lose part of it."""
        return self in (Task.DETECTOR, Task.SEGMENTATION, Task.IMAGE, Task.MAPS)


_TASKS = {
    Meaning.CLASSES: Task.CLASSIFIER,
    Meaning.UNCLEAR: Task.CLASSIFIER,
    Meaning.GENDER_AGE: Task.CLASSIFIER,
    Meaning.VALUES: Task.REGRESSION,
    Meaning.EMBEDDING: Task.EMBEDDING,
    Meaning.SEGMENTATION: Task.SEGMENTATION,
    Meaning.IMAGE: Task.IMAGE,
    Meaning.HEAT_MAPS: Task.MAPS,
    Meaning.MAPS: Task.MAPS,
    Meaning.TEXT: Task.SEQUENCE,
    Meaning.STEPS: Task.SEQUENCE,
    Meaning.STEP_VALUES: Task.SEQUENCE,
    Meaning.UNKNOWN: Task.UNKNOWN,
}


@dataclass(frozen=True)
class TaskFinding:
    """A model's task, with the evidence for it."""

    task: Task
    outputs: list[Output]
    """The layers that hold the model's answer. Labels, losses and auxiliary heads are left out."""

    @property
    def origin(self) -> TaskOrigin:
        return self._least_certain.origin

    @property
    def reason(self) -> str:
        if self.task is Task.SEVERAL:
            return f"it gives {' and '.join(dict.fromkeys(x.meaning for x in self.outputs))}"
        return self._least_certain.reason

    @property
    def _least_certain(self) -> Output:
        return max(self.outputs, key=lambda output: list(TaskOrigin).index(output.origin))

    def __str__(self) -> str:
        is_guess = self.origin.is_guess and self.task is not Task.UNKNOWN
        return f"{self.task}{', a guess' if is_guess else ''}: {self.reason}"


def infer_task(view: View) -> TaskFinding:
    """Return the model's task, the meaning of each output, and where these findings come from."""
    checkpoint, heads = view.checkpoint, find_result_layers(view)
    family, is_cut = find_family(checkpoint), any(CUT_ATTRIBUTE in x.node.attrs for x in heads)
    endings = [Ending(checkpoint, head) for head in heads]
    if not is_cut and (found := describe_detector_outputs(view, endings, family)):
        return TaskFinding(Task.DETECTOR, found)

    outputs, inner = [describe_output(x, family) for x in endings], find_inner_heads(heads)
    # A graph that returns its embedding has the classifier only for training.
    if embeddings := [
        x for x in outputs if x.ending.entry in inner and x.meaning is Meaning.EMBEDDING
    ]:
        outputs = embeddings
    else:
        outputs = _drop_auxiliary_maps([x for x in outputs if x.ending.entry not in inner])
    tasks = {_TASKS[output.meaning] for output in outputs}
    return TaskFinding(tasks.pop() if len(tasks) == 1 else Task.SEVERAL, outputs)


def _drop_auxiliary_maps(outputs: list[Output]) -> list[Output]:
    """Of several masks or heat maps of one width, keep the deepest. The others are for training."""
    are_maps = all(x.meaning in (Meaning.SEGMENTATION, Meaning.HEAT_MAPS) for x in outputs)
    if not are_maps or len({output.ending.width for output in outputs}) > 1:
        return outputs
    depths = [len(walk_back(output.ending.entry.node, lambda _: False)) for output in outputs]
    return [output for output, depth in zip(outputs, depths, strict=True) if depth == max(depths)]


def takes_aligned_faces(checkpoint: Checkpoint) -> bool:
    """Return whether this is an insightface model other than a detector."""
    # Some normalise their input differently, but still have the `pre_fc1` layer.
    has_head = any(node.name == "pre_fc1" for node in checkpoint.graph.nodes)
    is_family = has_head or find_family(checkpoint) is Family.INSIGHTFACE
    return is_family and infer_task(View(checkpoint)).task is not Task.DETECTOR
