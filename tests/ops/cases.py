"""Seeded random uses of each operator. The `cases_*` modules beside this one register them."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np

GENERATORS = defaultdict(list)


@dataclass
class Case:
    inputs: list
    attrs: dict = field(default_factory=dict)
    weights: tuple = ()
    """The positions of inputs to store in the checkpoint, besides the operator's own weights."""
    oracle: object = None
    """`oracle(mx, *arrays)` gives the outputs where MXNet's plain CPU path cannot."""
    is_np_shape: bool = False
    subgraphs: tuple = ()
    """As JSON documents."""
    is_mkldnn: bool = False
    """Whether only MKLDNN has the kernel. Integers may then be a quantisation step apart."""

    def symbol_json(self, op):
        """A graph of this one node, whose inputs are in0, in1, ..."""
        count = len(self.inputs)
        variables = [{"op": "null", "name": f"in{i}", "inputs": []} for i in range(count)]
        node = {
            "op": op,
            "name": "node",
            "attrs": {key: str(value) for key, value in self.attrs.items()},
            "inputs": [[i, 0, 0] for i in range(count)],
            "subgraphs": self.subgraphs,
        }
        mode = {"is_np_shape": ["int", 1]} if self.is_np_shape else {}
        document = {
            "nodes": [*variables, node],
            "arg_nodes": list(range(count)),
            "heads": [[count, 0, 0]],
            "attrs": {"mxnet_version": ["int", 10901], **mode},
        }
        return json.dumps(document)


def case(*operators):
    """Register `generate(random, op) -> Case` for operators, by canonical name."""

    def register(generate):
        for op in operators:
            GENERATORS[op].append(generate)
        return generate

    return register


def covered_operators():
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        import_module(f"{__package__}.{path.stem}")
    return sorted(GENERATORS)


def draw_cases(op, draws):
    """`draws` cases from each generator of `op`, the same ones every time."""
    random = Random(zlib.crc32(op.encode()))
    cases = [generate(random, op) for generate in GENERATORS[op] * draws]
    for drawn in cases:
        drawn.is_np_shape |= op.startswith(("_np_", "_npi_"))
    return cases


class Random:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def int(self, low, high):
        """Both ends included."""
        return int(self.generator.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, rank=None):
        return self.ints(rank or self.int(1, 4), 1, 5)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def array(self, shape, low=-2.0, high=2.0):
        return self.generator.uniform(low, high, shape).astype(np.float32)

    def axes(self, rank, count=None):
        """Distinct axes in any order, some counted from the end."""
        chosen = self.generator.permutation(rank)[: count or self.int(1, rank)]
        return tuple(int(axis) - self.pick(0, rank) for axis in chosen)

    def whole(self, shape, low=-4, high=4, dtype="float32"):
        """Whole numbers, so that ties and zeros are common. Both ends included."""
        return self.generator.integers(low, high, shape, endpoint=True).astype(dtype)

    def dtype(self):
        return self.pick("float32", "float32", "float32", "int32", "int64", "int8", "uint8")

    def tensor(self, shape=None, dtype=None):
        """Of any dtype that models use."""
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype()
        return self.array(shape) if dtype == "float32" else self.whole(shape, -50, 50, dtype)

    def shrunk(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick(size, size, 1) for size in shape)

    def some(self, **attrs):
        """A subset of `attrs`, which leaves the others at their defaults."""
        return {key: value for key, value in attrs.items() if self.int(0, 2)}
