"""Conventions for images, and what `extract` feeds a network under each."""

import platform

import cv2
import numpy as np

import mxinspect
from tests.networks import apply, model_of, noise, variable

_COLOUR = (1, 3, 16, 20)
_BILINEAR = 0 if platform.machine() in ("x86_64", "AMD64") else 2  # ARM has other kernels
# The input's shape, the fields of Preprocess, and how many levels a result may be from OpenCV's.
CONVENTIONS = [
    (_COLOUR, {}, _BILINEAR),
    (_COLOUR, {"bgr": True, "mean": (1, 20, 300), "std": (1, 2, 4), "scale": -1}, _BILINEAR),
    (_COLOUR, {"resize": 25}, _BILINEAR),
    (_COLOUR, {"resize": 17}, _BILINEAR),  # too narrow for the window, in an upright image
    (_COLOUR, {"resize": 21, "interpolation": "bicubic"}, 1),
    (_COLOUR, {"interpolation": "nearest"}, 0),
    (_COLOUR, {"mean": 50 * noise(3, 16, 20)}, _BILINEAR),
    (_COLOUR, {"size": "native", "resize": 30}, _BILINEAR),
    ((1, 1, 16, 20), {}, _BILINEAR),
    ((1, 4, 16, 20), {"bgr": True}, _BILINEAR),
    ((1, 16, 20, 3), {"mean": (1, 20, 300)}, _BILINEAR),
]


def through(shape=_COLOUR):
    """A model that gives back what it is fed."""
    if shape[1] == 4:  # only a convolution shows that such an input is an image
        inputs, eye = (variable("data"), variable("eye")), np.eye(4, dtype="f")[..., None, None]
        head = apply("Convolution", "same", *inputs, kernel=(1, 1), num_filter=4, no_bias=True)
        return model_of(head, eye=eye)
    return model_of(apply("_mul_scalar", "same", variable("data"), scalar=1))


def photo(height, width, shape=_COLOUR):
    coarse = np.random.default_rng(0).integers(0, 256, (12, 12, 4 if shape[1] == 4 else 3), "B")
    return cv2.resize(coarse, (width, height))


def pixels_by_extract(image, options):
    if (flags := options["preprocess"]).is_native:  # whose rows must all have one shape
        size = tuple(side * flags.resize // min(image.shape[:2]) for side in image.shape[:2])
        options = {**options, "preprocess": mxinspect.Preprocess(size=size)}
    with mxinspect.Extractor(through(options["shape"]), "same", **options) as extractor:
        return extractor.embed([image])["same_output"]
