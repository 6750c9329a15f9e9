"""Winograd's convolution, which needs about a quarter of a 3×3 kernel's multiplications.

The input and the kernel are transformed, so that a 4×4 tile of the output takes 36 products per
pair of channels rather than 144. In ONNX operators, with activations as (rows, pixels, channels):

    Gather      the 6×6 pixels around each tile
    MatMul ×2   the input transform, down and then across
    MatMul      the transformed kernels, one matrix for each of the 36 points
    MatMul ×2   the output transform

A large map is computed in strips, so that the tensors between these steps stay in the cache, and
its pixels come out tile by tile. A small one needs no Gather, since its transforms can span it.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mxinspect.program.passes.batch_norm import as_affine
from mxinspect.program.passes.pixels import PixelRewrite, Pixels
from mxinspect.program.passes.toom_cook import Tiling
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

# Below these, transforming the data or reading four times the weights costs all that is saved.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 49
_LONGEST_SPANNED = 16
# Every strip reads all the kernels, so wide convolutions get long strips.
_STRIP_TILES_PER_CHANNEL = 0.8


def use_winograd(program: Program) -> Program:
    rewrite = _WinogradRewrite(program)
    for step in program.steps:
        if pixels := rewrite.convolve(step) if rewrite.suits(step) else rewrite.follow(step):
            rewrite.define(step.output, pixels)
        else:
            rewrite.steps.append(step)
    return rewrite.finish()


class _WinogradRewrite(PixelRewrite):
    def suits(self, step: Step) -> bool:
        if step.op != "Conv" or not (parameters := self.parameters(step)):
            return False
        shape, attrs, weight = self.image_shape(step.inputs[0]), step.attrs, parameters[0]
        return (
            shape is not None
            and weight.shape[2:] == (3, 3)
            and {attrs.get("group", 1), *attrs["strides"], *attrs["dilations"], *attrs["pads"]}
            == {1}
            and min(weight.shape[:2]) >= _FEWEST_CHANNELS
            and math.prod(shape[1:]) >= _FEWEST_PIXELS
        )

    def convolve(self, step: Step) -> Pixels:
        value, name = step.inputs[0], step.output
        weight, *given = (self.constants[each] for each in step.inputs[1:])
        taps, bias = weight.transpose(2, 3, 1, 0), given[0] if given else None
        _, height, width = self.image_shape(value) or ()
        if (before := self.program.producers.get(value)) and (affine := as_affine(before, self)):
            # The padding is not shifted, so the border gets a bias of its own.
            inside = sliding_window_view(np.pad(np.ones((height, width), np.float32), 1), (3, 3))
            bias = np.tensordot(inside, affine[1] @ taps) + sum(given)
            value, taps = before.inputs[0], taps * affine[0][:, None]

        if max(height, width) <= _LONGEST_SPANNED:
            result = self._spanned(name, self.as_pixels(value), taps)
        else:
            result = self._in_strips(name, self.as_pixels(value), taps)
        if bias is None:
            return result
        biases = result.parts(bias) if bias.ndim > 1 else [bias] * len(result.strips)
        pairs = zip(result.strips, biases, strict=True)
        return replace(result, strips=[self.emit("Add", f"{x}/biased", x, b) for x, b in pairs])

    def _spanned(self, name: str, source: Pixels, taps: Array) -> Pixels:
        """Between the transforms, the axes are tiles down, points, and tiles across."""
        (height, width), (channels, filters) = source.order.shape, taps.shape[2:]
        down, across = Tiling.cheapest(height), Tiling.cheapest(width)
        inward = down.whole_inward.reshape(-1, height), across.whole_inward.swapaxes(0, 1)
        outward = down.whole_outward.reshape(height, -1), across.whole_outward.swapaxes(1, 2)
        self.constants[kernels := f"{name}/kernels"] = _kernels(taps, down, across)
        x = self.image(source, f"{name}/source")
        x = self._mix(f"{name}/inward/down", x, inward[0], width * channels)
        x = self._mix(f"{name}/inward/across", x, inward[1].reshape(-1, width), channels)
        x = self._multiply(name, x, kernels, across.tiles, alone=True)
        x = self._mix(f"{name}/outward/across", x, outward[1].reshape(width, -1), filters)
        x = self._mix(f"{name}/outward/down", x, outward[0], width * filters)
        x = self.emit("Reshape", f"{name}/pixels", x, [0, -1, filters])
        return Pixels.in_order(x, height, width)

    def _in_strips(self, name: str, source: Pixels, taps: Array) -> Pixels:
        (height, width), (channels, filters) = source.order.shape, taps.shape[2:]
        down, across = Tiling(height, 4), Tiling(width, 4)
        side, span = down.side, down.points
        padded = np.full((down.tiles * side + 2, across.tiles * side + 2), sum(source.lengths))
        padded[1 : height + 1, 1 : width + 1] = source.order
        patches = sliding_window_view(padded, (span, span))[::side, ::side].reshape(-1, span**2)
        count = max(1, round(len(patches) / (_STRIP_TILES_PER_CHANNEL * max(channels, filters))))
        self.constants[kernels := f"{name}/kernels"] = _kernels(taps, down, across)

        strips, lengths, positions = [], list[int](), []
        for index, part in enumerate(np.array_split(patches, count)):
            strip, tiles = f"{name}/strip{index}", len(part)
            x = self.gather(f"{strip}/patches", source, part.T.ravel())
            x = self._mix(f"{strip}/inward/down", x, down.inward, span * tiles * channels)
            x = self._mix(f"{strip}/inward/across", x, across.inward, tiles * channels)
            x = self._multiply(strip, x, kernels, tiles, alone=count == 1)
            x = self._mix(f"{strip}/outward/down", x, down.outward, span * tiles * filters)
            x = self._mix(f"{strip}/outward/across", x, across.outward, tiles * filters)
            strips.append(self.emit("Reshape", f"{strip}/pixels", x, [0, -1, filters]))
            positions.append(sum(lengths) + np.arange(side**2 * tiles).reshape(side**2, -1).T)
            lengths.append(side**2 * tiles)
        order = np.concatenate(positions).reshape(down.tiles, -1, side, side).swapaxes(1, 2)
        return Pixels(strips, lengths, order.reshape(down.tiles * side, -1)[:height, :width])

    def _mix(self, name: str, value: str, matrix: Array, stride: int) -> str:
        """Apply a matrix along the axis whose entries lie `stride` numbers apart."""
        stack = self.emit("Reshape", f"{name}/stack", value, [0, -1, matrix.shape[1], stride])
        return self.emit("MatMul", name, matrix.astype(np.float32), stack)

    def _multiply(self, name: str, value: str, kernels: str, tiles: int, alone: bool) -> str:
        """ONNX Runtime packs only plain matrices ahead of time, and each for one reader."""
        matrices = self.constants[kernels]
        count, channels, _ = matrices.shape
        value = self.emit("Reshape", f"{name}/points", value, [0, -1, count, tiles, channels])
        if not alone:
            return self.emit("MatMul", f"{name}/products", value, kernels)
        points = tuple(f"{name}/point{index}" for index in range(count))
        self.steps.append(Step("Split", (value,), points, {"axis": 2, "num_outputs": count}))
        pairs = zip(points, matrices, strict=True)
        products = [self.emit("MatMul", f"{point}/times", point, matrix) for point, matrix in pairs]
        return self.emit("Concat", f"{name}/products", *products, axis=2)


def _kernels(taps: Array, down: Tiling, across: Tiling) -> Array:
    """A matrix of channels × filters for each point."""
    matrix = np.kron(down.kernel, across.kernel).astype(np.float32)
    return np.reshape(matrix @ taps.reshape(9, -1), (-1, *taps.shape[2:]))
