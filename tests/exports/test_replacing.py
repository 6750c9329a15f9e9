"""`Model.with_params` and `--params`, also with weights that PyTorch has trained."""

import pickle
import shutil

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file

import mxinspect
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.checkpoint.making import params_bytes
from tests.exports.source.written import exported, results_of
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import CORPUS, EXHAUSTIVE, ROOT, SAMPLES, assert_close, read_output

DEMO = ROOT / "models/model-0000"
IMAGES = {"data": noise(3, 1, 28, 28) * 80}
SHIFTED = {"fc7_bias": noise(64)}


def test_with_params_gives_a_new_model_and_leaves_the_old(demo, tmp_path):
    (before,), bias = forward(demo["fc7"], IMAGES), demo.get_params()[0]["fc7_bias"]
    given = bias.astype(np.float64) + 1
    tuned = demo["fc7"].with_params({"fc7_bias": given})
    given[:] = 0
    mxinspect.export(tuned, tmp_path / "net")
    for model in (tuned, pickle.loads(pickle.dumps(tuned)), mxinspect.load(tmp_path / "net")):
        assert_close(forward(model, IMAGES)[0], before + 1)
        assert model.get_params()[0]["fc7_bias"].dtype == np.float32
    assert np.array_equal(forward(demo["fc7"], IMAGES)[0], before)


def test_all_wrong_names_and_shapes_are_listed_at_once(demo, cli, tmp_path):
    wrong = {
        "fc8_wieght": noise(1),
        "fc7_bias": noise(3),
        "fc6_bias": noise(1, 128),
    }
    with pytest.raises(mxinspect.CheckpointError) as raised:
        demo.with_params(wrong | {"fc8_bias": np.full(10, 1e300)})
    assert "fc8_bias has values that do not fit" in str(raised.value)
    save_file(wrong, path := tmp_path / "w.safetensors")
    shutil.copy(ROOT / "models/model-symbol.json", tmp_path)
    outcomes = [cli("info", model, "--params", path) for model in (DEMO, tmp_path / "model")]
    assert all(outcome.status for outcome in outcomes)
    for message in (str(raised.value), *(outcome.err for outcome in outcomes)):
        assert all(name in message for name in ("fc8_wieght is not", "fc7_bias is", "fc6_bias is"))


def test_the_wrong_shapes_of_an_mxnet_file_are_listed_at_once_too(demo, cli, tmp_path):
    arguments, auxiliary = demo.get_params()
    arrays = arguments | auxiliary | {"fc6_bias": noise(3), "fc7_bias": noise(3)}
    (path := tmp_path / "w.params").write_bytes(params_bytes(arrays))
    message = cli("extract", DEMO, SAMPLES, "--params", path, "-o", tmp_path / "out.h5").err
    assert all(f"{name} is (3), but" in message for name in ("fc6_bias", "fc7_bias"))


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_a_partial_file_is_applied_over_the_models_own(demo, tmp_path, caplog, suffix):
    tuned, path = demo.with_params(SHIFTED), tmp_path / f"w{suffix}"
    mxinspect.params(tuned, match="fc7*", output=path)
    loaded = mxinspect.load(DEMO, params=path)
    assert np.array_equal(forward(loaded, IMAGES)[0], forward(tuned, IMAGES)[0])
    assert "Taking conv1_1_weight" in caplog.text


def test_a_whole_file_needs_only_the_symbol(demo, tmp_path):
    mxinspect.params(demo, output=tmp_path / "w.safetensors")
    symbol = shutil.copy(ROOT / "models/model-symbol.json", tmp_path)
    loaded = mxinspect.load(symbol, params=tmp_path / "w.safetensors")
    assert np.array_equal(forward(loaded, IMAGES)[0], forward(demo, IMAGES)[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_complete_npz_is_read_as_a_params_file_is(demo, tmp_path, dtype):
    arguments, auxiliary = demo.get_params()
    others = {"step": noise(1), "fc8_weight": noise(3, 64)}
    arrays = {name: x.astype(dtype) for name, x in (arguments | auxiliary | others).items()}
    np.savez(tmp_path / "w.npz", **arrays)
    (tmp_path / "w.params").write_bytes(params_bytes(arrays))
    models = (mxinspect.load(DEMO, params=tmp_path / name) for name in ("w.npz", "w.params"))
    first, second = (Cut(view_of(model), "fc7").hashes for model in models)
    assert first == second


def test_new_weights_never_overwrite_the_file_that_they_are_applied_over(demo, tmp_path):
    _, own, _ = mxinspect.export(demo, tmp_path / "net")
    mxinspect.params(demo, output=(whole := tmp_path / "w.safetensors"))
    with pytest.raises(mxinspect.UsageError, match="one of the inputs"):
        mxinspect.params(tmp_path / "net", params=whole, output=own, overwrite=True)


def test_weights_that_would_be_ignored_are_an_error(demo):
    with pytest.raises(mxinspect.UsageError, match="has its weights already"):
        mxinspect.params(demo, params=f"{DEMO}.params")
    with pytest.raises(mxinspect.CheckpointError, match="twice"):
        demo.with_params(SHIFTED | {"arg:fc7_bias": noise(64)})


def test_an_output_never_confuses_the_new_weights_with_the_old(demo, cli, tmp_path):
    for name in ("model-symbol.json", "model-0000.params"):
        shutil.copy(ROOT / "models" / name, tmp_path)
    save_file(SHIFTED, weights := tmp_path / "w.safetensors")
    images, query = SAMPLES / "7", SAMPLES / "7/027.png"
    command = "extract", tmp_path / "model-0000", images, "-l", "fc7", "-o", tmp_path / "file.h5"
    assert cli(*command, "--params", weights).status == 0
    assert "the model's weights changed" in cli(*command).err
    later = demo.with_params({"fc6_bias": noise(128)})
    mxinspect.params(later, output=tmp_path / "model-0001.params")
    assert "1.000" in cli("search", tmp_path / "file.h5", query).out

    mxinspect.extract(demo.with_params(SHIFTED), images, "fc7", out := tmp_path / "memory.h5")
    assert_close(read_output(out)[0], read_output(tmp_path / "file.h5")[0])
    with pytest.raises(mxinspect.OutputError, match="weights changed"):
        mxinspect.extract(demo, images, "fc7", out)
    assert "Name the model with --model" in cli("search", out, query).err


def test_tuning_on_unusual_images_does_not_change_the_range_unnoticed(corpus, cli, torch, tmp_path):
    model = mxinspect.load(path := corpus / "trained/gluoncv-cifar-resnet20-v1")
    source = exported(model, tmp_path)
    digits = np.stack([cv2.imread(str(x)) for x in sorted(SAMPLES.glob("*/*.png"))[::10]])
    module, faint = source["load"]().train(), source["preprocess"](digits // 8 + 110)
    torch.optim.swa_utils.update_bn([faint], module)
    tuned = {name: x.numpy() for name, x in module.state_dict().items()}
    with pytest.raises(mxinspect.UsageError, match="The new weights suggest"):
        mxinspect.Extractor(model[model.layers()[-2].name].with_params(tuned)).embed(SAMPLES / "7")
    save_file(tuned, weights := tmp_path / "w.safetensors")
    command = "extract", path, SAMPLES / "7", "--params", weights, "-o", tmp_path / "rows.h5"
    refused = cli(*command)
    assert refused.status
    assert "The new weights suggest" in refused.err
    assert cli(*command, "--preset", "gluon").status == 0
    assert "1.000" in cli("search", tmp_path / "rows.h5", SAMPLES / "7/027.png").out


def train(torch, module, *arrays):
    """Take one step of training that moves every trainable weight, and BatchNorm's statistics."""
    torch.manual_seed(0)
    results = module.train()(*map(torch.tensor, arrays))
    results = results if isinstance(results, tuple) else [results]
    sum((x * torch.randn_like(x)).sum() for x in results).backward()
    torch.optim.Adam([x for x in module.parameters() if x.requires_grad], 1e-3).step()
    return module.eval()


def assert_tuning_comes_back(torch, model, module, inputs):
    before = results_of(module, *inputs.values())
    after = results_of(train(torch, module, *inputs.values()), *inputs.values())
    assert any(
        np.abs(x - y).max() > 3e-4 * np.abs(x).max() for x, y in zip(before, after, strict=True)
    )
    for ours, theirs in zip(
        forward(model.with_params(module.state_dict()), inputs), after, strict=True
    ):
        assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_fine_tuned_source_comes_back_through_params(demo, torch, tmp_path, dtype):
    from safetensors.torch import save_file

    module = train(torch, exported(demo, tmp_path, "fc8")["load"](), IMAGES["data"])
    save_file(module.to(getattr(torch, dtype)).state_dict(), tmp_path / "tuned.safetensors")
    tuned = mxinspect.load(DEMO, params=tmp_path / "tuned.safetensors")
    assert_close(forward(tuned["fc8"], IMAGES)[0], results_of(module.float(), IMAGES["data"])[0])
    assert not np.allclose(forward(tuned, IMAGES)[0], forward(demo, IMAGES)[0], atol=1e-3)


def test_a_wrapped_module_and_an_exported_head_come_back(demo, torch, tmp_path):
    module = exported(demo, tmp_path, "fc8", start="pool2")["load"]()
    maps = forward(demo["pool2"], IMAGES)[0]
    state = torch.nn.DataParallel(train(torch, module, maps)).state_dict()
    assert_close(forward(demo["fc8"].with_params(state), IMAGES)[0], results_of(module, maps)[0])


def weighted(op, name, data, slots, **attrs):
    return apply(op, name, data, *(variable(f"{name}_{slot}") for slot in slots.split()), **attrs)


def with_noise(head, shape):
    """A model of these layers with positive random weights, and an input for it."""
    model = model_of(head)
    arguments, _, auxiliary = model.infer_shape(data=shape)
    names = model.list_arguments() + model.list_auxiliary_states()
    sizes = enumerate(zip(names, arguments + auxiliary, strict=True))
    weights = {n: 0.3 * np.abs(noise(*s, seed=i)) for i, (n, s) in sizes if n != "data"}
    return model_of(head, **weights), {"data": noise(*shape)}


def recurrent(mode):
    data = variable("data", __shape__="(5, 2, 4)")
    states = [apply("_zeros", "zeros", shape=(4, 0, 3))] * (2 if mode == "lstm" else 1)
    settings = {"mode": mode, "state_size": 3, "num_layers": 2, "bidirectional": True}
    return apply("RNN", "rnn", data, variable("rnn_parameters"), *states, **settings), (5, 2, 4)


def normalised():
    x = weighted(
        "BatchNorm", "bn", variable("data", __shape__="(2, 4, 3, 3)"), "gamma beta mean var"
    )
    x = weighted("LeakyReLU", "prelu", x, "gamma", act_type="prelu")
    x = weighted("InstanceNorm", "norm", x, "gamma beta")
    return apply(
        "broadcast_mul", "scaled", x, variable("a.scale", __init__="1", __shape__="(1, 4, 1, 1)")
    ), (2, 4, 3, 3)


def tied():
    weight = variable("training", __shape__="(4, 4)")  # torch refuses this name
    x = variable("data", __shape__="(2, 4)")
    for each in (
        weight,
        apply("transpose", "flipped", variable("other", __shape__="(4, 4)")),
        weight,
    ):
        x = apply("FullyConnected", "fwd", x, each, num_hidden=4, no_bias=True)
    return dense("type", x, 4), (2, 4)


@pytest.mark.parametrize("way", ["source", "to_torch"])
@pytest.mark.parametrize("layers", [recurrent("lstm"), recurrent("gru"), normalised(), tied()])
def test_rearranged_weights_come_back(torch, tmp_path, layers, way):
    model, inputs = with_noise(*layers)
    module = exported(model, tmp_path)["load"]() if way == "source" else model.to_torch()
    assert_tuning_comes_back(torch, model, module, inputs)


def test_changes_that_the_graph_cannot_hold_are_all_refused(torch, tmp_path):
    head, shape = normalised()
    model, _ = with_noise(weighted("GroupNorm", "groups", head, "gamma beta", num_groups=2), shape)
    state = exported(model, tmp_path)["load"]().state_dict()
    state["bn.weight"][0] += 1e-4
    state["groups.bias"][0] += 1e-4
    state |= {"prelu.weight": torch.ones(5), "head.weight": torch.ones(1)}
    with pytest.raises(mxinspect.CheckpointError) as raised:
        model.with_params(state)
    for words in (
        "bn.weight was changed",
        "groups.bias was changed",
        "prelu.weight has the shape (5)",
        "head.weight is not",
    ):
        assert words in str(raised.value)


def test_copies_of_one_weight_that_training_has_parted_are_refused(torch, tmp_path):
    weight = variable("weight", __shape__="(3, 4)")
    code = apply(
        "FullyConnected",
        "down",
        variable("data", __shape__="(2, 4)"),
        weight,
        num_hidden=3,
        no_bias=True,
    )
    flipped = apply("transpose", "flipped", weight)
    model, inputs = with_noise(
        apply("FullyConnected", "up", code, flipped, num_hidden=4, no_bias=True), (2, 4)
    )
    module = train(torch, exported(model, tmp_path)["load"](), inputs["data"])
    with pytest.raises(mxinspect.CheckpointError, match="shares them with others"):
        model.with_params(module.state_dict())


def test_a_model_of_unknown_input_shape_takes_weights_through_a_copy(torch, tmp_path):
    x = apply("transpose", "turned", variable("data"), axes=(0, 5, 4, 3, 2, 1))
    model, shape = model_of(dense("fc", x, 2), fc_weight=noise(2, 35)), (1, 1, 5, 1, 7, 1)
    state = exported(model, tmp_path, shape=shape)["load"]().state_dict()
    state["fc.weight"] += 1
    with pytest.raises(mxinspect.CheckpointError, match="-o copy"):
        model.with_params(state)
    mxinspect.export(model, tmp_path / "copy", shape=shape)
    arguments, _ = mxinspect.load(tmp_path / "copy").with_params(state).get_params()
    assert np.array_equal(arguments["fc_weight"], noise(2, 35) + 1)


def test_layers_that_differ_only_in_punctuation_are_not_guessed(torch, tmp_path):
    data = variable("data", __shape__="(2, 4)")
    both = apply("elemwise_add", "sum", dense("a-b", data, 4), dense("a+b", data, 4))
    model, _ = with_noise(both, (2, 4))
    state = exported(model, tmp_path, "a+b")["load"]().state_dict()
    with pytest.raises(mxinspect.CheckpointError, match="any of several layers"):
        model.with_params(state)


def test_a_lone_tensor_comes_back_under_its_short_gluon_name(torch, tmp_path):
    scale = variable("net0_scale", __shape__="(1, 4)")
    hidden = dense("net0_dense0_fwd", variable("data", __shape__="(2, 4)"), 4)
    model, _ = with_noise(apply("broadcast_mul", "net0_mul0", hidden, scale), (2, 4))
    state = exported(model, tmp_path)["load"]().state_dict()
    arguments, _ = model.with_params({"scale": state["scale"] + 1}).get_params()
    assert np.array_equal(arguments["net0_scale"], state["scale"].numpy() + 1)


TRAINED = sorted(CORPUS.glob("trained/*")) + sorted(CORPUS.glob("wild/*/")) if CORPUS else []
TRAINED += (
    [CORPUS / "faces/retinaface-v1", CORPUS / "gluon/cifar_resnet20_v2.params"] if CORPUS else []
)


@pytest.mark.parametrize(
    "path", [x for x in TRAINED if EXHAUSTIVE or "mobilefacenet" in x.name], ids=lambda x: x.name
)
def test_fine_tuned_corpus_models_come_back(torch, tmp_path, path):
    model = mxinspect.load(path)
    written = exported(model, tmp_path)
    model = mxinspect.Model(
        view_of(model).checkpoint, Cut(view_of(model), written["OUTPUTS"]).graph
    )
    network = Cut(view_of(model), None).bind()
    shapes = network.get_input_shapes(network.fixed_rows or 4)
    inputs = {name: np.abs(noise(*shape)) for name, shape in shapes.items()}
    assert_tuning_comes_back(torch, model, written["load"](), inputs)
