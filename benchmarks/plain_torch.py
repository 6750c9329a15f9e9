"""The GPU benchmark's baseline: networks and input pipeline, as a careful PyTorch user's."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from mxinspect.engines.pytorch.flags import set_math_flags
from mxinspect.types import Array

NORMALISATION = {
    "resnet50": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "arcface50": ((127.5,), (128.0,)),
}
AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def conv_norm(channels: int, filters: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters, 2e-5))


class Residual(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def resnet50() -> nn.Module:
    relu = nn.ReLU(inplace=True)
    layers, channels = [conv_norm(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)], 64
    for filters, units in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for unit in range(units):
            stride, wide = 1 if unit or filters == 64 else 2, 4 * filters
            branch = [conv_norm(channels, filters, 1, stride), relu]
            branch += [conv_norm(filters, filters, 3), relu, conv_norm(filters, wide, 1)]
            shortcut = nn.Identity() if unit else conv_norm(channels, wide, 1, stride)
            layers += [Residual(branch, shortcut), relu]
            channels = wide
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def arcface50() -> nn.Module:
    layers, channels = [conv_norm(3, 64, 3), nn.PReLU(64)], 64
    for filters, units in ((64, 3), (128, 4), (256, 14), (512, 3)):
        for unit in range(units):
            branch = [nn.BatchNorm2d(channels, 2e-5), conv_norm(channels, filters, 3)]
            branch += [nn.PReLU(filters), conv_norm(filters, filters, 3, 1 if unit else 2)]
            layers.append(
                Residual(branch, nn.Identity() if unit else conv_norm(channels, filters, 1, 2))
            )
            channels = filters
    head = nn.Flatten(), nn.Linear(512 * 7 * 7, 512), nn.BatchNorm1d(512, 2e-5)
    return nn.Sequential(*layers, nn.BatchNorm2d(512, 2e-5), *head)


def network(name: str, weights: Mapping[str, Array]) -> nn.Module:
    """With the checkpoint's weights, whose layers are numbered in the order that they are made."""
    stems = {nn.Conv2d: "convolution", nn.BatchNorm2d: "batchnorm", nn.PReLU: "leakyrelu"}
    named = {nn.Linear: "pre_fc1", nn.BatchNorm1d: "fc1"}
    spelled = {"weight": "gamma", "bias": "beta"}
    spelled |= {"running_mean": "moving_mean", "running_var": "moving_var"}
    built, counts = {"resnet50": resnet50, "arcface50": arcface50}[name](), Counter[type]()
    for layer in built.modules():
        if (kind := type(layer)) in stems or kind in named:
            counts[kind] += 1
            prefix = named.get(kind) or f"{stems[kind]}{counts[kind]}"
            for key, tensor in layer.state_dict().items():
                if key in spelled:
                    stored = weights.get(f"{prefix}_{key}", weights.get(f"{prefix}_{spelled[key]}"))
                    tensor.copy_(torch.from_numpy(stored))
    return built.eval()


class Embedder:
    """Takes bytes, normalises them on the device, and convolves autotuned in one of LAYOUTS."""

    def __init__(
        self, name: str, weights: Mapping[str, Array], device: str, precision: str, layout: str
    ) -> None:
        self.device, self.precision = torch.device(device), precision
        self.layout = LAYOUTS[layout]
        self.network = network(name, weights).to(device, memory_format=self.layout)
        self.mean, self.std = (
            torch.tensor(numbers, device=device).view(-1, 1, 1) for numbers in NORMALISATION[name]
        )

    def __call__(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """The rows stay on the device, so that nothing waits for them."""
        narrow = AUTOCAST.get(self.precision)
        with (
            torch.inference_mode(),
            set_math_flags(self.precision == "tf32", autotune=True),
            torch.autocast(self.device.type, narrow, enabled=narrow is not None),
        ):
            for batch in batches:
                pixels = batch.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
                pixels = pixels.contiguous(memory_format=self.layout)
                yield self.network((pixels - self.mean) / self.std).float()


class Jpegs(torch.utils.data.Dataset[Array]):
    """Decoded with OpenCV, like ours."""

    def __init__(self, paths: list[Path], name: str) -> None:
        self.paths, self.name = paths, name

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        cv2.setNumThreads(1)
        image = cv2.imread(str(self.paths[index]))
        if self.name == "arcface50":
            image = cv2.resize(image, (112, 112))
        else:
            width = 256 * image.shape[1] // image.shape[0]  # the images are landscapes
            left = (width - 224) // 2
            image = cv2.resize(image, (width, 256))[16:240, left : left + 224]
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


@dataclass(frozen=True)
class Job:
    """A process for each device, as torchrun would start, with a DataLoader over its share."""

    name: str
    weights: Mapping[str, Array]
    precision: str
    layout: str
    devices: list[str]
    batch_size: int
    cpus: int

    def run(self, images: Path, folder: Path) -> float:
        """Returns the seconds from the first batch to the last row. Each process saves RANK.npz."""
        ready = torch.multiprocessing.get_context("spawn").Barrier(len(self.devices))
        torch.multiprocessing.spawn(self._work, (images, folder, ready), len(self.devices))
        begun, ended = zip(*(np.load(path)["times"] for path in folder.glob("*.npz")), strict=True)
        return max(ended) - min(begun)

    def _work(self, rank: int, images: Path, folder: Path, ready: Barrier) -> None:
        device, count = self.devices[rank], len(self.devices)
        if device != "cpu":
            torch.cuda.set_device(device)
        embed = Embedder(self.name, self.weights, device, self.precision, self.layout)
        loader = torch.utils.data.DataLoader(
            Jpegs(sorted(images.iterdir())[rank::count], self.name),
            self.batch_size,
            num_workers=-(-self.cpus // count),
            pin_memory=device != "cpu",
            persistent_workers=True,  # so that their end is not timed
            multiprocessing_context="spawn",
        )
        ready.wait()
        batches = embed(loader)
        first = next(batches)
        first.cpu()  # waits for it
        begun = time.time()
        rows = torch.cat([first, *batches]).cpu().numpy()
        np.savez(folder / f"{rank}.npz", rows=rows, times=[begun, time.time()])
