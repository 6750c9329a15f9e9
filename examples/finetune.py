"""Give the demo network a new head that tells odd digits from even, and fine-tune both.

Run `python examples/finetune.py`. It needs the torch extra, and uses a GPU if there is one.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

import mxinspect

MODELS = Path(__file__).parent.parent / "models"
STEPS = 25


def main() -> tuple[float, float]:
    """The accuracy on held-out digits before and after training."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    paths = sorted(MODELS.glob("samples/*/*.png"))
    pixels = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths])
    images = torch.tensor(pixels[:, None], dtype=torch.float32, device=device)  # raw: 0 to 255
    labels = torch.tensor([int(path.parent.name) % 2 for path in paths], device=device)
    training, held_out = slice(0, None, 2), slice(1, None, 2)

    backbone = mxinspect.load(MODELS / "model-0000")["relu7"].to_torch(shape=(1, 1, 28, 28))
    head = nn.Linear(64, 2)
    network = nn.Sequential(backbone, head).to(device)
    optimiser = torch.optim.Adam(
        [{"params": backbone.parameters(), "lr": 1e-5}, {"params": head.parameters(), "lr": 1e-2}]
    )

    @torch.no_grad()
    def accuracy() -> float:
        return (network(images[held_out]).argmax(1) == labels[held_out]).float().mean().item()

    before = accuracy()
    for _ in range(STEPS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[training]), labels[training]).backward()
        optimiser.step()
    after = accuracy()
    print(f"Held-out accuracy on {device}: {before:.0%} before, {after:.0%} after.")
    return before, after


if __name__ == "__main__":
    main()
