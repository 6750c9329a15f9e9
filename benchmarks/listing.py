"""Time `mxinspect layers` against MXNet's own listing, as whole processes.

Usage: python -m benchmarks.listing [--rounds N] [--nodes N]
"""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.measure import MXINSPECT, WORK, measure
from benchmarks.networks import checkpoint
from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node

MXNET_LISTING = """
import sys, numpy
vars(numpy).setdefault("bool", bool)
import mxnet as mx
mx.nd.load(sys.argv[1] + "-0000.params")
mx.viz.print_summary(mx.sym.load(sys.argv[1] + "-symbol.json"), {"data": (1, 3, 224, 224)})
"""
# Both sides start from cached bytecode, as they do once pip has installed them.
CACHED = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(WORK / "bytecode")}


def compare(commands: dict[str, list[object]], rounds: int) -> dict[str, float]:
    """Print and return each command's median over interleaved rounds, after one to warm up."""
    runs = [{name: measure(c, CACHED) for name, c in commands.items()} for _ in range(rounds + 1)]
    medians = {name: median(run[name].seconds for run in runs[1:]) for name in commands}
    for name, seconds in medians.items():
        peak = max(run[name].peak_megabytes for run in runs[1:])
        print(f"  {name:<32} {seconds:6.3f} s {peak:6.0f} MB")
    return medians


def chain(length: int) -> Path:
    entry = Entry(Node("data"))
    for index in range(length):
        entry = Node.apply("Activation", f"relu{index}", entry, act_type="relu")
    path = WORK / f"chain{length}-symbol.json"
    path.write_text(dump_symbol(Graph((entry,))))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--nodes", type=int, default=50_000, help="the longest chain")
    parser.add_argument("--networks", nargs="+", default=["resnet50", "vgg16"])
    options = parser.parse_args()

    for network in options.networks:
        prefix = checkpoint(network, WORK)
        print(f"{network}, {Path(f'{prefix}-0000.params').stat().st_size / 1e6:.0f} MB of weights")
        commands: dict[str, list[object]] = {"mxinspect layers": [*MXINSPECT, "layers", prefix]}
        if find_spec("mxnet"):
            commands["mx.nd.load and print_summary"] = [sys.executable, "-c", MXNET_LISTING, prefix]
        ours, *others = compare(commands, options.rounds).values()
        for theirs in others:
            print(f"  mxinspect is {theirs / ours:.1f} times as fast")

    print("A chain of nodes")
    lengths = [1, options.nodes // 4, options.nodes // 2, options.nodes]
    commands = {f"{n:,}": [*MXINSPECT, "layers", chain(n), "--shape", "1,8"] for n in lengths}
    start_up, *seconds = compare(commands, min(options.rounds, 3)).values()
    each = (f"{(s - start_up) / n * 1e6:.0f}" for n, s in zip(lengths[1:], seconds, strict=True))
    print(f"  microseconds a node, beyond start-up: {', '.join(each)}")


if __name__ == "__main__":
    main()
