"""Gluon's deterministic image transforms, on one image or a batch."""

import numpy as np

from mxinspect.ops.attributes import Floats
from mxinspect.ops.base import Operator, SameShape, Target, operator
from mxinspect.ops.numerics import as_float32
from mxinspect.ops.shapes import require
from mxinspect.ops.slicing import SlicesByAxis, Slicing, make_slice
from mxinspect.program.builder import Value
from mxinspect.types import Shape


def _require_image_shape(data: Shape) -> None:
    require(len(data) in (3, 4), "it must be one image or a batch of them")


@operator("_image_to_tensor", "_npx__image_to_tensor")
class ToTensor(Operator):
    """Converts bytes with the channels last to floats from 0 to 1 with the channels first."""

    channel_axis = -3

    def infer_shape(self, data: Shape) -> Shape:
        _require_image_shape(data)
        return (*data[:-3], data[-1], *data[-3:-1])

    def lower(self, out: Target, data: Value) -> Value:
        return as_float32(data.moveaxis(-1, -3)) / 255


@operator("_image_normalize", "_npx__image_normalize")
class Normalize(Operator):
    mean: Floats = (0.0,)
    std: Floats = (1.0,)

    summary_attrs = ("mean", "std")
    channel_axis = -3

    def infer_shape(self, data: Shape) -> Shape:
        _require_image_shape(data)
        require(data[-3] in (1, 3), "it needs 1 or 3 channels, before the height and width")
        counts = {len(self.mean), len(self.std)}
        require(counts <= {1, data[-3]}, "mean and std need one value, or one per channel")
        return data

    def lower(self, out: Target, data: Value) -> Value:
        mean, std = (np.array(x, np.float32).reshape(-1, 1, 1) for x in (self.mean, self.std))
        return ((as_float32(data) - mean) / std).cast(data.dtype)


@operator("_image_crop", "_npx__image_crop")
class ImageCrop(Slicing):
    x: int
    y: int
    width: int
    height: int

    summary_attrs = ("x", "y", "width", "height")

    def get_slices(self, data: Shape, *_: Shape) -> SlicesByAxis:
        _require_image_shape(data)
        return {
            len(data) - 3: make_slice(self.y, self.height, data[-3]),
            len(data) - 2: make_slice(self.x, self.width, data[-2]),
        }


@operator("_image_flip_left_right", "_npx__image_flip_left_right")
class FlipLeftRight(SameShape):
    """Mirrors a single image. MXNet takes no batch here, so axis 0 is the height."""

    axis = 1

    def infer_shape(self, data: Shape, *_: Shape) -> Shape:
        require(len(data) == 3, "it must be one image, with the channels last")
        return data

    def lower(self, out: Target, data: Value) -> Value:
        return data.slice(self.axis, None, None, -1)


@operator("_image_flip_top_bottom", "_npx__image_flip_top_bottom")
class FlipTopBottom(FlipLeftRight):
    axis = 0
    is_row_wise = False
