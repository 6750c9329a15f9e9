"""Keeping feature maps as (rows, pixels, channels), with the pixels in any order and in strips.

Element-wise steps do not depend on the order, and a Gather can read any order. The image is
assembled only for a step that needs one.
"""

from dataclasses import dataclass, replace

import numpy as np

from mxinspect.program.passes.batch_norm import find_scale_and_shift
from mxinspect.program.passes.prelu import emit_prelu, find_channel_slopes
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array


@dataclass(frozen=True)
class Pixels:
    """A value laid out as (rows, pixels, channels), in strips along the second axis."""

    strips: list[str]
    lengths: list[int]
    """The number of pixels in each strip, including where the last tiles overhang the image."""
    order: Array
    """For each pixel of the image, height by width, its position in the joined strips."""

    @classmethod
    def in_order(cls, value: str, height: int, width: int) -> "Pixels":
        """Describe a value that is a single strip, with its pixels in row-major order."""
        return cls([value], [height * width], np.arange(height * width).reshape(height, width))

    @property
    def is_in_order(self) -> bool:
        order = self.order.ravel()
        return self.lengths == [order.size] and bool((order == np.arange(order.size)).all())

    def split_like_strips(self, image: Array) -> list[Array]:
        """Reorder and split an array that has one entry per pixel, to match the strips."""
        joined = np.zeros((sum(self.lengths), *image.shape[2:]), image.dtype)
        joined[self.order] = image
        return np.split(joined, np.cumsum(self.lengths)[:-1])


class PixelRewrite(Rewrite):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._tiled: dict[str, Pixels] = {}
        self._converted: dict[str, Pixels] = {}
        self._joined: dict[str, str] = {}

    def define_value(self, value: str, pixels: Pixels) -> None:
        """Record `value` as strips and as an NCHW image, which is pruned if no step reads it."""
        self._tiled[value] = pixels
        image = self.assemble_image(pixels, f"{value}/image")
        self.emit("Transpose", value, image, perm=[0, 3, 1, 2])

    def rewrite_in_strips(self, step: Step) -> Pixels | None:
        """Apply an element-wise step or 2×2 pooling to an input in strips, or return None."""
        source = next((self._tiled[name] for name in step.inputs if name in self._tiled), None)
        if source is None:
            return None
        if step.op == "MaxPool":
            return self._max_pool_2x2(step, source)
        names = [f"{step.output}/strip{index}" for index in range(len(source.strips))]
        kinds = {self.program.types.get(name) for name in step.inputs}
        if step.op == "Add" and len(kinds) == 1 and self.program.get_image_shape(step.inputs[0]):
            sides = (
                self._align_strips(value, source, f"{step.output}/side{i}")
                for i, value in enumerate(step.inputs)
            )
            for name, *pair in zip(names, *sides, strict=True):
                self.emit("Add", name, *pair)
            return replace(source, strips=names)

        affine, slopes = find_scale_and_shift(step, self), find_channel_slopes(step, self)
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

    def _max_pool_2x2(self, step: Step, source: Pixels) -> Pixels | None:
        attrs, (height, width) = step.attrs, source.order.shape
        if {*attrs["kernel_shape"], *attrs["strides"]} != {2} or any(attrs.get("pads", ())):
            return None
        cells = source.order[: height // 2 * 2, : width // 2 * 2].reshape(height // 2, 2, -1, 2)
        corners = cells.transpose(1, 3, 0, 2).reshape(4, -1)
        strips, lengths = [], []
        for index, part in enumerate(np.array_split(corners, len(source.strips), axis=1)):
            name = f"{step.output}/strip{index}"
            four = [self.gather_pixels(f"{name}/{i}", source, part[i]) for i in range(4)]
            strips.append(self.emit("Max", name, *four))
            lengths.append(part.shape[1])
        return Pixels(strips, lengths, np.arange(sum(lengths)).reshape(height // 2, -1))

    def _align_strips(self, value: str, model: Pixels, name: str) -> list[str]:
        """Return the strips of `value`, split and ordered like those of `model`."""
        other = self.as_pixels(value)
        if other.lengths == model.lengths and np.array_equal(other.order, model.order):
            return other.strips
        parts = enumerate(model.split_like_strips(other.order))
        return [self.gather_pixels(f"{name}/{index}", other, part) for index, part in parts]

    def assemble_image(self, pixels: Pixels, name: str) -> str:
        """Join strips into a value of shape (rows, height, width, channels)."""
        if pixels.is_in_order:
            return self.emit("Reshape", name, pixels.strips[0], [0, *pixels.order.shape, -1])
        return self.gather_pixels(name, pixels, pixels.order)

    def gather_pixels(self, name: str, pixels: Pixels, positions: Array) -> str:
        """Gather the pixels at `positions`. The position after the last strip gives zeros."""
        *rest, last = pixels.strips
        if last not in self._joined:
            padded = self.emit("Pad", f"{last}/padded", last, [0, 0, 0, 0, 1, 0])
            if rest:
                padded = self.emit("Concat", f"{last}/joined", *rest, padded, axis=1)
            self._joined[last] = padded
        return self.emit("Gather", name, self._joined[last], positions, axis=1)

    def as_pixels(self, value: str) -> Pixels:
        """Return `value` in the pixel layout, converting it from NCHW if necessary."""
        if value not in self._tiled and value not in self._converted:
            channels, height, width = self.program.get_image_shape(value) or ()
            moved = self.emit("Transpose", f"{value}/moved", value, perm=[0, 2, 3, 1])
            name = self.emit("Reshape", f"{value}/pixels", moved, [0, -1, channels])
            self._converted[value] = Pixels.in_order(name, height, width)
        return self._tiled.get(value) or self._converted[value]
