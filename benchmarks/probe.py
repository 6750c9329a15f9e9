"""`probe` against `extract` on ResNet-50, as whole processes on the same JPEGs.

python -m benchmarks.probe [IMAGES]
"""

import sys
from statistics import median

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.networks import NETWORKS, checkpoint, jpeg_folder
from benchmarks.speed import OURS, run_mxinspect

ROUNDS = 3


def main(count: int) -> None:
    prefix, images = checkpoint("resnet50", WORK), jpeg_folder(WORK, count)
    command = [*MXINSPECT, "probe", prefix, images, "--preset", NETWORKS["resnet50"].preset]
    pairs = [
        (measure(command), run_mxinspect(prefix, "resnet50", images, OURS)) for _ in range(ROUNDS)
    ]
    for name, runs in zip(("probe", "extract"), zip(*pairs, strict=True), strict=True):
        seconds, peak = median(x.seconds for x in runs), max(x.peak_megabytes for x in runs)
        print(f"{name}: {seconds:.1f} s, {peak:,.0f} MB")
    ratios = sorted(probe.seconds / extract.seconds for probe, extract in pairs)
    print(f"probe takes {median(ratios):.1f} times as long ({ratios[0]:.1f}–{ratios[-1]:.1f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
