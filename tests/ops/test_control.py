"""Loops and branches against live MXNet, on each engine that runs Programs."""

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.symbol import parse_symbol
from mxinspect.errors import UnsupportedError
from tests.networks import noise
from tests.support import assert_close, need_module

WEIGHTS = {"cell_weight": noise(4, 4, seed=1), "cell_bias": noise(4, seed=2)}


def cell(sym, x):
    weight, bias = (sym.var(name, shape=array.shape) for name, array in WEIGHTS.items())
    return sym.FullyConnected(x, weight, bias, num_hidden=4).tanh()


def recurrence(sym, data):
    """Two sequences, two states, and a value from outside."""
    steps, outside = data.swapaxes(0, 1), data.max(axis=1)

    def step(items, states):
        new = cell(sym, items[0] * items[1] + states[0]) + outside
        return [new, new.sum(axis=1)], [new, states[1] + states[0]]

    starts = [data.mean(axis=1), data.min(axis=1)]
    sequences, finals = sym.contrib.foreach(step, [steps, steps.flip(0)], starts)
    return [*sequences, *finals]


def scalars(sym, data):
    def step(item, total):
        return item * total, total + item

    return sym.contrib.foreach(step, data.sum(axis=(0, 2)), data.mean())


def until_large(sym, data):
    """It stops at once, on the way or never, by the data. The condition can come true again."""

    def step(count, x):
        return [], [count + 1, cell(sym, x) + x]

    def goes_on(count, x):
        return count != data.max().floor()

    return sym.contrib.while_loop(goes_on, step, [sym.zeros(1), data.mean(axis=1)], 5)[1]


def every_step(sym, data):
    def step(count, x):
        return x * 2, [count + 1, cell(sym, x)]

    start = [sym.zeros(1), data.mean(axis=1)]
    sequence, finals = sym.contrib.while_loop(lambda count, x: count < 9, step, start, 3)
    return [sequence, *finals]


def branches(sym, data):
    """The branch not taken may hold NaN."""
    x = data.mean(axis=1)
    return sym.contrib.cond(
        data.max() > 2, lambda: [cell(sym, x), x + 1], lambda: [(2 - data).sqrt().sum(axis=1), -x]
    )


def nested(sym, data):
    def inner(item, state):
        return [], sym.broadcast_mul(cell(sym, state), item.reshape((-1, 1)))

    def outer(items, state):
        return [], sym.contrib.foreach(inner, items, state)[1]

    _, final = sym.contrib.foreach(outer, data.transpose((1, 2, 0)), data.mean(axis=1))
    return [final, final.sum(axis=1)]


def extractor_of(symbol, engine):
    model = mxinspect.Model(Checkpoint(parse_symbol(symbol.tojson()), WEIGHTS))
    return mxinspect.Extractor(model, symbol.list_outputs(), engine=engine)


@pytest.mark.filterwarnings("ignore:Cannot decide type")
@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
@pytest.mark.parametrize("build", [recurrence, scalars, until_large, every_step, branches, nested])
def test_control_flow_equals_mxnet(mx, build, engine):
    need_module(engine)
    symbol = mx.sym.Group(list(build(mx.sym, mx.sym.var("data"))))
    block = mx.gluon.SymbolBlock(symbol, [mx.sym.var(n) for n in symbol.list_inputs()])
    with extractor_of(symbol, engine) as extractor:
        for seed, (rows, highest) in enumerate([(1, 0.5), (2, 1.5), (3, 3.5), (7, 8.5)]):
            data = np.random.default_rng(seed).uniform(-1, 1, (rows, 3, 4)).astype(np.float32)
            data *= highest / data.max()
            known = WEIGHTS | {"data": data}
            expected = block(*(mx.nd.array(known[name]) for name in symbol.list_inputs()))
            actual = extractor.forward({"data": data})
            for ours, theirs in zip(actual.values(), expected, strict=True):
                assert_close(ours, theirs.asnumpy())


def test_steps_that_never_ran_are_zero(mx):
    sequence, _ = mx.sym.contrib.while_loop(
        lambda x: x.sum() < 3, lambda x: (x * 2, [x + 1]), [mx.sym.var("data")], 4
    )
    with extractor_of(sequence, "onnxruntime") as extractor:
        (steps,) = extractor.forward({"data": np.ones((1, 1), np.float32)}).values()
    assert steps.ravel().tolist() == [2, 4, 0, 0]


@pytest.mark.parametrize(
    ("step", "most", "reason"),
    [
        (lambda x: x.tile((1, 2)), 3, "shape cannot be inferred"),
        (lambda x: x + 1, 10**9, "a loop of over 100 operations"),
    ],
)
def test_a_loop_that_cannot_be_written_out_is_refused(mx, step, most, reason, monkeypatch):
    monkeypatch.setattr("mxinspect.graph.lowering._MAX_STEPS", 100)
    _, (final,) = mx.sym.contrib.while_loop(
        lambda x: x.sum() < 3, lambda x: ([], [step(x)]), [mx.sym.var("data")], most
    )
    with pytest.raises(UnsupportedError, match=reason):
        extractor_of(final, "onnxruntime").forward({"data": noise(1, 2)})
