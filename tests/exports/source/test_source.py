"""What the generated file offers to someone who reads it, trains it or feeds it."""

import ast
import io
import json
import runpy
import shutil
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import mxinspect
from benchmarks.networks import Net, resnet50
from mxinspect.errors import OutputError
from tests.exports.pictures import CONVENTIONS, photo, pixels_by_extract, through
from tests.exports.source.written import (
    assert_equals_engine,
    assert_passes_ruff,
    exported,
    results_of,
    seeded,
)
from tests.exports.test_export import run_onnx
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import ROOT, assert_close, need_module

pytestmark = pytest.mark.usefixtures("torch")


def test_layers_are_torchs_own_modules_under_mxnets_names(tmp_path):
    net, x = Net(), variable("data")
    x = net.add("LeakyReLU", net.conv_norm(x, 4, 3), name="slope", act_type="prelu")
    x = net.add("Deconvolution", x, name="up", kernel=(2, 2), stride=(2, 2), num_filter=6)
    x = net.add("GroupNorm", net.add("InstanceNorm", x, name="style"), name="group", num_groups=2)
    x = net.add("LRN", net.add("LayerNorm", x, name="layer", axis=1), name="local", nsize=3)
    x = net.add("Dropout", net.add("FullyConnected", x, name="fc", num_hidden=3), name="drop")
    model = seeded(x, (1, 3, 8, 8))
    module = exported(model, tmp_path, shape=(1, 3, 8, 8))["load"]()
    assert {name: type(child).__name__ for name, child in module.named_children()} == {
        "convolution1": "Conv2d",
        "batchnorm1": "BatchNorm2d",
        "slope": "PReLU",
        "up": "ConvTranspose2d",
        "style": "InstanceNorm2d",
        "group": "GroupNorm",
        "layer": "LayerNorm",
        "local": "LocalResponseNorm",
        "fc": "Linear",
        "drop": "Dropout",
    }
    assert not module.training
    assert_equals_engine(module, model, (1, 3, 8, 8), (5, 3, 8, 8))


@pytest.mark.parametrize(("mode", "kind"), [("lstm", "LSTM"), ("gru", "GRU"), ("rnn_relu", "RNN")])
def test_a_stack_of_recurrent_layers_is_one_module(tmp_path, mode, kind):
    net = Net()
    words = net.add("Embedding", variable("data"), name="words", input_dim=9, output_dim=4)
    steps = apply("SwapAxis", "steps", words, dim1=0, dim2=1)
    states = [apply("_zeros", "start", shape=(4, 0, 5))] * (1 + (mode == "lstm"))
    settings = {"mode": mode, "state_size": 5, "num_layers": 2, "bidirectional": True, "p": 0.25}
    x = apply("RNN", "rnn", steps, variable("rnn_parameters"), *states, **settings)
    model = seeded(net.add("FullyConnected", x, name="fc", num_hidden=2, flatten=False), (1, 6))
    written = exported(model, tmp_path, shape=(1, 6))
    assert f"nn.{kind}(4, 5, num_layers=2, " in written["text"]
    assert "x, _ = self.rnn(x)\n        return self.fc(x)" in written["text"]
    module, ids = written["load"](), np.float32([[0, 8, 3, -1, 20, 2]] * 3)
    assert (type(module.words).__name__, module.rnn.dropout) == ("Embedding", 0.25)
    assert_close(results_of(module, ids)[0], forward(model, {"data": ids})[0])


@pytest.mark.parametrize(
    "settings",
    [{}, {"fix_gamma": False, "momentum": 0.6, "eps": 0.1}, {"use_global_stats": True}],
    ids=str,
)
def test_batch_norm_trains_as_in_mxnet(mx, torch, tmp_path, settings):
    model = seeded(Net().add("BatchNorm", variable("data"), name="bn", **settings), (1, 3))
    data, slope = 2 + 3 * noise(4000, 3), noise(4000, 3, seed=1)
    stored = model.get_params()[0] | model.get_params()[1]
    roles = ("gamma", "beta", "moving_mean", "moving_var")
    gamma, beta, mean, variance = (mx.nd.array(stored[f"bn_{role}"]) for role in roles)
    gamma.attach_grad()
    with mx.autograd.record():
        expected = mx.nd.BatchNorm(mx.nd.array(data), gamma, beta, mean, variance, **settings)
    expected.backward(mx.nd.array(slope))

    module = exported(model, tmp_path, shape=(1, 3))["load"]().train()
    result = module(torch.tensor(data))
    result.backward(torch.tensor(slope))
    assert_close(result.detach().numpy(), expected.asnumpy())
    assert_close(module.bn.running_mean.numpy(), mean.asnumpy())
    assert_close(module.bn.running_var.numpy(), variance.asnumpy(), 1 / 4000)  # n / (n - 1)
    if settings.get("fix_gamma", True):
        assert (module.bn.weight.tolist(), module.bn.weight.grad) == ([1, 1, 1], None)
    else:
        assert_close(module.bn.weight.grad.numpy(), gamma.grad.asnumpy())


def test_shared_weights_stay_shared_and_frozen_ones_frozen(torch, tmp_path):
    weight, x = variable("cell_weight"), variable("data")
    for name, bias in (("t0", ()), ("t1", ()), ("last", (variable("bias", __lr_mult__="0"),))):
        x = apply("FullyConnected", name, x, weight, *bias, num_hidden=3, no_bias=not bias)
    x = apply("dot", "back", x, weight, transpose_b=True)
    model = model_of(x, cell_weight=noise(3, 3), bias=noise(3))
    module = exported(model, tmp_path, shape=(1, 3))["load"]()
    trains = {name: x.requires_grad for name, x in module.named_parameters()}
    assert trains == {"cell.weight": True, "last.bias": False}
    assert_equals_engine(module, model, (2, 3))


def test_any_size_that_the_graph_allows(demo, tmp_path):
    maps = exported(demo, tmp_path, "pool2")["load"]()
    assert_equals_engine(maps, demo["pool2"], (1, 1, 4, 5), (3, 1, 61, 130))
    whole = exported(demo, tmp_path, "fc7")["load"]()
    assert_equals_engine(whole, demo["fc7"], (1, 1, 24, 31), (3, 1, 29, 25))
    with pytest.raises(ValueError, match=r"24, 24\] up to \[-1, 1, 31, 31\], not \[1, 1, 32, 28\]"):
        results_of(whole, noise(1, 1, 32, 28))


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_type": "max", "kernel": (3, 3), "pad": (1, 1)},
        {"pool_type": "avg", "kernel": (2, 2)},
        {"pool_type": "avg", "kernel": (3, 3), "pad": (1, 0), "count_include_pad": False},
    ],
    ids=str,
)
def test_pooling_rounds_up_at_any_size(mx, tmp_path, settings):
    settings = {**settings, "stride": (2, 2), "pooling_convention": "full"}
    model = model_of(apply("Pooling", "pool", variable("data"), **settings))
    module = exported(model, tmp_path, shape=(1, 3, 8, 8))["load"]()
    (path,) = mxinspect.export(model, tmp_path / "net.onnx", shape=(1, 3, 8, 8), dynamic=True)
    for data in (noise(2, 3, 7, 10), noise(1, 3, 4, 9)):
        expected = mx.nd.Pooling(mx.nd.array(data), **settings).asnumpy()
        assert_close(results_of(module, data)[0], expected)
        assert_close(run_onnx(path, data)["pool_output"], expected)


def test_a_detector_takes_the_sizes_that_its_anchors_cover(torch, tmp_path):
    data = variable("data")
    anchors = apply("slice_like", "anchors", variable("table"), data, axes=(2, 3))
    maps = apply("tile", "maps", apply("broadcast_add", "sum", data, anchors), reps=(1, 6, 1, 1))
    boxes = apply("Reshape", "boxes", apply("Flatten", "flat", maps), shape=(0, -1, 6))
    model = model_of(apply("_contrib_box_nms", "kept", boxes, topk=20), table=noise(1, 3, 30, 30))
    written = exported(model, tmp_path, shape=(1, 3, 16, 16))
    assert "a height and width of 3 to 30" in written["text"]
    for form in (written["load"](), torch.jit.script(written["load"]())):
        assert_equals_engine(form, model, (1, 3, 4, 5), (3, 3, 30, 11))


def test_a_reader_of_text_takes_any_width(corpus, tmp_path):
    model = mxinspect.load(corpus / "trained/cnocr-densenet-gru")["pred_fc"]
    module = exported(model, tmp_path, shape=(1, 1, 32, 40))["load"]()
    assert_equals_engine(module, model, (1, 1, 32, 17), (3, 1, 32, 101))


def test_a_size_that_the_steps_depend_on_is_guarded(torch, tmp_path):
    head = apply("_contrib_AdaptiveAvgPooling2D", "pool", variable("data"), output_size=(2, 2))
    module = exported(model_of(head), tmp_path, shape=(1, 3, 5, 5))["load"]()
    with pytest.raises(ValueError, match=r"takes the shape \[-1, 3, 5, 5\]"):
        results_of(module, noise(1, 3, 6, 5))
    with pytest.raises(torch.jit.Error, match="takes the shape"):
        results_of(torch.jit.script(module), noise(1, 3, 6, 5))


@pytest.mark.parametrize("rows", [1, 4, 9])
def test_a_graph_with_a_fixed_batch_takes_any(torch, tmp_path, rows):
    head = dense("fc", apply("Reshape", "fixed", variable("data"), shape=(4, 6)), 2)
    module = exported(model_of(head, fc_weight=noise(2, 6)), tmp_path, shape=(4, 2, 3))["load"]()
    data = noise(rows, 2, 3)
    for form in (module, torch.jit.script(module)):
        assert_close(results_of(form, data)[0], data.reshape(rows, 6) @ noise(2, 6).T)


def test_a_loop_is_written_out_over_one_module(mx, tmp_path):
    def step(x, state):
        new = mx.sym.tanh(x + mx.sym.FullyConnected(state, name="cell", num_hidden=3, no_bias=True))
        return new, new

    steps = mx.sym.var("data").swapaxes(0, 1)
    outputs, _ = mx.sym.contrib.foreach(step, steps, steps.sum(0), name="loop")
    outputs.save(str(tmp_path / "loop-symbol.json"))
    mx.nd.save(str(tmp_path / "loop-0000.params"), {"arg:cell_weight": mx.nd.array(noise(3, 3))})
    model = mxinspect.load(tmp_path / "loop")
    module = exported(model, tmp_path, shape=(1, 4, 3))["load"]()
    assert [type(child).__name__ for child in module.children()] == ["Linear"]
    assert_equals_engine(module, model, (5, 4, 3))


@pytest.mark.parametrize(("shape", "flags", "levels"), CONVENTIONS)
def test_preprocess_gives_the_pixels_of_extract(tmp_path, shape, flags, levels):
    options = {"shape": shape, "preprocess": mxinspect.Preprocess(**flags)}
    preprocess = exported(through(shape), tmp_path, **options)["preprocess"]
    assert_passes_ruff(tmp_path / "net.py")
    for image in (photo(37, 90, shape), photo(120, 45, shape), photo(5, 4, shape)):
        expected = pixels_by_extract(image, options)
        np.testing.assert_allclose(preprocess(image), expected, rtol=0, atol=levels + 1e-4)
        assert preprocess(np.stack([image] * 2))[1:].equal(preprocess(image))


def test_preprocess_refuses_what_is_not_an_rgb_image(demo, tmp_path):
    preprocess = exported(demo, tmp_path, "pool1")["preprocess"]
    for wrong in (photo(9, 9) / 255, photo(9, 9).transpose(2, 0, 1)):
        with pytest.raises(ValueError, match="uint8, channels last"):
            preprocess(wrong)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_preprocess_takes_pillows_images_grey_arrays_and_views(tmp_path, channels):
    shape = (1, channels, 12, 12)
    options = {"shape": shape, "preprocess": mxinspect.Preprocess(scale=1)}
    preprocess = exported(through(shape), tmp_path, **options)["preprocess"]
    pixels = photo(20, 30, (1, 4, 1, 1))
    colour, grey = Image.fromarray(pixels), pixels[..., 0]
    wide = Image.fromarray(grey.astype(np.uint16) * 256 + 200)
    modes = ("1", "L", "P", "RGB", "CMYK", "YCbCr")
    flipped = pixels[::-1, :, : max(channels, 3)][..., ::-1]
    opaque = (*map(colour.convert, modes), wide, grey, grey[..., None]) if channels < 4 else ()
    for image in (colour, colour.convert("LA"), flipped, *opaque):
        expected = pixels_by_extract(image, options)
        np.testing.assert_allclose(
            preprocess(image), expected, rtol=0, atol=1e-4, err_msg=str(image)
        )
    palette = colour.convert("RGB").convert("P")
    palette.info["transparency"] = bytes(range(256))
    with warnings.catch_warnings(action="error"):
        assert preprocess(palette).shape == shape
    with pytest.raises(ValueError, match="mode F"):
        preprocess(colour.convert("F"))


@pytest.mark.parametrize("is_also_a_mask", [False, True])
def test_token_ids_are_integers(torch, tmp_path, is_also_a_mask):
    net, data = Net(), variable("data")
    x = net.add("Embedding", net.add("transpose", data), input_dim=9, output_dim=4)
    x = net.add("sum", x, axis=0)
    if is_also_a_mask:
        x = net.add("broadcast_mul", x, net.add("mean", data, axis=1, keepdims=True))
    model, ids = seeded(x, (1, 3)), np.int64([[0, 8, 3], [1, 1, 2]])
    written = exported(model, tmp_path, shape=(1, 3))
    assert "Input data: int64 ids, N x 3." in written["text"]
    (expected,) = forward(model, {"data": ids.astype(np.float32)})
    for form in (written["load"](), torch.jit.script(written["load"]())):
        for dtype in (np.int64, np.int32, np.float32):
            assert_close(results_of(form, ids.astype(dtype))[0], expected)


def test_a_table_with_one_column_of_ids_stays_float(tmp_path):
    net, data = Net(), variable("data")
    ids, amount = (net.add("slice_axis", data, axis=1, begin=i, end=i + 1) for i in (0, 1))
    x = net.add("Flatten", net.add("Embedding", ids, input_dim=9, output_dim=4))
    model = seeded(net.add("broadcast_mul", x, amount), (1, 2))
    assert "Input data: float32" in exported(model, tmp_path, shape=(1, 2))["text"]


def test_the_header_describes_the_source_the_outputs_and_the_guesses(demo, tmp_path):
    def read_header(layers, **options):
        return " ".join(exported(demo, tmp_path, layers, **options)["__doc__"].split())

    header = read_header(["fc7", "softmax"])
    assert "Source: 'model-symbol.json', 'model-0000.params'." in header
    assert "Output 'fc7_output': N x 64; an embedding (a guess)." in header
    assert "Output 'softmax_output': N x 10; class scores, after softmax." in header
    assert "training code: whether to crop, the interpolation." in header
    flags = mxinspect.Preprocess(crop="none", interpolation="nearest")
    header = read_header("pool2", preprocess=flags)
    assert "were assumed" not in header
    assert "sizes for an input of 28 x 28" in header


@pytest.mark.parametrize(
    "name", ['"""\nraise SystemExit\n"""', "back\\", "层 \\N{x \u202e", "a " * 99]
)
def test_no_file_name_becomes_code(tmp_path, name):
    folder = tmp_path / "private"
    folder.mkdir()
    for suffix in ("-symbol.json", "-0000.params"):
        shutil.copy(ROOT / f"models/model{suffix}", folder / f"{name}{suffix}")
    written = exported(mxinspect.load(folder / f"{name}-symbol.json"), tmp_path, "pool1")
    assert f"{name}-0000.params" in written["__doc__"]
    assert written["text"].isascii()
    assert "private" not in written["text"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_gives_a_docstring_that_any_python_compiles(tmp_path):
    for suffix in ("-symbol.json", "-0000.params"):
        shutil.copy(ROOT / f"models/model{suffix}", tmp_path / f"caf\udce9{suffix}")
    written = exported(mxinspect.load(tmp_path / "caf\udce9-symbol.json"), tmp_path, "pool1")
    assert rb"caf\udce9-0000.params" in written["__doc__"].encode()


def test_flip_and_l2_give_the_rows_of_extract(demo, tmp_path):
    written, image = exported(demo, tmp_path, "fc7", flip=True, l2=True), photo(28, 28)
    with mxinspect.Extractor(demo, "fc7", flip=True, l2=True) as extractor:
        expected = extractor.embed([image[..., 0]])["fc7_output"]
    module = written["load"]()
    assert_close(module(written["preprocess"](image[..., [0] * 3])).detach().numpy(), expected)
    assert written["text"].count("nn.Linear") == 2


NAMES = [
    '"""\nraise SystemExit\n"""',
    "x); raise SystemExit; (",
    "back\\",
    "{0}{name}",
    "nul\0\u202e",
    "层",
    "",
    "9",
    "_v1",
    "_m0",
    "class",
    "forward",
    "training",
    "__init__",
    "torch",
    "F",
    "x",
    "self",
    "a.b",
    "a_b",
]


@pytest.mark.parametrize("role", ["layer", "input", "weight"])
def test_no_name_becomes_code(tmp_path, role):
    names = [name for name in NAMES if role == "layer" or name]
    heads, weights = [], {}
    for index, name in enumerate(names):
        called = {kind: f"{kind}{index}" for kind in ("layer", "input", "weight")} | {role: name}
        weights[called["weight"]] = noise(2, 2, seed=index)
        inputs = variable(called["input"]), variable(called["weight"])
        if role == "weight":
            heads.append(apply("dot", called["layer"], *inputs))
        else:
            heads.append(apply("FullyConnected", called["layer"], *inputs, num_hidden=2, no_bias=1))
    model = model_of(*heads, **weights)
    inputs = [name for name in model.list_arguments() if name not in weights]
    written = exported(model, tmp_path, shape=dict.fromkeys(inputs, (1, 2)))
    assert written["OUTPUTS"] == model.list_outputs()
    raised = [x for x in ast.walk(ast.parse(written["text"])) if isinstance(x, ast.Raise)]
    assert [x.exc.func.id for x in raised] == ["ValueError"] * 2  # in check_shape and load
    assert written["text"].isascii()
    assert_passes_ruff(tmp_path / "net.py")


def test_a_scripted_module_can_be_saved_and_loaded_whatever_its_names(torch, tmp_path):
    names, x = ("code", "graph", "save", "Ellipsis", "NoneType"), variable("NoneType")
    for name in names:
        x = dense(name, x, 2)
    need_module("safetensors")
    model = model_of(x, **{f"{name}_weight": noise(2, 2) for name in names})
    path, _ = mxinspect.export(model, tmp_path / "net.py", shape=(1, 2))
    module, file = runpy.run_path(str(path), run_name="net")["load"](), io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_close(results_of(loaded, noise(3, 2))[0], results_of(module, noise(3, 2))[0])


def test_long_names_give_no_long_lines(tmp_path):
    first, second, third, fourth = (f"{'stage_' * 20}{letter}" for letter in "abcd")
    one = dense(first, variable("data"), 2)
    other = dense(second, one, 2)
    total = apply("elemwise_sub", third, one, other)
    heads = one, other, total, apply("Concat", fourth, one, other, total, num_args=3)
    model = model_of(*heads, **{f"{name}_weight": noise(2, 2) for name in (first, second)})
    written = exported(model, tmp_path, shape=(1, 2))
    assert written["OUTPUTS"] == model.list_outputs()
    assert_passes_ruff(tmp_path / "net.py")


def test_resnet50_is_short():
    need_module("safetensors")
    from mxinspect.engines.pytorch.layer_modules import mark_layers
    from mxinspect.exports.source.file import write_source
    from mxinspect.exports.spec import make_export_spec, require_free_sizes
    from mxinspect.model import view_of
    from mxinspect.planning.cut import Cut
    from mxinspect.planning.recipe import Recipe

    head = resnet50(Net(), variable("data"))
    cut = Cut(view_of(seeded(head, (1, 3, 64, 64))), None, (1, 3, 64, 64))
    subject = make_export_spec(cut, Recipe(preset="gluon"), False, None)
    network = mark_layers(subject.network)
    text, *_ = write_source(
        replace(subject, image_sizes=require_free_sizes(network, 2)), network, None
    )
    assert len(text.splitlines()) < 200


def test_the_module_traces_and_the_weights_carry_the_metadata(demo, torch, tmp_path):
    state = torch.get_rng_state()
    written = exported(demo, tmp_path, "fc7")
    assert torch.get_rng_state().equal(state)
    assert_equals_engine(torch.fx.symbolic_trace(written["load"]()), demo["fc7"], (3, 1, 28, 28))
    from safetensors import safe_open

    metadata = safe_open(tmp_path / "net.safetensors", "pt").metadata()
    assert json.loads(metadata["layers"]) == written["OUTPUTS"] == ["fc7_output"]
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_existing_weights_are_kept(demo, tmp_path):
    need_module("safetensors")
    (tmp_path / "net.safetensors").write_text("mine")
    with pytest.raises(OutputError, match=r"net\.safetensors exists"):
        mxinspect.export(demo, tmp_path / "net.py")


def test_the_users_ruff_settings_change_nothing(demo, tmp_path, monkeypatch):
    expected = exported(demo, tmp_path, "fc7")["text"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUFF_OUTPUT_FILE", "report.txt")
    settings = 'lint.unfixable = ["F401"]\nformat.quote-style = "single"'
    (tmp_path / "ruff.toml").write_text(settings)
    assert exported(demo, tmp_path, "fc7")["text"] == expected
    assert {path.name for path in tmp_path.iterdir()} == {"net.py", "net.safetensors", "ruff.toml"}


@pytest.mark.parametrize("absent", ["safetensors", "ruff"])
def test_without_a_library_it_says_what_to_install(demo, tmp_path, monkeypatch, absent):
    monkeypatch.setattr("mxinspect.api.export.find_spec", lambda name: name != absent)
    with pytest.raises(OutputError, match="'torch' extra"):
        mxinspect.export(demo, tmp_path / "net.py")


def test_the_example_lowers_its_loss(demo, tmp_path, monkeypatch):
    exported(demo, tmp_path, "fc8")
    monkeypatch.syspath_prepend(tmp_path)
    losses = runpy.run_path(str(ROOT / "examples/finetune_source.py"))["main"]()
    assert losses[-1] < losses[0] / 2


def test_the_command_and_python_write_the_same_source(cli, demo, tmp_path):
    """Stored text must not depend on how `spelling.option` would name a flag."""
    cli("export", "model-0000", "--layer", "pool1", "-o", tmp_path / "command.py")
    assert (tmp_path / "command.py").read_text() == exported(demo, tmp_path, "pool1")["text"]
