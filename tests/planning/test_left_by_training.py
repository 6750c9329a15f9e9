"""Checkpoints as training leaves them: with a batch, states or gates where weights are expected."""

import numpy as np
import pytest

import mxinspect
from mxinspect.engines.mxnet_engine import MxnetEngine
from mxinspect.errors import ShapeError, UnsupportedError
from mxinspect.ops.base import REGISTRY
from mxinspect.ops.undescribed import ONLY_IN_MXNET
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import assert_close

ROWS, STEPS, WIDTH = 3, 4, 5


def embed(model, inputs):
    with mxinspect.Extractor(model, model.list_outputs()) as extractor:
        (rows,) = extractor.embed(inputs).values()
    return rows


@pytest.mark.parametrize("name", ["data", "features"])
def test_batch_stored_among_the_weights_is_an_input(name, tmp_path, caplog):
    weight, mean, x = noise(2, 6), noise(1, 6, seed=1), noise(ROWS, 6, seed=2)
    head = dense("fc", apply("broadcast_sub", "centred", variable(name), variable("mean")), 2)
    model = model_of(head, fc_weight=weight, mean=mean, **{name: noise(8, 6)})
    assert_close(forward(model, {name: x})[0], (x - mean) @ weight.T)
    assert f"Ignoring the stored values of {name}" in caplog.text
    assert model.info().inputs[0].shape == (1, 6)

    mxinspect.export(model, tmp_path / "net")
    assert sorted(mxinspect.load(tmp_path / "net").get_params()[0]) == ["fc_weight", "mean"]


def test_both_stored_inputs_of_two_towers_are_inputs():
    head = apply("elemwise_mul", "score", *(dense(n, variable(f"{n}_in"), 2) for n in "ab"))
    stored = {name: noise(2, 3) for name in ("a_weight", "b_weight", "a_in", "b_in")}
    assert [found.name for found in model_of(head, **stored).info().inputs] == ["a_in", "b_in"]


def test_learned_constant_stays_a_weight_and_says_so_if_it_is_passed(caplog):
    head = apply("broadcast_add", "sum", dense("q", variable("query"), 2), variable("data"))
    query, weight, x = noise(1, 3), noise(2, 3), noise(ROWS, 2)
    model = model_of(head, query=query, q_weight=weight)
    assert_close(forward(model, {"data": x})[0], x + query @ weight.T)
    with pytest.raises(mxinspect.InputError, match="query is a weight"):
        forward(model, {"data": x, "query": -query})
    rows = mxinspect.Extractor(model, "sum").embed({"data": x, "query": noise(ROWS, 3)})
    assert_close(rows["sum"], x + query @ weight.T)
    assert "query come from the checkpoint" in caplog.text


def test_second_map_of_nearest_upsampling_is_an_input(mx, tmp_path):
    maps = mx.sym.var("small"), mx.sym.var("large")
    mx.sym.UpSampling(*maps, scale=2, sample_type="nearest").save(str(tmp_path / "up-symbol.json"))
    small, large = noise(1, 1, 2, 2), noise(1, 1, 4, 4)
    (result,) = forward(mxinspect.load(tmp_path / "up"), {"small": small, "large": large})
    assert_close(result, np.hstack([small.repeat(2, 2).repeat(2, 3), large]))


def test_verify_fails_a_model_that_ignores_its_input(cli, tmp_path):
    for scalar in (0, 1):
        head = dense("fc", apply("_mul_scalar", "scaled", variable("data"), scalar=scalar), 2)
        mxinspect.export(model_of(head, fc_weight=noise(2, 6)), tmp_path / f"m{scalar}")
        outcome = cli("verify", tmp_path / f"m{scalar}", "--against", "onnxruntime")
        assert (outcome.status, "IGNORES ITS INPUT" in outcome.out) == (1 - scalar, not scalar)


def stacked(mx, *cells):
    stack = mx.rnn.SequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


MAPS = {"input_shape": (1, 2, 3, 3), "num_hidden": 2}
CELLS = {
    "plain": lambda mx: mx.rnn.RNNCell(WIDTH),
    "gru": lambda mx: mx.rnn.GRUCell(WIDTH),
    "two lstms": lambda mx: stacked(mx, *(mx.rnn.LSTMCell(WIDTH, f"l{i}_") for i in range(2))),
    "conv lstm": lambda mx: mx.rnn.ConvLSTMCell(**MAPS),
    "conv gru": lambda mx: mx.rnn.ConvGRUCell(**MAPS),
    "fused lstm": lambda mx: mx.rnn.FusedRNNCell(WIDTH, 2, "lstm", bidirectional=True),
    "fused gru": lambda mx: mx.rnn.FusedRNNCell(WIDTH, 2, "gru"),
    "fused plain": lambda mx: mx.rnn.FusedRNNCell(WIDTH, 1, "rnn_tanh", bidirectional=True),
}


@pytest.mark.filterwarnings("ignore:NTC layout")
@pytest.mark.parametrize("kind", CELLS)
def test_cell_saved_gate_by_gate_starts_at_zero_unless_given_states(mx, kind, tmp_path, caplog):
    cell = CELLS[kind](mx)
    shapes = {f"s{i}": tuple(n or ROWS for n in s) for i, s in enumerate(cell.state_shape)}
    x = noise(ROWS, STEPS, *((2, 3, 3) if "conv" in kind else (2,)))
    starts = [mx.sym.var(name) for name in shapes]
    symbol = cell.unroll(STEPS, mx.sym.var("data"), starts, merge_outputs=True)[0]
    sizes = zip(symbol.list_arguments(), symbol.infer_shape(data=x.shape, **shapes)[0], strict=True)
    arrays = {name: noise(*size, seed=i) / 2 for i, (name, size) in enumerate(sizes)} | {"data": x}
    states = {name: arrays[name] for name in shapes}

    def in_mxnet(given):
        bound = {name: mx.nd.array(array) for name, array in (arrays | given).items()}
        return symbol.bind(mx.cpu(), bound).forward()[0].asnumpy()

    # The first state is stored as well, as the last batch of training left it.
    stored = {n: mx.nd.array(arrays[n]) for n in arrays if n == "s0" or n not in ("data", *shapes)}
    mx.rnn.save_rnn_checkpoint(cell, str(tmp_path / "rnn"), 0, symbol, stored, {})
    model = mxinspect.load(tmp_path / "rnn")
    with mxinspect.Extractor(model, model.list_outputs()) as extractor:
        (given,) = extractor.forward({"data": x, **states}).values()
        assert "at zero" not in caplog.text
        (omitted,) = extractor.forward({"data": x}).values()
        (rows,) = extractor.embed(x).values()
    assert caplog.text.count("at zero") == 1
    assert_close(given, in_mxnet({}))
    assert_close(omitted, in_mxnet({name: 0 * state for name, state in states.items()}))
    assert_close(rows, omitted)
    by_row = {name: np.moveaxis(state, int("fused" in kind), 0) for name, state in states.items()}
    assert_close(embed(model, {"data": x, **by_row}), given)


def baked(how):
    data = variable("data")
    if how == "rows":
        return apply("Reshape", "baked", data, shape=(4, -1))
    if how == "rows times steps":
        steps = apply("relu", "steps", apply("Reshape", "baked", data, shape=(12, 2)))
        return apply("Reshape", "rows", steps, shape=(-1, 6))
    if how == "zeros":
        zeros = apply("_zeros", "zeros", shape=(4, 3, 2))
        return apply("elemwise_add", "baked", data, zeros)
    return apply("elemwise_add", "baked", data, variable("offset"))


@pytest.mark.parametrize("how", ["rows", "rows times steps", "zeros", "stored"])
def test_batch_size_in_the_graph_is_found_and_padded(how):
    weight, x = noise(2, 6), np.abs(noise(7, 3, 2))
    offset = np.zeros((4, 3, 2), np.float32)
    model = model_of(dense("fc", baked(how), 2), fc_weight=weight, offset=offset)
    assert_close(embed(model, x), x.reshape(7, 6) @ weight.T)
    with pytest.raises(ShapeError, match="fixes the batch size at 4, not 7"):
        forward(model, {"data": x})


def test_image_size_is_solved_at_the_batch_size_in_the_graph():
    maps = apply(
        "Convolution", "c", variable("data"), variable("w"), kernel=(3, 3), num_filter=2, no_bias=1
    )
    head = dense("fc", apply("Reshape", "baked", maps, shape=(4, -1)), 5)
    model = model_of(head, w=noise(2, 3, 3, 3), fc_weight=noise(5, 72))
    assert model.info().inputs[0].shape == (4, 3, 8, 8)
    assert embed(model, np.zeros((5, 8, 8, 3), np.uint8)).shape == (5, 5)


@pytest.mark.parametrize("engine", ["onnxruntime", "mxnet"])
def test_activation_that_a_fork_fused_into_batch_norm(engine, request):
    if engine == "mxnet":
        request.getfixturevalue("mx")
    stored = dict.fromkeys(("gamma", "beta", "mean", "var"), np.ones(2, np.float32))
    head = apply("BatchNorm", "bn", *map(variable, ("data", *stored)), act_type="relu", eps=3)
    x = 4 * noise(8, 2)
    (result,) = forward(model_of(head, **stored), {"data": x}, engine=engine)
    assert_close(result, np.maximum((x - 1) / 2 + 1, 0))


@pytest.mark.parametrize(
    ("op", "attrs", "mxnet_has_it"),
    [
        ("_linalg_inverse", {}, True),
        ("ForkedPooling", {}, False),
        ("Custom", {"op_type": "mine"}, False),
        ("Activation", {"act_type": "relu", "forked": 1}, False),
    ],
)
def test_mxnet_is_advised_only_if_it_could_load_the_graph(op, attrs, mxnet_has_it, monkeypatch):
    monkeypatch.setattr(MxnetEngine, "is_installed", lambda: False)
    model = model_of(apply(op, "odd", variable("data"), **attrs))
    assert (not model.info().engines["mxnet"].unsupported) == mxnet_has_it
    with pytest.raises(UnsupportedError) as raised:
        forward(model, {"data": noise(2, 2)})
    assert ("'mxnet' extra" in str(raised.value)) == mxnet_has_it


def test_operators_said_to_be_only_in_mxnet_are_in_it(mx):
    registered = set(mx.operator.get_all_registered_operators())
    assert registered >= ONLY_IN_MXNET
    rest = registered - ONLY_IN_MXNET - REGISTRY.keys()
    parts = ("backward", "update", "Custom", "_Native", "_NDArray")
    assert [name for name in rest if not any(part in name for part in parts)] == []
