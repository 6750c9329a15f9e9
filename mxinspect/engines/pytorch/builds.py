"""Which NVIDIA cards a build of torch has kernels for. This module does not import torch."""

import re
from collections.abc import Sequence

Capability = tuple[int, int]

# Jetson modules, which do not run the binaries of other cards of their generation.
_JETSONS = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
_MAXWELL, _TURING, _BLACKWELL = (5, 0), (7, 5), (10, 0)


def has_kernels(architectures: Sequence[str], card: Capability) -> bool:
    """Return whether a build runs on a card, given its `torch.cuda.get_arch_list()`.

    A list that names no NVIDIA architecture, such as that of a ROCm build, is not judged.
    """
    verdicts = []
    for name in architectures:
        if match := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name):
            is_binary, built, suffix = match[1] == "sm", (int(match[2]), int(match[3])), match[4]
            if suffix == "a" or (is_binary and card in _JETSONS):
                verdicts.append(card == built)
            elif suffix == "f" or is_binary:
                verdicts.append(card >= built and card[0] == built[0])
            else:  # PTX, which the driver compiles for any later card
                verdicts.append(card >= built)
    return any(verdicts) or not verdicts


def recommend_build(card: Capability, version: str) -> str:
    """Return advice on the build to install for a card that this `version` of torch cannot run."""
    if card in _JETSONS:
        return "install NVIDIA's build of torch for Jetson"
    if card < _MAXWELL:
        return "no current build supports a GPU this old"
    if card < _TURING:
        return (
            "install the CUDA 12.6 build with `pip install --force-reinstall "
            f"torch=={version.partition('+')[0]} --index-url https://download.pytorch.org/whl/cu126`"
        )
    if card < _BLACKWELL:
        return "install a standard CUDA build from pytorch.org"
    return "install the newest build from pytorch.org, for CUDA 13.0 or later"
