"""Two ways to get batches of pixels from JPEGs without mxinspect. Nothing is done with the batches.

    python benchmarks/baseline_feed.py opencv|dataloader INPUTS SIDE

The inputs are a folder of class folders, a .rec file with its .idx, or a folder of tar shards.
"""

import os
import struct
import sys
import tarfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

BATCH, CPUS = 128, len(os.sched_getaffinity(0))
RESIZED = {112: 112, 224: 256}
cv2.setNumThreads(1)


def list_images(inputs: Path, part: int = 0, parts: int = 1) -> Iterator[str | bytes]:
    """Yield the path or the bytes of each image in one of several equal parts of the inputs."""
    if inputs.suffix == ".rec":
        lines = inputs.with_suffix(".idx").read_text().splitlines()
        with inputs.open("rb") as file:
            for line in lines[part::parts]:
                file.seek(int(line.split()[1]))
                yield file.read(struct.unpack("<4xI", file.read(8))[0])[24:]
    elif shards := sorted(inputs.glob("*.tar")):
        for shard in shards[part::parts]:
            with tarfile.open(shard) as tar:
                yield from (tar.extractfile(member).read() for member in tar)
    else:
        for folder in sorted(inputs.iterdir())[part::parts]:
            yield from sorted(entry.path for entry in os.scandir(folder))


def decode(image: str | bytes, side: int) -> np.ndarray:
    is_path = isinstance(image, str)
    pixels = cv2.imread(image) if is_path else cv2.imdecode(np.frombuffer(image, np.uint8), 1)
    if len(pixels) != side:
        margin = (RESIZED[side] - side) // 2
        pixels = cv2.resize(pixels, (RESIZED[side],) * 2)[margin:-margin, margin:-margin]
    return pixels


def feed_with_opencv(inputs: Path, side: int) -> int:
    """A thread for each CPU decodes whole batches, straight into their arrays."""

    def make_batch(images: list[str | bytes]) -> np.ndarray:
        batch = np.empty((len(images), side, side, 3), np.uint8)
        for row, image in zip(batch, images, strict=True):
            cv2.cvtColor(decode(image, side), cv2.COLOR_BGR2RGB, row)
        return batch

    images, pending, count = list_images(inputs), deque(), 0
    with ThreadPoolExecutor(CPUS) as threads:
        while chunk := list(islice(images, BATCH)):
            pending.append(threads.submit(make_batch, chunk))
            if len(pending) > 2 * CPUS:
                count += len(pending.popleft().result())
    return count + sum(len(job.result()) for job in pending)


def feed_with_dataloader(inputs: Path, side: int) -> int:
    """A worker process for each CPU decodes its own part of the inputs, with OpenCV too."""
    import torch

    class Images(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[np.ndarray]:
            for image in list_images(inputs, torch.utils.data.get_worker_info().id, CPUS):
                yield cv2.cvtColor(decode(image, side), cv2.COLOR_BGR2RGB)

    return sum(map(len, torch.utils.data.DataLoader(Images(), BATCH, num_workers=CPUS)))


if __name__ == "__main__":
    method, inputs, side = sys.argv[1:]
    feed = {"opencv": feed_with_opencv, "dataloader": feed_with_dataloader}[method]
    print(feed(Path(inputs), int(side)), "images", file=sys.stderr)
