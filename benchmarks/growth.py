"""How the time of `extract` grows with the size of the graph.

python -m benchmarks.growth [--nodes 5000 50000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import MXINSPECT, measure
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node

WIDTH = 4
NODES_PER_BLOCK = 5


def write_chain(prefix: Path, nodes: int) -> None:
    """Write residual blocks whose dense layers are so narrow that they take no time to compute."""
    random, x, weights = np.random.default_rng(0), Entry(Node("data")), {}
    for block in range(nodes // NODES_PER_BLOCK):
        own = {f"fc{block}_weight": (WIDTH, WIDTH), f"fc{block}_bias": (WIDTH,)}
        weights |= {name: random.normal(0, 1e-3, s).astype(np.float32) for name, s in own.items()}
        variables = (Entry(Node(name)) for name in own)
        y = Node.apply("FullyConnected", f"fc{block}", x, *variables, num_hidden=WIDTH)
        y = Node.apply("Activation", f"relu{block}", y, act_type="relu")
        x = Node.apply("elemwise_add", f"sum{block}", x, y)
    write_checkpoint(prefix, Graph((Node.apply("tanh", "last", x),)), weights)


def seconds_to_extract(nodes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_chain(prefix := Path(folder, "chain"), nodes)
        np.save(inputs := Path(folder, "x.npy"), np.ones((4, WIDTH), np.float32))
        options = "--layer", "last", "-o", Path(folder, "rows.h5")
        return measure([*MXINSPECT, "extract", prefix, inputs, *options]).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=(5_000, 50_000))
    few, many = parser.parse_args().nodes
    start_up, short, long = map(seconds_to_extract, (NODES_PER_BLOCK, few, many))
    print(f"Start-up {start_up:.1f} s; {few:,} nodes {short:.1f} s; {many:,} nodes {long:.1f} s")
    net = (long - start_up) / (short - start_up)
    print(f"{many / few:.0f}x the nodes: {long / short:.1f}x the time, {net:.1f}x after start-up")


if __name__ == "__main__":
    main()
