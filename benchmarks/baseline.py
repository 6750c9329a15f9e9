"""The script that people write today: OpenCV, a Module bound for inference, and h5py.

    python benchmarks/baseline.py PREFIX FOLDER LAYER SIZE PRESET BATCH OUTPUT

Once its first rows are stored, it creates OUTPUT.started.
"""

import math
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np

np.bool = bool
import mxnet as mx  # noqa: E402 (it needs the line above)

MEAN = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1) * 255
STD = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1) * 255


def read(path: Path, size: int, preset: str) -> np.ndarray:
    image = cv2.imread(str(path))
    if preset == "insightface":
        return cv2.resize(image, (size, size))[:, :, ::-1].transpose(2, 0, 1).astype(np.float32)
    short = math.ceil(size / 0.875)
    height, width = (side * short // min(image.shape[:2]) for side in image.shape[:2])
    top, left = (height - size) // 2, (width - size) // 2
    crop = cv2.resize(image, (width, height))[top : top + size, left : left + size]
    return (crop[:, :, ::-1].transpose(2, 0, 1).astype(np.float32, order="C") - MEAN) / STD


def main(
    prefix: str, folder: str, layer: str, size: int, preset: str, batch: int, output: str
) -> None:
    symbol, arg_params, aux_params = mx.model.load_checkpoint(prefix, 0)
    module = mx.mod.Module(symbol.get_internals()[layer], label_names=None)
    module.bind([("data", (batch, 3, size, size))], for_training=False)
    module.set_params(arg_params, aux_params, allow_extra=True)
    paths = sorted(Path(folder).iterdir())
    with h5py.File(output, "w") as file:
        shape = (len(paths), *module.output_shapes[0][1][1:])
        features = file.create_dataset(f"features/{layer}", shape, np.float32)
        for start in range(0, len(paths), batch):
            images = np.stack([read(path, size, preset) for path in paths[start : start + batch]])
            module.forward(mx.io.DataBatch([mx.nd.array(images)]), is_train=False)
            features[start : start + batch] = module.get_outputs()[0].asnumpy()
            if not start:
                Path(f"{output}.started").touch()


if __name__ == "__main__":
    prefix, folder, layer, size, preset, batch, output = sys.argv[1:]
    main(prefix, folder, layer, int(size), preset, int(batch), output)
