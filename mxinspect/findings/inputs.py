"""A model's inputs, and where the shape of each comes from."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from mxinspect.errors import UsageError, did_you_mean
from mxinspect.findings.family import Family, find_family
from mxinspect.graph.inference import declared_shape
from mxinspect.graph.roles import Role
from mxinspect.model import Model
from mxinspect.ops.shapes import is_known
from mxinspect.types import Shape, ShapeOption


class Origin(StrEnum):
    GIVEN = "given"
    SIDECAR = "sidecar"
    DECLARED = "__shape__"
    SOLVED = "solved"
    GUESSED = "guessed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Input:
    name: str
    role: Role
    shape: Shape | None
    """With the batch axis, at a batch size that the graph accepts."""
    origin: Origin
    batch_axis: int = 0
    layout: Literal["NCHW", "NHWC"] | None = None
    """None unless the input takes images."""


def find_inputs(model: Model, shape: ShapeOption = None) -> list[Input]:
    """The data inputs and then the labels of the whole checkpoint, however the model is cut."""
    checkpoint = model._checkpoint
    variables = {node.name: node for node in checkpoint.graph.variables}
    names = [name for name, role in checkpoint.roles.items() if role is Role.DATA]
    names += [name for name, role in checkpoint.roles.items() if role is Role.LABEL]
    given = (
        shape if isinstance(shape, Mapping) else dict.fromkeys(names[:1] if shape else (), shape)
    )
    for name in sorted(given.keys() - set(names)):
        raise UsageError(f"The model has no input {name}.{did_you_mean(name, names)}")

    def describe(name: str) -> Input:
        role = checkpoint.roles[name]
        customary = role is Role.DATA and find_family(model) is Family.INSIGHTFACE
        candidates = {
            Origin.GIVEN: tuple(given.get(name) or ()) or None,
            Origin.SIDECAR: checkpoint.sidecar_shapes.get(name),
            Origin.DECLARED: declared_shape(variables[name], checkpoint.graph),
            Origin.GUESSED: (1, 3, 112, 112) if customary else None,
        }
        for origin, found in candidates.items():
            if is_known(found):
                return Input(name, role, found, origin, layout="NCHW" if len(found) == 4 else None)
        return Input(name, role, None, Origin.UNKNOWN)

    return [describe(name) for name in names]
