"""Keeping maps as (rows, pixels, channels), with the pixels in any order and in strips.

Element-wise steps do not care about the order, and a Gather can read any. Only a step that needs
an image puts one together.
"""

from dataclasses import dataclass, replace

import numpy as np

from mxinspect.program.passes.batch_norm import as_affine
from mxinspect.program.passes.prelu import channel_slopes, emit_prelu
from mxinspect.program.passes.rewriting import Rewrite
from mxinspect.program.program import Program, Step
from mxinspect.types import Array


@dataclass(frozen=True)
class Pixels:
    """A value laid out as (rows, pixels, channels), in strips along the second axis."""

    strips: list[str]
    lengths: list[int]
    """These include the overhang of the last tiles."""
    order: Array
    """For each pixel of the image, height by width, its position in the joined strips."""

    @classmethod
    def in_order(cls, value: str, height: int, width: int) -> "Pixels":
        return cls([value], [height * width], np.arange(height * width).reshape(height, width))

    @property
    def is_in_order(self) -> bool:
        order = self.order.ravel()
        return self.lengths == [order.size] and bool((order == np.arange(order.size)).all())

    def parts(self, image: Array) -> list[Array]:
        """An array that has an entry for each pixel, cut and ordered as the strips are."""
        joined = np.zeros((sum(self.lengths), *image.shape[2:]), image.dtype)
        joined[self.order] = image
        return np.split(joined, np.cumsum(self.lengths)[:-1])


class PixelRewrite(Rewrite):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._tiled: dict[str, Pixels] = {}
        self._converted: dict[str, Pixels] = {}
        self._joined: dict[str, str] = {}

    def define(self, value: str, pixels: Pixels) -> None:
        """The image is defined as well; pruning removes it unless some step reads it."""
        self._tiled[value] = pixels
        self.emit("Transpose", value, self.image(pixels, f"{value}/image"), perm=[0, 3, 1, 2])

    def follow(self, step: Step) -> Pixels | None:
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

    def _halve(self, step: Step, source: Pixels) -> Pixels | None:
        attrs, (height, width) = step.attrs, source.order.shape
        if {*attrs["kernel_shape"], *attrs["strides"]} != {2} or any(attrs.get("pads", ())):
            return None
        cells = source.order[: height // 2 * 2, : width // 2 * 2].reshape(height // 2, 2, -1, 2)
        corners = cells.transpose(1, 3, 0, 2).reshape(4, -1)
        strips, lengths = [], []
        for index, part in enumerate(np.array_split(corners, len(source.strips), axis=1)):
            name = f"{step.output}/strip{index}"
            four = [self.gather(f"{name}/{i}", source, part[i]) for i in range(4)]
            strips.append(self.emit("Max", name, *four))
            lengths.append(part.shape[1])
        return Pixels(strips, lengths, np.arange(sum(lengths)).reshape(height // 2, -1))

    def _aligned(self, value: str, model: Pixels, name: str) -> list[str]:
        """The strips of `value`, cut and ordered as those of `model` are."""
        other = self.as_pixels(value)
        if other.lengths == model.lengths and np.array_equal(other.order, model.order):
            return other.strips
        parts = enumerate(model.parts(other.order))
        return [self.gather(f"{name}/{index}", other, part) for index, part in parts]

    def image(self, pixels: Pixels, name: str) -> str:
        """As rows × height × width × channels."""
        if pixels.is_in_order:
            return self.emit("Reshape", name, pixels.strips[0], [0, *pixels.order.shape, -1])
        return self.gather(name, pixels, pixels.order)

    def gather(self, name: str, pixels: Pixels, positions: Array) -> str:
        """One pixel of zeros, after all the strips, stands for all the padding."""
        *rest, last = pixels.strips
        if last not in self._joined:
            padded = self.emit("Pad", f"{last}/padded", last, [0, 0, 0, 0, 1, 0])
            joined = rest and self.emit("Concat", f"{last}/joined", *rest, padded, axis=1)
            self._joined[last] = joined or padded
        return self.emit("Gather", name, self._joined[last], positions, axis=1)

    def as_pixels(self, value: str) -> Pixels:
        if value not in self._tiled and value not in self._converted:
            channels, height, width = self.image_shape(value) or ()
            moved = self.emit("Transpose", f"{value}/moved", value, perm=[0, 2, 3, 1])
            name = self.emit("Reshape", f"{value}/pixels", moved, [0, -1, channels])
            self._converted[value] = Pixels.in_order(name, height, width)
        return self._tiled.get(value) or self._converted[value]
