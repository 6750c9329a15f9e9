"""Seeded random uses of each operator. The `cases_*` modules beside this one register them."""

from collections import defaultdict
from dataclasses import dataclass, field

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


def case(*operators):
    """Register `generate(random, op) -> Case` for operators, by canonical name."""

    def register(generate):
        for op in operators:
            GENERATORS[op].append(generate)
        return generate

    return register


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
