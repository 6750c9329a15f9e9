"""The sliding-window geometry that convolution and pooling share."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mxinspect.ops.attributes import Ints
from mxinspect.ops.base import Operator, Window
from mxinspect.ops.shapes import require
from mxinspect.program.builder import Value
from mxinspect.types import Shape


class MapShape(NamedTuple):
    rows: int
    channels: int
    sizes: Shape


class Sliding(Operator):
    kernel: Ints
    stride: Ints = ()
    pad: Ints = ()
    layout: Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None = None

    @property
    def is_row_wise(self) -> bool:
        return True

    @property
    def strides(self) -> Ints:
        return self.stride or (1,) * len(self.kernel)

    @property
    def pads(self) -> Ints:
        return self.pad or (0,) * len(self.kernel)

    @property
    def channels_last(self) -> bool:
        return self.layout is not None and self.layout.endswith("C")

    @property
    def channel_axis(self) -> int | None:
        return -1 if self.channels_last else 1

    def split_shape(self, shape: Shape) -> MapShape:
        """Split a shape in the operator's layout into rows, channels and spatial sizes."""
        require(len(shape) >= 3, "the input needs a batch, a channel and a spatial axis")
        if self.channels_last:
            return MapShape(shape[0], shape[-1], shape[1:-1])
        return MapShape(shape[0], shape[1], shape[2:])

    def join_shape(self, rows: int, channels: int, sizes: Sequence[int]) -> Shape:
        """Build a shape in the operator's layout."""
        return (rows, *sizes, channels) if self.channels_last else (rows, channels, *sizes)

    def count_windows(self, sizes: Shape, extents: Ints, round_up: bool = False) -> Shape:
        """Return how many windows fit along each spatial axis."""
        require(len(sizes) == len(extents), f"the input must have {len(extents) + 2} dimensions")
        require(min(self.pads) >= 0 and min(self.strides) > 0, "a pad or stride is out of range")
        counts = []
        for size, extent, stride, pad in zip(sizes, extents, self.strides, self.pads, strict=True):
            room = size + 2 * pad - extent
            require(room >= 0, f"the kernel {self.kernel} is larger than the padded input")
            counts.append(1 + (-(-room // stride) if round_up else room // stride))
        return tuple(counts)

    def to_channels_first(self, value: Value) -> Value:
        return value.moveaxis(-1, 1) if self.channels_last else value

    def to_own_layout(self, channels_first: Value, rank: int) -> Value:
        """Transpose a channels-first value to the layout that the operator declares."""
        if not self.channels_last:
            return channels_first
        return channels_first.transpose([0, *range(2, rank), 1])


class Dilated(Sliding):
    dilate: Ints = ()

    @property
    def dilations(self) -> Ints:
        return self.dilate or (1,) * len(self.kernel)

    @property
    def extents(self) -> Ints:
        """The size of the dilated kernel along each spatial axis."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def find_window(self) -> Window | None:
        return Window(self.extents, self.strides)

    def get_onnx_conv_attrs(self, pads: Ints) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "pads": pads * 2,
            "dilations": self.dilations,
        }
