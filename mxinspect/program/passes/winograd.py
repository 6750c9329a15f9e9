"""Winograd's F(4×4, 3×3) convolution, which needs a quarter of the multiplications.

Each 6×6 patch of the input and each kernel is transformed, so that a 4×4 tile of the output takes
36 products per pair of channels rather than 144. In ONNX operators, with activations laid out as
(pixels, rows, channels):

    Gather   the 36 pixels of every patch     (36, tiles, rows, C)
    MatMul   the input transform              (36, 36) by (36, the rest)
    MatMul   the transformed kernels          (36, tiles × rows, C) by (36, C, K)
    MatMul   the output transform             (16, 36) by (36, the rest)

The pixels come out tile by tile, and stay so: the next Gather can read them in any order, and
element-wise steps in between do not care. Only a step that needs an image puts one together.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.program.passes.batch_norm import as_affine
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

_TILE, _PATCH = 4, 6
MIN_CHANNELS = 64
MIN_TILES = 9


def _transforms(points: list[float]) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for these points and infinity, made two-dimensional."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(_PATCH)).T, evaluation(3), evaluation(_TILE).T
    inward, kernel, outward = (np.kron(m, m).astype(np.float32) for m in matrices)
    return inward, kernel, outward


# These points lose several times less precision than the customary 0, ±1 and ±2.
_INPUT, _KERNEL, _OUTPUT = _transforms([0, 2 / 3, -2 / 3, 1.5, -1.5])


@dataclass(frozen=True)
class _Pixels:
    """A value laid out as (pixels, rows, channels)."""

    name: str
    order: Array
    """For each pixel of the image, height by width, its position along the first axis."""
    count: int
    """The length of that axis, which includes the overhang of the last tiles."""


def use_winograd(program: Program) -> Program:
    rewrite = _WinogradRewrite(program)
    for step in program.steps:
        rewrite.add(step)
    return rewrite.finish()


class _WinogradRewrite(Rewrite):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._pixels: dict[str, _Pixels] = {}
        self._tiled: set[str] = set()

    def add(self, step: Step) -> None:
        result = self._convolve(step) if self._suits(step) else self._follow(step)
        if result is None:
            self.steps.append(step)
            return
        self._pixels[step.output] = result
        self._tiled.add(step.output)
        # The image is defined as well; pruning removes it unless some step reads it.
        rows = self.emit("Gather", f"{result.name}/ordered", result.name, result.order)
        self.emit("Transpose", step.output, rows, perm=[2, 3, 0, 1])

    def _suits(self, step: Step) -> bool:
        if step.op != "Conv" or not (parameters := self.parameters(step)):
            return False
        kind, attrs = self.program.types.get(step.inputs[0]), step.attrs
        if not kind or None in kind.shape[1:] or parameters[0].shape[2:] != (3, 3):
            return False
        plain = all(set(attrs.get(key, [1])) == {1} for key in ("strides", "dilations"))
        height, width = self._size(step.inputs[0])
        return (
            plain
            and attrs.get("group", 1) == 1
            and tuple(attrs.get("pads", ())) == (1, 1, 1, 1)
            and min(parameters[0].shape[:2]) >= MIN_CHANNELS
            and math.ceil(height / _TILE) * math.ceil(width / _TILE) >= MIN_TILES
        )

    def _convolve(self, step: Step) -> _Pixels:
        weight, *bias = (self.constants[name] for name in step.inputs[1:])
        filters, channels = weight.shape[:2]
        source, name = self._as_pixels(step.inputs[0]), f"{step.output}/winograd"
        height, width = source.order.shape
        down, across = math.ceil(height / _TILE), math.ceil(width / _TILE)

        # One more pixel, of zeros, stands for all the padding.
        zero = np.full((down * _TILE + 2, across * _TILE + 2), source.count)
        zero[1 : height + 1, 1 : width + 1] = source.order
        patches = np.lib.stride_tricks.sliding_window_view(zero, (_PATCH, _PATCH))[::_TILE, ::_TILE]
        kernels = _KERNEL @ weight.transpose(2, 3, 1, 0).reshape(9, -1)

        x = self.emit("Pad", f"{name}/padded", source.name, [0, 0, 0, 1, 0, 0])
        x = self.emit("Gather", f"{name}/patches", x, patches.transpose(2, 3, 0, 1).ravel())
        x = self.emit("Reshape", f"{name}/flat", x, [_PATCH**2, -1])
        x = self.emit("MatMul", f"{name}/transformed", _INPUT, x)
        x = self.emit("Reshape", f"{name}/stacked", x, [_PATCH**2, -1, channels])
        x = self.emit("MatMul", f"{name}/products", x, kernels.reshape(-1, channels, filters))
        x = self.emit("Reshape", f"{name}/unstacked", x, [_PATCH**2, -1])
        x = self.emit("MatMul", f"{name}/tiles", _OUTPUT, x)
        count = _TILE**2 * down * across
        x = self.emit("Reshape", f"{name}/pixels", x, [count, -1, filters])
        if bias:
            x = self.emit("Add", f"{name}/biased", x, bias[0])
        order = np.arange(count).reshape(_TILE, _TILE, down, across).transpose(2, 0, 3, 1)
        return _Pixels(x, order.reshape(down * _TILE, -1)[:height, :width], count)

    def _follow(self, step: Step) -> _Pixels | None:
        """An element-wise step on tiled pixels keeps them so."""
        tiled = [name for name in step.inputs if name in self._tiled]
        if not tiled:
            return None
        source, name = self._pixels[tiled[0]], f"{step.output}/winograd"
        parameters = self.parameters(step)
        if affine := as_affine(step, self):
            self.emit(
                "Add", name, self.emit("Mul", f"{name}/scaled", source.name, affine[0]), affine[1]
            )
        elif step.op in ("Relu", "LeakyRelu", "Clip"):
            self.emit(step.op, name, source.name, *step.inputs[1:], **step.attrs)
        elif (
            step.op == "PRelu"
            and parameters
            and parameters[0].shape[-3:] == (parameters[0].size, 1, 1)
        ):
            self.emit("PRelu", name, source.name, parameters[0].ravel())
        elif step.op == "Add" and self._have_one_shape(step.inputs):
            self.emit("Add", name, *(self._ordered_like(source, n, name) for n in step.inputs))
        else:
            return None
        return replace(source, name=name)

    def _have_one_shape(self, values: tuple[str, ...]) -> bool:
        kinds = {self.program.types.get(value) for value in values}
        return len(kinds) == 1 and None not in kinds

    def _ordered_like(self, model: _Pixels, value: str, name: str) -> str:
        other = self._as_pixels(value)
        if other.count == model.count and np.array_equal(other.order, model.order):
            return other.name
        positions = np.zeros(model.count, np.int64)
        positions[model.order] = other.order
        return self.emit("Gather", f"{name}/reordered", other.name, positions)

    def _as_pixels(self, value: str) -> _Pixels:
        if value not in self._pixels:
            height, width = self._size(value)
            channels = self.program.types[value].shape[1] or 0
            moved = self.emit("Transpose", f"{value}/moved", value, perm=[2, 3, 0, 1])
            name = self.emit("Reshape", f"{value}/pixels", moved, [height * width, -1, channels])
            order = np.arange(height * width).reshape(height, width)
            self._pixels[value] = _Pixels(name, order, order.size)
        return self._pixels[value]

    def _size(self, value: str) -> tuple[int, int]:
        height, width = self.program.types[value].shape[2:]
        return height or 0, width or 0
