"""Splitting a Program into MXNet's layers again, and running each as a torch module."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from mxinspect.engines.network import Network
from mxinspect.engines.pytorch.interpreter import Interpreter
from mxinspect.graph.node import Node
from mxinspect.ops.base import Target
from mxinspect.ops.passthrough import Dropout
from mxinspect.program.builder import Value
from mxinspect.program.program import Program, Step


class _KeptDropout(Dropout):
    """A Dropout that stays a layer of the torch module, where a plain one disappears."""

    def lower(self, out: Target, data: Value) -> Value:
        """Add an Identity step, so that the Dropout has a step in the Program."""
        return super().lower(out, data).op("Identity")


def mark_layers(network: Network) -> Network:
    """Give each layer a unique name by adding `#number`, and give each Dropout a step."""
    numbers = count()

    def mark_node(node: Node) -> Node:
        if node.is_variable:
            return node
        operator = _KeptDropout(node.attrs) if type(node.operator) is Dropout else node.operator
        return replace(node, name=f"{node.name}#{next(numbers)}", operator=operator)

    return replace(network, graph=network.graph.rewrite_nodes(mark_node))


def get_original_name(layer: str) -> str:
    """Return the MXNet name of a layer that `mark_layers` renamed."""
    return layer.rpartition("#")[0]


class Layer(nn.Module):
    """One MXNet layer. It is called with its inputs, and then the weights of its parent."""

    _probe: Tensor

    def __init__(self, node: Node, program: Program) -> None:
        super().__init__()
        self.inputs, self.outputs = program.inputs, tuple(program.outputs)
        self._interpreter = Interpreter(program)
        shown = node.operator.summary_attrs if node.operator else ()
        self._op, self._settings = node.op, {key: node.setting(key) for key in shown}
        # This buffer follows `.to()`, so it gives the device and dtype even without weights.
        self.register_buffer("_probe", torch.empty(0, dtype=torch.float32), persistent=False)
        for index, name in enumerate(self._interpreter.needed_constants):
            tensor = torch.from_numpy(np.array(program.constants[name], order="C"))
            self.register_buffer(f"_constant{index}", tensor, persistent=False)

    def forward(self, *inputs: Any) -> Any:
        if isinstance(inputs[0], fx.Proxy):  # trace it as one node, like torch's own layers
            tracer: Any = inputs[0].tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), inputs, {})
        values = dict(zip(self.inputs, inputs, strict=True))
        for index, name in enumerate(self._interpreter.needed_constants):
            values[name] = getattr(self, f"_constant{index}")
        results = self._interpreter.run(values, self._probe.device, self._probe.dtype)
        return results[self.outputs[0]] if len(results) == 1 else tuple(results.values())

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self._settings.items())

    def _get_name(self) -> str:
        """Return the name that torch prints for this module."""
        return self._op


def split_by_layer(program: Program) -> Iterator[tuple[str, Program]]:
    """Yield each layer's name and a Program of its steps alone.

    Each of these Programs computes the batch-dependent sizes itself, so that they stay on the host.
    """
    layers: dict[str, list[Step]] = defaultdict(list)
    for step in program.steps:
        layers[step.layer].append(step)
    size_steps, results = layers.get("", []), set(program.outputs.values())
    for layer, steps in layers.items():
        outputs = {
            value: value
            for step in steps
            for value in step.outputs
            if value in results or (layer and any(x.layer != layer for x in program.readers[value]))
        }
        if not outputs:  # the steps that compute sizes, unless a size is an output
            continue
        own = (*size_steps, *steps) if layer else tuple(size_steps)
        kept = replace(program, steps=own, outputs=outputs, constants={}).pruned()
        in_order = sorted(kept.steps, key=lambda step: not step.layer)
        read = dict.fromkeys(x for step in in_order for x in step.inputs if x not in kept.producers)
        fixed = [x for x in read if x in program.constants and x not in program.weights]
        inputs = sorted(filter(None, read), key=program.weights.__contains__)
        constants = {name: program.constants[name] for name in fixed}
        taken = tuple(name for name in inputs if name not in constants)
        yield layer, replace(kept, inputs=taken, constants=constants)
