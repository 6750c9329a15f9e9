"""The Program and the fixed set of ONNX operators that it may use."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mxinspect.types import Array

OPSET = 18

COMPARISONS = frozenset("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual".split())
ELEMENTWISE = COMPARISONS | frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Clip Cos Cosh Div Elu Erf Exp Floor
    Identity LeakyRelu Log Max Min Mod Mul Neg Not Or PRelu Pow Relu Round Sigmoid Sign Sin Sinh
    Softplus Sqrt Sub Tan Tanh Where Xor""".split()
)
# Lowering emits only these, and every engine that runs Programs implements them all.
OPERATORS = ELEMENTWISE | frozenset(
    """ArgMax ArgMin AveragePool BatchNormalization Concat Conv ConvTranspose CumSum Expand GRU
    Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool GridSample LRN LSTM
    LayerNormalization LogSoftmax MatMul MaxPool MaxRoiPool NonMaxSuppression Pad RNN Range
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Reshape Resize RoiAlign ScatterND Shape
    Slice Softmax Tile TopK Transpose Unique""".split()
)


@dataclass(frozen=True, eq=False)
class Step:
    """One ONNX operator. An input of "" is an omitted one; Cast's `to` is a NumPy dtype."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    layer: str = ""
    """The MXNet node that this step helps to compute."""

    @property
    def output(self) -> str:
        return self.outputs[0]


@dataclass(frozen=True)
class TensorType:
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """None marks an axis whose size depends on the batch size or the image size."""


@dataclass(frozen=True, eq=False)
class Program:
    """A network as a flat list of ONNX operators. Steps refer to values by name."""

    inputs: tuple[str, ...]
    outputs: Mapping[str, str]
    """Maps the name of each result to the name of the value that holds it."""
    steps: tuple[Step, ...]
    constants: Mapping[str, Array]
    weights: frozenset[str]
    """The constants that came from the checkpoint, which keep their MXNet names."""
    types: Mapping[str, TensorType]
    """The types of inputs, outputs and every value that is an MXNet layer."""

    @cached_property
    def producers(self) -> dict[str, Step]:
        """The step that computes each value."""
        return {value: step for step in self.steps for value in step.outputs}

    @cached_property
    def readers(self) -> Mapping[str, list[Step]]:
        """The steps that take each value as an input."""
        readers = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                readers[value].append(step)
        return readers

    def only_reader(self, value: str) -> Step | None:
        """Return the step that reads `value`, or None if there are others or it is an output."""
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value not in self.outputs.values() else None

    def has_constant_parameters(self, step: Step) -> bool:
        """Return whether all of a step's inputs after the first are constants."""
        return self.constants.keys() >= set(step.inputs[1:])

    def get_image_shape(self, value: str) -> tuple[int, ...] | None:
        """Return channels, height and width, if the value is a batch of images of a known size."""
        kind = self.types.get(value)
        sizes = tuple(filter(None, kind.shape[1:])) if kind and len(kind.shape) == 4 else ()
        return sizes if len(sizes) == 3 else None

    def pruned(self) -> "Program":
        """Return a copy without the steps and constants that no output depends on."""
        needed = set(self.outputs.values())
        kept = []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return replace(self, steps=tuple(reversed(kept)), constants=constants)
