"""Exported PyTorch source against torchvision-style code with the same weights, on the CPU.

python -m benchmarks.source [ROUNDS]
"""

import runpy
import sys
from statistics import median

import torch

import mxinspect
from benchmarks import plain_torch
from benchmarks.measure import WORK, seconds_of
from benchmarks.networks import NETWORKS, checkpoint

BATCHES = (1, 8)


def seconds(module: torch.nn.Module, images: torch.Tensor) -> float:
    return seconds_of(lambda: module(images))


@torch.inference_mode()
def main(rounds: int) -> None:
    model, side = mxinspect.load(checkpoint("resnet50", WORK)), NETWORKS["resnet50"].size
    layer = NETWORKS["resnet50"].layer
    path, _ = mxinspect.export(model, WORK / "resnet50.py", layer, preset="gluon", overwrite=True)
    arguments, statistics = model.get_params()
    ours = runpy.run_path(str(path))["load"]()
    theirs = plain_torch.network("resnet50", arguments | statistics)
    print(f"resnet50: {len(path.read_text().splitlines())} lines")
    for rows in BATCHES:
        images = torch.randn(rows, 3, side, side)
        torch.testing.assert_close(ours(images), theirs(images), rtol=1e-4, atol=1e-4)
        pairs = [(seconds(ours, images), seconds(theirs, images)) for _ in range(rounds)]
        times = " against ".join(f"{1000 * median(each):.0f}" for each in zip(*pairs, strict=True))
        share = median(exported / written for exported, written in pairs)
        print(f"batch {rows}: {share:.0%} of the time of plain torch code, {times} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 25)
