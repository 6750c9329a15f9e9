"""Trial runs: short passes on one device, made to learn how a network behaves or to check it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from mxinspect.engines.base import Engine, Goal
from mxinspect.engines.network import FP32, Network, Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.types import Array, Arrays, Shape


@contextmanager
def open_engine(
    network: Network, precision: Precision, resources: Resources, goal: Goal = Goal.LATENCY
) -> Iterator[Engine]:
    """Open an engine on the first of the devices, and close it afterwards."""
    kind = choose_engine(network, precision.name, resources)
    with closing(kind(network, precision, resources.devices[0], resources, goal)) as engine:
        yield engine


def run_once(
    network: Network,
    fed: Arrays,
    resources: Resources,
    precision: Precision = FP32,
    goal: Goal = Goal.LATENCY,
) -> Arrays:
    """Open an engine, run one forward pass, and return its outputs."""
    with open_engine(network, precision, resources, goal) as engine:
        return engine.run(fed)


def run_in_onnxruntime(network: Network, fed: Arrays, goal: Goal = Goal.LATENCY) -> Arrays:
    return run_once(network, fed, Resources(engine="onnxruntime", winograd=False), goal=goal)


def run_unoptimised_in_torch(network: Network, fed: Arrays) -> Arrays:
    from mxinspect.engines.pytorch.interpreter import HOST, Interpreter, as_tensor

    interpreter = Interpreter(network.program)
    arrays = {name: network.program.constants[name] for name in interpreter.needed_constants} | fed
    results = interpreter.run({name: as_tensor(x) for name, x in arrays.items()}, HOST)
    return {name: result.numpy() for name, result in results.items()}


def get_trial_resources(engine: str = "auto") -> Resources:
    """Return CPU resources on which a network opens quickly. `engine` is the caller's choice.

    Winograd's weights take longer to prepare than they save in a few passes.
    """
    return Resources(engine="mxnet" if engine == "mxnet" else "auto", winograd=False)


def make_seeded_inputs(network: Network, rows: int | None = None, seed: int = 0) -> Arrays:
    """Return random inputs for a network: a batch of `rows`, or else of the feeds' own shapes.

    The values are small whole numbers, which suit pixels, token ids and sequence lengths alike.
    """
    random = np.random.default_rng(seed)
    fed = {}
    for name, shape in network.get_input_shapes(rows).items():
        dtype = network.feeds[name].dtype
        highest = 255 if dtype == np.uint8 else 4
        fed[name] = random.integers(1, highest, shape, endpoint=True).astype(dtype)
    return fed


def make_seeded_pixels(shape: Shape) -> Array:
    """Return random pixel values from 0 to 255, the same at every call."""
    return np.random.default_rng(0).integers(0, 256, shape)
