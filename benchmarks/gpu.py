"""The torch engine against the same network in plain PyTorch with a DataLoader.

    python -m benchmarks.gpu                           # on cuda:0
    python -m benchmarks.gpu --devices cuda:0 cuda:1   # on both together
    python -m benchmarks.gpu --devices cpu cpu         # a few images, only to check this script

Both sides get the same weights, JPEGs, batch size, precision and CPUs. "End to end" goes from files
to rows, on all the devices, and is timed from the first batch, after start-up and tuning.
"Network" goes from decoded images to rows in the host's memory, on the first device, once warm.
It is timed in both layouts on each side. The rows in bold compare the baseline in its faster layout
with mxinspect in the layout that it chooses.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import mxinspect
from benchmarks import plain_torch
from benchmarks.measure import WORK, seconds_of
from benchmarks.networks import NETWORKS, checkpoint, jpeg_folder
from benchmarks.plain_torch import LAYOUTS
from mxinspect.cpus import count_usable_cpus
from mxinspect.engines.pytorch import executor

TARGET = 1.5
# Of the largest value. Beyond these, the two sides are not computing the same thing.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
DISTINCT = 1024


def linked_jpegs(work: Path, count: int) -> Path:
    originals = sorted(jpeg_folder(work, min(count, DISTINCT)).iterdir())
    (folder := work / f"linked-jpegs-{count}").mkdir(exist_ok=True)
    for index in range(count):
        if not (path := folder / f"{index:07}.jpg").exists():
            path.hardlink_to(originals[index % len(originals)])
    return folder


def seconds_after(milestone: Path, work: Callable[[], object]) -> float:
    """From when the file appears until the work ends."""
    milestone.unlink(missing_ok=True)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not (milestone.exists() or running.done()):
            time.sleep(0.005)
        start = time.perf_counter()
        running.result()
        return time.perf_counter() - start


def race(sides: Sequence[Callable[[], float]], images: int, rounds: int) -> list[float]:
    """Images a second for each side, as medians of interleaved rounds."""
    seconds = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [images / statistics.median(each) for each in seconds]


class Contest:
    def __init__(self, name: str, precision: str, options: argparse.Namespace) -> None:
        self.name, self.precision, self.options, self.spec = (
            name,
            precision,
            options,
            NETWORKS[name],
        )
        self.model = mxinspect.load(checkpoint(name, options.work))
        arguments, auxiliary = self.model.get_params()
        self.weights = {key: np.array(x) for key, x in (arguments | auxiliary).items()}
        self.settings = {
            "engine": "torch",
            "precision": precision,
            "batch_size": options.batch_size,
            "preset": self.spec.preset,
        }

    def report(self) -> None:
        """Print the table's rows for this network and precision."""
        chosen = executor.choose_layout(torch.device(self.options.devices[0]), self.precision)
        own = next(name for name, layout in LAYOUTS.items() if layout == chosen)
        theirs, ours = {}, {}
        for layout in LAYOUTS:
            theirs[layout], ours[layout] = self.network(layout)
            self.print_row(f"network, both in {layout}", theirs[layout], ours[layout])
        best = max(theirs, key=theirs.__getitem__)
        self.print_row(f"**network**, {best} and {own}", theirs[best], ours[own])
        with tempfile.TemporaryDirectory(dir=self.options.work) as folder:
            self.print_row(
                f"**end to end**, {best} and {own}", *self.end_to_end(Path(folder), best)
            )

    def print_row(self, stage: str, theirs: float, ours: float) -> None:
        figures = f"{theirs:.0f} | {ours:.0f} | {ours / theirs:.2f}"
        print(f"| {self.name} | {self.precision} | {stage} | {figures} |", flush=True)

    def end_to_end(self, folder: Path, baseline_layout: str) -> list[float]:
        options, layer = self.options, self.spec.layer
        devices, count = options.devices, options.images * len(options.devices)
        images, output = linked_jpegs(options.work, count), folder / "rows.npy"
        job = plain_torch.Job(
            self.name,
            self.weights,
            self.precision,
            baseline_layout,
            devices,
            options.batch_size,
            count_usable_cpus(),
        )
        settings = self.settings | {"devices": devices, "overwrite": True}
        extract = partial(mxinspect.extract, self.model, images, layer, output, **settings)
        sides = partial(job.run, images, folder), partial(seconds_after, output, extract)
        figures = race(sides, count - options.batch_size, options.rounds)
        for rank in range(len(devices)):
            theirs, ours = (
                np.load(folder / f"{rank}.npz")["rows"],
                np.load(output)[rank :: len(devices)],
            )
            difference = np.abs(theirs - ours).max() / np.abs(theirs).max()
            if not difference <= TOLERANCES[self.precision]:
                sys.exit(f"{self.name} in {self.precision}: the sides differ by {difference:.1e}.")
        return figures

    def network(self, layout: str) -> list[float]:
        options, side, device = self.options, self.spec.size, self.options.devices[0]
        shape, repeats = (options.batch_size, side, side, 3), options.images // options.batch_size
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        batch = torch.from_numpy(pixels)
        batches = [batch if device == "cpu" else batch.pin_memory()] * repeats
        embed = plain_torch.Embedder(self.name, self.weights, device, self.precision, layout)
        settings = self.settings | {"preprocess": mxinspect.Preprocess(crop="none")}
        with (
            mock.patch.object(executor, "choose_layout", return_value=LAYOUTS[layout]),
            mxinspect.Extractor(self.model, self.spec.layer, devices=[device], **settings) as ours,
        ):
            sides = (
                partial(seconds_of, lambda: torch.cat([*embed(batches)]).cpu()),
                partial(seconds_of, partial(ours.embed, list(pixels) * repeats)),
            )
            race(sides, 1, rounds=1)  # to warm up
            return race(sides, len(pixels) * repeats, options.rounds)


def check_shared_memory(batch_size: int) -> None:
    """A DataLoader keeps two batches there for each worker, and dies obscurely without room."""
    needed = 3 * count_usable_cpus() * batch_size * 224 * 224 * 3
    if Path("/dev/shm").exists() and shutil.disk_usage("/dev/shm").free < needed:
        sys.exit(f"The baseline needs {needed >> 20} MB of /dev/shm; docker has --shm-size.")


def main() -> None:
    names = list(plain_torch.NORMALISATION)
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices", nargs="+", default=["cuda:0"])
    parser.add_argument("--networks", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "tf32", "fp16"]
    )
    parser.add_argument("--images", type=int, default=32768, help="for each device")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=WORK, help="where networks and JPEGs are kept")
    if on_cpu := set(parser.parse_args().devices) == {"cpu"}:
        parser.set_defaults(precisions=["fp32"], images=4, batch_size=2, rounds=1)
    options = parser.parse_args()
    if not on_cpu and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device. `mxinspect devices` says why.")
    check_shared_memory(options.batch_size)

    cards = "the CPU" if on_cpu else ", ".join(map(torch.cuda.get_device_name, options.devices))
    print(
        f"Images a second on {cards}, with {count_usable_cpus()} CPUs "
        f"and torch {torch.__version__}."
    )
    print(f"The batch size is {options.batch_size}. The target is {TARGET} times, end to end.\n")
    print("| Network | Precision | Stage and layouts | PyTorch | mxinspect | Ratio |")
    print("|---" * 6 + "|")
    for name in options.networks:
        for precision in options.precisions:
            Contest(name, precision, options).report()


if __name__ == "__main__":
    main()
