"""Teach the exported demo network white-on-black and black-on-white digits alike.

Nothing here imports mxinspect. Export the network beside this file, and run it:

    mxinspect export models/model-0000 --layer fc8 -o examples/net.py
    python examples/finetune_source.py
"""

from pathlib import Path

import cv2
import net
import torch
from torch.nn import functional

SAMPLES = Path(__file__).parent.parent / "models/samples"
STEPS = 12


def main() -> list[float]:
    """The loss at each step."""
    torch.manual_seed(0)
    paths = sorted(SAMPLES.glob("*/*.png"))[::3]
    digits = [cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB) for path in paths]
    images = torch.cat([net.preprocess(x) for x in (*digits, *(255 - x for x in digits))])
    labels = torch.tensor([int(path.parent.name) for path in paths] * 2)

    network = net.load().train()  # BatchNorm follows the new images, and Dropout is on
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
    losses = []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = functional.cross_entropy(network(images), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f} in {STEPS} steps.")
    return losses


if __name__ == "__main__":
    main()
