"""Measuring how long each layer takes, with ONNX Runtime's profiler."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from mxinspect.engines.network import Network
from mxinspect.engines.onnx_session import open_profiled_session, translate_errors
from mxinspect.graph.node import Node
from mxinspect.program.passes.constants import fold_constants
from mxinspect.program.passes.denormals import flush_denormals
from mxinspect.types import Arrays

_PASSES = 3


def time_layers(network: Network, fed: Arrays) -> dict[Node, float]:
    """Return the seconds that each node takes on one CPU core. No nodes are fused."""
    numbers = count()  # the profile tells nodes apart by their names, which may repeat
    numbered = network.graph.rewrite_nodes(
        lambda node: node if node.is_variable else replace(node, name=f"#{next(numbers)}")
    )
    program = flush_denormals(fold_constants(replace(network, graph=numbered).program))
    durations = defaultdict(list)
    with TemporaryDirectory() as folder:
        session = open_profiled_session(program, Path(folder))
        with translate_errors():
            for _ in range(_PASSES):
                session.run(None, fed)
        del session
        for path in Path(folder).iterdir():
            for event in json.loads(path.read_bytes()):
                durations[event["name"]].append(event["dur"] / 1e6)
    seconds = defaultdict[str, float](float)
    for step in program.steps:
        seconds[step.layer] += min(durations[f"{step.output}_kernel_time"], default=0)
    layers = (node for node in network.graph.nodes if not node.is_variable)
    return {node: seconds[f"#{number}"] for number, node in enumerate(layers)}
