"""The GPU benchmark's baseline: its networks and input pipeline, as a PyTorch user writes them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from mxinspect.types import Array

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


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


class Jpegs(torch.utils.data.Dataset[Array]):
    """Decoded with OpenCV, like ours, and normalised in the workers, as torchvision does it."""

    def __init__(self, folder: Path, name: str) -> None:
        self.paths, self.name = sorted(folder.iterdir()), name

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        cv2.setNumThreads(1)
        image = cv2.cvtColor(cv2.imread(str(self.paths[index])), cv2.COLOR_BGR2RGB)
        if self.name == "arcface50":
            values = (cv2.resize(image, (112, 112)).astype(np.float32) - 127.5) / 128
        else:
            width = 256 * image.shape[1] // image.shape[0]  # the images are landscapes
            left = (width - 224) // 2
            crop = cv2.resize(image, (width, 256))[16:240, left : left + 224]
            values = (crop.astype(np.float32) / 255 - MEAN) / STD
        return np.ascontiguousarray(values.transpose(2, 0, 1))
