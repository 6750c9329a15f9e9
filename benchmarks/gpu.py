"""The torch engine against the same network in plain PyTorch with a DataLoader.

    python -m benchmarks.gpu                 # on cuda:0
    python -m benchmarks.gpu --device cpu    # a few images, only to check this script

Both sides get the same weights, JPEGs, batch size, precision and CPUs, and are warmed up first.
"Network" starts from decoded images in the host's memory and "end to end" from files; both end
with the rows in the host's memory.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import mxinspect
from benchmarks import plain_torch
from benchmarks.measure import WORK
from benchmarks.networks import NETWORKS, checkpoint, jpeg_folder
from mxinspect.engines.devices import cpu_budget
from mxinspect.engines.pytorch.flags import arithmetic
from mxinspect.types import Array

TARGET = 1.5
# Of the largest value. Beyond these, the two sides are not computing the same thing.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
NORMALISATION = {
    "resnet50": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
    "arcface50": {},  # it is in the graph
}
CROPPING = {"resnet50": {"resize": 256, "crop": "center"}, "arcface50": {}}
AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


def race(sides: Sequence[Callable[[], Array]], rounds: int) -> list[float]:
    """Images a second for each side: the median of interleaved rounds."""
    seconds: list[list[float]] = [[] for _ in sides]
    rows = [len(side()) for side in sides]
    for _ in range(rounds):
        for side, times in zip(sides, seconds, strict=True):
            start = time.perf_counter()
            side()
            times.append(time.perf_counter() - start)
    return [count / statistics.median(times) for count, times in zip(rows, seconds, strict=True)]


def compare(name: str, precision: str, images: Path, options: argparse.Namespace) -> None:
    spec, device, size = NETWORKS[name], torch.device(options.device), options.batch_size
    model = mxinspect.load(checkpoint(name, options.work))
    arguments, auxiliary = model.get_params()
    plain = plain_torch.network(name, arguments | auxiliary).to(device)
    loader = DataLoader(
        plain_torch.Jpegs(images, name),
        size,
        num_workers=cpu_budget(),
        pin_memory=device.type == "cuda",
        persistent_workers=True,
        multiprocessing_context="spawn",
    )

    def baseline(batches: Iterable[torch.Tensor]) -> Array:
        narrow = torch.autocast(device.type, AUTOCAST.get(precision), precision in AUTOCAST)
        with torch.inference_mode(), arithmetic(precision == "tf32", autotune=True), narrow:
            rows = [plain(batch.to(device, non_blocking=True)) for batch in batches]
            return torch.cat(rows).float().cpu().numpy()

    def opened(**steps: object) -> mxinspect.Extractor:
        settings = {"engine": "torch", "devices": [options.device], "precision": precision}
        preprocess = mxinspect.Preprocess(**NORMALISATION[name], **steps)
        return mxinspect.Extractor(
            model, spec.layer, preset="raw", preprocess=preprocess, batch_size=size, **settings
        )

    def report(stage: str, *sides: Callable[[], Array]) -> None:
        theirs, ours = race(sides, options.rounds)
        figures = f"{theirs:.0f} | {ours:.0f} | {ours / theirs:.2f}"
        print(f"| {name} | {precision} | {stage} | {figures} |", flush=True)

    with opened(**CROPPING[name]) as extractor:
        left, right = baseline(loader), extractor.embed(images)[spec.layer]
        difference = np.abs(left - right).max() / np.abs(left).max()
        if not difference <= TOLERANCES[precision]:
            raise SystemExit(f"{name} in {precision}: the two sides differ by {difference:.1e}.")
        report("end to end", lambda: baseline(loader), lambda: extractor.embed(images)[spec.layer])

    batches = [next(iter(loader))] * (options.images // size)
    pixels = np.random.default_rng(0).integers(0, 256, (size, spec.size, spec.size, 3), np.uint8)
    decoded = list(pixels) * len(batches)
    with opened() as extractor:
        report("network", lambda: baseline(batches), lambda: extractor.embed(decoded)[spec.layer])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--networks", nargs="+", choices=CROPPING, default=list(CROPPING))
    parser.add_argument(
        "--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "tf32", "fp16"]
    )
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=WORK, help="where networks and JPEGs are kept")
    if on_cpu := parser.parse_args().device == "cpu":
        parser.set_defaults(precisions=["fp32"], images=4, batch_size=2, rounds=1)
    options = parser.parse_args()
    if not on_cpu and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device. `mxinspect devices` says why.")

    card = "the CPU" if on_cpu else torch.cuda.get_device_name(options.device)
    print(f"Images a second on {card}, with {cpu_budget()} CPUs and torch {torch.__version__}.")
    print(
        f"The batch size is {options.batch_size}. The target is a ratio of {TARGET} end to end.\n"
    )
    print("| Network | Precision | Stage | PyTorch | mxinspect | Ratio |")
    print("|---" * 6 + "|")
    images = jpeg_folder(options.work, options.images)
    for name in options.networks:
        for precision in options.precisions:
            compare(name, precision, images, options)


if __name__ == "__main__":
    main()
