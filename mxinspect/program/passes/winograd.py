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
A large map is computed in strips, so that the tensors between these steps stay in the cache.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.program.passes.batch_norm import as_affine
from mxinspect.program.passes.prelu import channel_slopes, emit_prelu
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

_TILE, _PATCH = 4, 6
_POINTS = _PATCH**2

# Below these, transforming the data or reading four times the weights costs all that is saved.
_FEWEST_CHANNELS, _FEWEST_TILES = 64, 9
# Every strip reads all the kernels, so wide convolutions get long strips.
_STRIP_TILES_PER_CHANNEL = 0.4


def _transforms(points: list[float]) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for these points and infinity, made two-dimensional."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(_PATCH)).T, evaluation(3), evaluation(_TILE).T
    inward, kernel, outward = (np.kron(m, m).astype(np.float32) for m in matrices)
    return inward, kernel, outward


# Points this close to 1 lose less precision than the customary 0, ±1 and ±2.
_INPUT, _KERNEL, _OUTPUT = _transforms([0, 2 / 3, -2 / 3, 1.5, -1.5])


@dataclass(frozen=True)
class _Pixels:
    """A value laid out as (pixels, rows, channels), in strips along the first axis."""

    strips: list[str]
    lengths: list[int]
    """These include the overhang of the last tiles."""
    order: Array
    """For each pixel of the image, height by width, its position in the joined strips."""


def use_winograd(program: Program) -> Program:
    rewrite = _WinogradRewrite(program)
    for step in program.steps:
        rewrite.add(step)
    return rewrite.finish()


class _WinogradRewrite(Rewrite):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._tiled: dict[str, _Pixels] = {}
        self._converted: dict[str, _Pixels] = {}
        self._joined: dict[str, str] = {}

    def add(self, step: Step) -> None:
        result = self._convolve(step) if self._suits(step) else self._follow(step)
        if result is None:
            self.steps.append(step)
            return
        self._tiled[step.output] = result
        # The image is defined as well; pruning removes it unless some step reads it.
        image = self.emit("Gather", f"{step.output}/image", self._join(result), result.order)
        self.emit("Transpose", step.output, image, perm=[2, 3, 0, 1])

    def _suits(self, step: Step) -> bool:
        if step.op != "Conv" or not (parameters := self.parameters(step)):
            return False
        shape, attrs, weight = self.image_shape(step.inputs[0]), step.attrs, parameters[0]
        return (
            shape is not None
            and weight.shape[2:] == (3, 3)
            and {attrs.get("group", 1), *attrs["strides"], *attrs["dilations"], *attrs["pads"]}
            == {1}
            and min(weight.shape[:2]) >= _FEWEST_CHANNELS
            and math.prod(math.ceil(size / _TILE) for size in shape[1:]) >= _FEWEST_TILES
        )

    def _convolve(self, step: Step) -> _Pixels:
        weight, *bias = (self.constants[name] for name in step.inputs[1:])
        filters, channels = weight.shape[:2]
        kernels = _KERNEL @ weight.transpose(2, 3, 1, 0).reshape(9, -1)
        self.constants[f"{step.output}/kernels"] = kernels.reshape(_POINTS, channels, filters)

        source = self._as_pixels(step.inputs[0])
        height, width = source.order.shape
        down, across = math.ceil(height / _TILE), math.ceil(width / _TILE)
        padded = np.full((down * _TILE + 2, across * _TILE + 2), sum(source.lengths))
        padded[1 : height + 1, 1 : width + 1] = source.order
        windows = np.lib.stride_tricks.sliding_window_view(padded, (_PATCH, _PATCH))
        patches = windows[::_TILE, ::_TILE].reshape(-1, _POINTS)
        count = max(1, round(len(patches) / (_STRIP_TILES_PER_CHANNEL * max(channels, filters))))

        strips, lengths, positions = [], list[int](), []
        for index, part in enumerate(np.array_split(patches, count)):
            name, length = f"{step.output}/strip{index}", _TILE**2 * len(part)
            x = self.emit("Gather", f"{name}/patches", self._join(source), part.T.ravel())
            x = self._transform(f"{name}/inward", _INPUT, x, [_POINTS, -1, channels])
            x = self._multiply(f"{name}/products", x, f"{step.output}/kernels", alone=count == 1)
            x = self._transform(f"{name}/outward", _OUTPUT, x, [length, -1, filters])
            strips.append(self.emit("Add", f"{name}/biased", x, bias[0]) if bias else x)
            positions.append(sum(lengths) + np.arange(length).reshape(_TILE**2, -1).T)
            lengths.append(length)
        order = np.concatenate(positions).reshape(down, across, _TILE, _TILE).swapaxes(1, 2)
        return _Pixels(strips, lengths, order.reshape(down * _TILE, -1)[:height, :width])

    def _transform(self, name: str, matrix: Array, value: str, shape: list[int]) -> str:
        flat = self.emit("Reshape", f"{name}/flat", value, [_POINTS, -1])
        return self.emit(
            "Reshape", f"{name}/shaped", self.emit("MatMul", name, matrix, flat), shape
        )

    def _multiply(self, name: str, value: str, kernels: str, alone: bool) -> str:
        """ONNX Runtime packs only plain matrices ahead of time, and each for one reader."""
        if not alone:
            return self.emit("MatMul", name, value, kernels)
        points = tuple(f"{name}/point{index}" for index in range(_POINTS))
        self.steps.append(Step("Split", (value,), points, {"num_outputs": _POINTS}))
        pairs = zip(points, self.constants[kernels], strict=True)
        products = [self.emit("MatMul", f"{point}/times", point, matrix) for point, matrix in pairs]
        return self.emit("Concat", name, *products, axis=0)

    def _follow(self, step: Step) -> _Pixels | None:
        """An element-wise step or a plain pooling keeps tiled pixels tiled."""
        source = next((self._tiled[name] for name in step.inputs if name in self._tiled), None)
        if source is None:
            return None
        if step.op == "MaxPool":
            return self._halve(step, source)
        names = [f"{step.output}/strip{index}" for index in range(len(source.strips))]
        kinds = {self.program.types.get(name) for name in step.inputs}
        if step.op == "Add" and len(kinds) == 1 and self.image_shape(step.inputs[0]):
            sides = (
                self._aligned(value, source, f"{step.output}/side{i}")
                for i, value in enumerate(step.inputs)
            )
            for name, *pair in zip(names, *sides, strict=True):
                self.emit("Add", name, *pair)
            return replace(source, strips=names)

        affine, slopes = as_affine(step, self), channel_slopes(step, self)
        for name, x in zip(names, source.strips, strict=True):
            if affine:
                self.emit("Add", name, self.emit("Mul", f"{name}/scaled", x, affine[0]), affine[1])
            elif slopes is not None:
                emit_prelu(self, name, x, slopes)
            elif step.op in ("Relu", "LeakyRelu", "Clip"):
                self.emit(step.op, name, x, *step.inputs[1:], **step.attrs)
            else:
                return None
        return replace(source, strips=names)

    def _halve(self, step: Step, source: _Pixels) -> _Pixels | None:
        attrs, (height, width) = step.attrs, source.order.shape
        if {*attrs["kernel_shape"], *attrs["strides"]} != {2} or any(attrs.get("pads", ())):
            return None
        cells = source.order[: height // 2 * 2, : width // 2 * 2].reshape(height // 2, 2, -1, 2)
        corners = cells.transpose(1, 3, 0, 2).reshape(4, -1)
        strips, lengths = [], []
        for index, part in enumerate(np.array_split(corners, len(source.strips), axis=1)):
            name = f"{step.output}/strip{index}"
            four = [
                self.emit("Gather", f"{name}/{i}", self._join(source), part[i]) for i in range(4)
            ]
            strips.append(self.emit("Max", name, *four))
            lengths.append(part.shape[1])
        return _Pixels(strips, lengths, np.arange(sum(lengths)).reshape(height // 2, -1))

    def _aligned(self, value: str, model: _Pixels, name: str) -> list[str]:
        """The strips of `value`, cut and ordered as those of `model` are."""
        other = self._as_pixels(value)
        if other.lengths == model.lengths and np.array_equal(other.order, model.order):
            return other.strips
        positions = np.zeros(sum(model.lengths), np.int64)
        positions[model.order] = other.order
        parts = np.split(positions, np.cumsum(model.lengths)[:-1])
        return [
            self.emit("Gather", f"{name}/{i}", self._join(other), p) for i, p in enumerate(parts)
        ]

    def _join(self, pixels: _Pixels) -> str:
        """All the strips, and then one pixel of zeros that stands for all the padding."""
        *rest, last = pixels.strips
        if last not in self._joined:
            padded = self.emit("Pad", f"{last}/padded", last, [0, 0, 0, 1, 0, 0])
            joined = rest and self.emit("Concat", f"{last}/joined", *rest, padded, axis=0)
            self._joined[last] = joined or padded
        return self._joined[last]

    def _as_pixels(self, value: str) -> _Pixels:
        if value not in self._tiled and value not in self._converted:
            channels, height, width = self.image_shape(value) or ()
            moved = self.emit("Transpose", f"{value}/moved", value, perm=[2, 3, 0, 1])
            name = self.emit("Reshape", f"{value}/pixels", moved, [height * width, -1, channels])
            order = np.arange(height * width).reshape(height, width)
            self._converted[value] = _Pixels([name], [order.size], order)
        return self._tiled.get(value) or self._converted[value]
