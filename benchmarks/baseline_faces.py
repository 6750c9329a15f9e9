"""Photos to face rows as people script it: OpenCV, NumPy, two MXNet Modules and h5py.

python benchmarks/baseline_faces.py DETECTOR MODEL FOLDER OUTPUT [LANDMARK_SCALE]
"""

import sys
from pathlib import Path

import cv2
import h5py
import numpy as np

np.bool = bool
import mxnet as mx  # noqa: E402 (it needs the line above)

BATCH, LONG_SIDE, MIN_SCORE = 16, 1280, 0.8
ANCHORS = {32: (512, 256), 16: (128, 64), 8: (32, 16)}
TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)


def bind(prefix: str, layer: str | None, shape: tuple[int, ...]) -> mx.mod.Module:
    symbol, arg_params, aux_params = mx.model.load_checkpoint(prefix, 0)
    module = mx.mod.Module(symbol.get_internals()[layer] if layer else symbol, label_names=None)
    module.bind([("data", shape)], for_training=False)
    module.set_params(arg_params, aux_params, allow_extra=True)
    return module


def forward(module: mx.mod.Module, images: np.ndarray) -> list[np.ndarray]:
    """A Module reshapes itself for each new size."""
    fed = np.ascontiguousarray(images[..., ::-1].transpose(0, 3, 1, 2), np.float32)
    module.forward(mx.io.DataBatch([mx.nd.array(fed)]), is_train=False)
    return [output.asnumpy() for output in module.get_outputs()]


def detect(detector: mx.mod.Module, image: np.ndarray, landmark_scale: float) -> list[np.ndarray]:
    """The landmarks of each face, largest first."""
    size = np.array(image.shape[1::-1])
    shrunk = np.rint(size * min(1, LONG_SIDE / size.max())).astype(int)
    beside, below = (-shrunk % 32).tolist()
    padded = cv2.copyMakeBorder(cv2.resize(image, shrunk.tolist()), 0, below, 0, beside, 0)
    outputs = iter(forward(detector, padded[None]))
    boxes, points, scores = [], [], []
    for stride, sides in ANCHORS.items():
        chances, offsets, marks = (next(outputs)[0] for _ in range(3))
        for a, y, x in np.argwhere(chances[2:] >= MIN_SCORE):
            centre, side = np.array([x, y]) * stride + 7.5, sides[a]
            extent = np.exp(offsets[4 * a + 2 : 4 * a + 4, y, x]) * side
            corner = centre + offsets[4 * a : 4 * a + 2, y, x] * side - (extent - 1) / 2
            boxes.append([*corner, *extent])
            five = marks[10 * a : 10 * a + 10, y, x].reshape(5, 2)
            points.append(centre + five * side * landmark_scale)
            scores.append(float(chances[2 + a, y, x]))
    kept = sorted(cv2.dnn.NMSBoxes(boxes, scores, 0, 0.4), key=lambda i: -np.prod(boxes[i][2:]))
    return [(points[i] + 0.5) * size / shrunk - 0.5 for i in kept]


def align(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, across, down = np.linalg.lstsq(equations, TEMPLATE.ravel(), rcond=None)[0]
    return cv2.warpAffine(image, np.array([[a, -b, across], [b, a, down]]), (112, 112))


def main(detector_prefix: str, prefix: str, folder: str, output: str, scale: str = "1") -> None:
    detector = bind(detector_prefix, None, (1, 3, LONG_SIDE, LONG_SIDE))
    model = bind(prefix, "fc1_output", (BATCH, 3, 112, 112))
    crops, rows, landmarks = [], [], []
    for path in sorted(Path(folder).rglob("*.jpg")):
        image = cv2.imread(str(path))
        for points in detect(detector, image, float(scale)):
            landmarks.append(points)
            crops.append(align(image, points))
            if len(crops) == BATCH:
                rows += forward(model, np.stack(crops))
                crops.clear()
    if crops:
        rows += forward(model, np.stack(crops))
    with h5py.File(output, "w") as file:
        file["features/fc1_output"], file["landmarks"] = np.concatenate(rows), landmarks


if __name__ == "__main__":
    main(*sys.argv[1:])
