"""A detector and a face model that are simple enough to know their answers.

To the detector a face is a red cell of its coarsest grid, or a green cell of the middle one.
"""

import cv2
import numpy as np

import mxinspect
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.model import view_of
from tests.networks import apply, dense, model_of, noise, variable

TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)
ANCHORS = {32: (512, 256), 16: (128, 64), 8: (32, 16)}
COLOURS = {32: (1, 0), 16: (0, 1)}
"""By stride: the anchor that answers, and the channel that it looks for."""


def detector(landmark_scale=1.0):
    """Each box is its cell, and the landmarks lie in it as they do in an aligned crop."""
    data, heads, weights = variable("data"), [], {}

    def convolved(name, cells, bias, kernel=None):
        kernel = np.zeros((len(bias), 3)) if kernel is None else kernel
        weights[f"{name}_weight"] = np.float32(kernel)[..., None, None]
        weights[f"{name}_bias"] = np.float32(bias)
        others = variable(f"{name}_weight"), variable(f"{name}_bias")
        return apply("Convolution", name, cells, *others, kernel=(1, 1), num_filter=len(bias))

    for stride, sides in ANCHORS.items():
        window = {"kernel": (stride, stride), "stride": (stride, stride)}
        cells = apply("Pooling", f"cells{stride}", data, pool_type="avg", **window)
        kernel = np.zeros((4, 3))
        if stride in COLOURS:
            anchor, channel = COLOURS[stride]
            kernel[2 + anchor, [channel, 1 - channel]] = 0.05, -0.05
        logits = convolved(f"logits{stride}", cells, [-8] * 4, kernel)
        shift = (stride - 1) / 2 - 7.5
        boxes = [[shift / side] * 2 + [np.log(stride / side)] * 2 for side in sides]
        marks = [(TEMPLATE * stride / 112 - 7.5) / side / landmark_scale for side in sides]
        heads += [
            apply("sigmoid", f"face_rpn_cls_prob_reshape_stride{stride}", logits),
            convolved(f"face_rpn_bbox_pred_stride{stride}", cells, np.ravel(boxes)),
            convolved(f"face_rpn_landmark_pred_stride{stride}", cells, np.ravel(marks)),
        ]
    return model_of(*heads, **weights)


def embedder():
    data = variable("data", __shape__="(1, 3, 32, 32)")
    return model_of(dense("pre_fc1", data, 4), pre_fc1_weight=noise(4, 3 * 32 * 32) / 1000)


def saved(model, prefix):
    checkpoint = view_of(model).checkpoint
    write_checkpoint(prefix, checkpoint.graph, checkpoint.weights)
    return prefix


def face(seed, side=32, strength=255):
    """Red if it is large and green if it is small. The blue tells faces apart."""
    pixels = np.zeros((side, side, 3), np.uint8)
    pixels[..., COLOURS[side][1]] = strength
    pixels[..., 2] = np.random.default_rng(seed).integers(0, 256, (side, side))
    return pixels


def photo(*faces, size=(100, 150)):
    """Each face comes with its left and top."""
    pixels = np.zeros((*size, 3), np.uint8)
    for each, left, top in faces:
        pixels[top : top + len(each), left : left + len(each)] = each
    return pixels


def album(folder, count):
    """Photo i has i % 4 faces."""
    folder.mkdir()
    for index in range(count):
        faces = [(face(10 * index + place), 32 * place, 32) for place in range(index % 4)]
        cv2.imwrite(str(folder / f"{index:03}.png"), photo(*faces)[..., ::-1])
    return folder


def rows_for(crops, **options):
    with mxinspect.Extractor(embedder(), "pre_fc1", **options) as extractor:
        return extractor.embed(crops)["pre_fc1"]
