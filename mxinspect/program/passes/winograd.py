"""Winograd's convolution, which needs about a quarter of a 3×3 kernel's multiplications.

The input and the kernel are transformed, so that a 4×4 tile of the output takes 36 products per
pair of channels rather than 144. In ONNX operators, with activations as (rows, pixels, channels):

    Gather      the 6×6 pixels around each tile
    MatMul ×2   the input transform, down and then across
    MatMul      the transformed kernels, one matrix for each of the 36 points
    MatMul ×2   the output transform

A large map is computed in strips, so that the tensors between these steps stay in the cache, and
its pixels come out tile by tile. A small one needs no Gather, since it is transformed whole.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mxinspect.program.passes.batch_norm import find_scale_and_shift
from mxinspect.program.passes.pixels import PixelRewrite, Pixels
from mxinspect.program.passes.winograd_tiles import Tiling, Transforms
from mxinspect.program.program import Program, Step
from mxinspect.types import Array

# Below these sizes, transforming the data or reading four times the weights cancels the saving.
_MIN_CHANNELS, MIN_PIXELS, MIN_PIXELS_FOR_ONE_ROW = 64, 49, 400
_MAX_WHOLE_SIDE = 16  # larger maps are computed in strips
# Every strip reads all the kernels, so wide convolutions get long strips.
_STRIP_TILES_PER_CHANNEL = 0.8


def use_winograd(program: Program, min_pixels: int = MIN_PIXELS) -> Program:
    """Replace each large enough 3×3 convolution with Winograd's algorithm."""
    rewrite = _WinogradRewrite(program)
    for step in program.steps:
        is_converted = count_converted_bytes(program, step, min_pixels)
        emit = rewrite.convolve if is_converted else rewrite.rewrite_in_strips
        if pixels := emit(step):
            rewrite.define_value(step.output, pixels)
        else:
            rewrite.steps.append(step)
    return rewrite.finish()


def count_converted_bytes(program: Program, step: Step, min_pixels: int = MIN_PIXELS) -> int:
    """Return the size of a step's weight if it is a 3×3 convolution that would gain, or else 0."""
    if step.op != "Conv" or not program.has_constant_parameters(step):
        return 0
    shape, attrs = program.get_image_shape(step.inputs[0]), step.attrs
    weight = program.constants[step.inputs[1]]
    settings = {attrs.get("group", 1), *attrs["strides"], *attrs["dilations"], *attrs["pads"]}
    gains = (
        shape is not None
        and weight.shape[2:] == (3, 3)
        and settings == {1}
        and min(weight.shape[:2]) >= _MIN_CHANNELS
        and math.prod(shape[1:]) >= min_pixels
    )
    return weight.nbytes if gains else 0


class _WinogradRewrite(PixelRewrite):
    def convolve(self, step: Step) -> Pixels:
        """Emit the Winograd form of a convolution step."""
        value, name = step.inputs[0], step.output
        weight, *given = (self.constants[each] for each in step.inputs[1:])
        taps, bias = weight.transpose(2, 3, 1, 0), given[0] if given else None
        _, height, width = self.program.get_image_shape(value) or ()
        before = self.program.producers.get(value)
        if before and (affine := find_scale_and_shift(before, self)):
            # Fold in the BatchNorm. It does not shift the padding, so the border has its own bias.
            inside = sliding_window_view(np.pad(np.ones((height, width), np.float32), 1), (3, 3))
            bias = np.tensordot(inside, affine[1] @ taps) + sum(given)
            value, taps = before.inputs[0], taps * affine[0][:, None]

        if max(height, width) <= _MAX_WHOLE_SIDE:
            result = self._convolve_whole(name, self.as_pixels(value), taps)
        else:
            result = self._convolve_in_strips(name, self.as_pixels(value), taps)
        if bias is None:
            return result
        biases = result.split_like_strips(bias) if bias.ndim > 1 else [bias] * len(result.strips)
        pairs = zip(result.strips, biases, strict=True)
        return replace(result, strips=[self.emit("Add", f"{x}/biased", x, b) for x, b in pairs])

    def _convolve_whole(self, name: str, source: Pixels, taps: Array) -> Pixels:
        """Convolve a small map without splitting it into strips."""
        height, width = source.order.shape
        down, across = Tiling.choose_cheapest(height), Tiling.choose_cheapest(width)
        self.constants[kernels := f"{name}/kernels"] = _transform_kernels(taps, down, across)
        x = self.assemble_image(source, f"{name}/source")
        x = self._convolve_tiles(name, x, kernels, down.for_whole_axis, across.for_whole_axis)
        return Pixels.in_order(x, height, width)

    def _convolve_in_strips(self, name: str, source: Pixels, taps: Array) -> Pixels:
        (height, width), (channels, filters) = source.order.shape, taps.shape[2:]
        down, across = Tiling(height, 4), Tiling(width, 4)
        side, span = down.side, down.point_count
        padded_shape = down.tile_count * side + 2, across.tile_count * side + 2
        padded = np.full(padded_shape, sum(source.lengths))
        padded[1 : height + 1, 1 : width + 1] = source.order
        patches = sliding_window_view(padded, (span, span))[::side, ::side].reshape(-1, span**2)
        count = max(1, round(len(patches) / (_STRIP_TILES_PER_CHANNEL * max(channels, filters))))
        self.constants[kernels := f"{name}/kernels"] = _transform_kernels(taps, down, across)

        strips, lengths, positions = [], list[int](), []
        for index, part in enumerate(np.array_split(patches, count)):
            strip, tiles = f"{name}/strip{index}", len(part)
            x = self.gather_pixels(f"{strip}/patches", source, part.T.ravel())
            transforms = down.for_one_tile, across.for_one_tile
            strips.append(self._convolve_tiles(strip, x, kernels, *transforms, tiles, count > 1))
            positions.append(sum(lengths) + np.arange(side**2 * tiles).reshape(side**2, -1).T)
            lengths.append(side**2 * tiles)
        order = np.concatenate(positions).reshape(down.tile_count, -1, side, side).swapaxes(1, 2)
        return Pixels(strips, lengths, order.reshape(down.tile_count * side, -1)[:height, :width])

    def _convolve_tiles(
        self,
        name: str,
        x: str,
        kernels: str,
        down: Transforms,
        across: Transforms,
        tiles: int = 1,
        shares_kernels: bool = False,
    ) -> str:
        """Convolve a value whose axes are rows, height, width, `tiles` and channels.

        ONNX Runtime packs only 2-D matrices ahead of time, and each for a single reader. So
        unless other strips share the kernels, each point has a product of its own.
        """
        lines, points, channels, filters = (matrices := self.constants[kernels]).shape
        width = across.inward.shape[1]
        x = self._matmul(f"{name}/inward/down", x, down.inward, width * tiles * channels)
        if shares_kernels:
            x = self._matmul(f"{name}/inward/across", x, across.inward, tiles * channels)
            x = self.emit("Reshape", f"{name}/points", x, [0, lines, points, tiles, channels])
            x = self.emit("MatMul", f"{name}/products", x, kernels)
            x = self._matmul(f"{name}/outward/across", x, across.outward, tiles * filters)
        else:  # one line of points at a time, so that the copies stay in the cache
            results, per_point = [], len(across.inward) // points * tiles
            for line, own in zip(self._split(f"{name}/line", x, lines), matrices, strict=True):
                y = self._matmul(f"{line}/inward", line, across.inward, tiles * channels)
                y = self._multiply_by_point(line, y, own, per_point)
                results.append(self._matmul(f"{line}/outward", y, across.outward, tiles * filters))
            x = self.emit("Concat", f"{name}/lines", *results, axis=1)
        stride = len(across.outward) * tiles * filters
        x = self._matmul(f"{name}/outward/down", x, down.outward, stride)
        return self.emit("Reshape", f"{name}/pixels", x, [0, -1, filters])

    def _matmul(self, name: str, value: str, matrix: Array, stride: int) -> str:
        """Apply a matrix along the axis whose entries lie `stride` numbers apart."""
        stack = self.emit("Reshape", f"{name}/stack", value, [0, -1, matrix.shape[1], stride])
        return self.emit("MatMul", name, matrix.astype(np.float32), stack)

    def _multiply_by_point(self, name: str, x: str, kernels: Array, tiles: int) -> str:
        """Multiply the transformed input at each point by its kernel, in a step of its own."""
        count, channels, _ = kernels.shape
        x = self.emit("Reshape", f"{name}/points", x, [0, -1, count, tiles, channels])
        pairs = zip(self._split(f"{name}/point", x, count), kernels, strict=True)
        products = [self.emit("MatMul", f"{point}/times", point, matrix) for point, matrix in pairs]
        return self.emit("Concat", f"{name}/products", *products, axis=2)

    def _split(self, name: str, x: str, count: int) -> tuple[str, ...]:
        parts = tuple(f"{name}{index}" for index in range(count))
        self.steps.append(Step("Split", (x,), parts, {"axis": 2, "num_outputs": count}))
        return parts


def _transform_kernels(taps: Array, down: Tiling, across: Tiling) -> Array:
    """Return the transformed kernel: a matrix of channels × filters for each point of a tile."""
    matrix = np.kron(down.kernel_matrix, across.kernel_matrix).astype(np.float32)
    return np.reshape(matrix @ taps.reshape(9, -1), (down.point_count, -1, *taps.shape[2:]))
