"""`verify --against` passes a faithful port, and names where a faulty one goes astray."""

import json

import numpy as np
import onnx
import pytest

import mxinspect
from tests.checks.faults import plant
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES

AFTER = "res_4_block2_conv_proj_batchnorm_output"


def write_onnx(model, path, relu_after=None):
    """Export a model with meaningless names, and perhaps with a ReLU too many."""
    mxinspect.export(model, path, overwrite=True)
    port = onnx.load(path)
    graph = port.graph
    names = {x: f"v{n}" for n, node in enumerate(graph.node) for x in node.output}
    nodes = []
    for node in graph.node:
        is_faulty = node.output[0] == relu_after
        node.input[:], node.output[:] = (
            [names.get(x, x) for x in y] for y in (node.input, node.output)
        )
        nodes.append(node)
        if is_faulty:
            nodes.append(onnx.helper.make_node("Relu", ["linear"], [node.output[0]]))
            node.output[0] = "linear"
    for value in graph.output:
        value.name = names[value.name]
    port.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "port", graph.input, graph.output, graph.initializer)
    )
    onnx.save(port, path)
    return path


@pytest.fixture
def hand_port(demo, torch):
    """The demo network as a person would port it: other names, in-place ReLUs, no softmax."""
    nn, stored = torch.nn, {**demo.get_params()[0], **demo.get_params()[1]}
    centre, scale = (float(demo.attrs(name)[name]["scalar"]) for name in ("centre", "scale"))
    is_product = demo.layers(match="scale*")[0].operator == "_mul_scalar"

    def fill(module, layer, **names):
        state = {key: torch.tensor(stored[f"{layer}_{name}"]) for key, name in names.items()}
        module.load_state_dict(state, strict=False)
        return module

    class Net(nn.Sequential):
        normalisation = centre, scale if is_product else 1 / scale

        def forward(self, x):
            return super().forward((x - centre) * self.normalisation[1])

    layers = []
    for name in ("1_1", "1_2", "2_1", "2_2", "3_1", "3_2"):
        width, channels, *_ = stored[f"conv{name}_weight"].shape
        conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        norm = nn.BatchNorm2d(
            width, float(demo.attrs(f"bn{name}", defaults=True)[f"bn{name}"]["eps"])
        )
        moments = {"running_mean": "moving_mean", "running_var": "moving_var"}
        layers += [fill(conv, f"conv{name}", weight="weight")]
        layers += [fill(norm, f"bn{name}", weight="gamma", bias="beta", **moments), nn.ReLU(True)]
        layers += [nn.MaxPool2d(2)] if name.endswith("2") else []
    layers.append(nn.Flatten())
    for name in ("fc6", "fc7", "fc8"):
        linear = nn.Linear(*stored[f"{name}_weight"].shape[::-1])
        layers += [fill(linear, name, weight="weight", bias="bias"), nn.ReLU(True)]
    return Net(*layers[:-1]).eval()


def test_a_hand_written_module_passes(demo, hand_port):
    found = mxinspect.verify(demo, SAMPLES, against=hand_port)
    assert found.first_divergence is None
    assert found.reference == "the model's fc8_output"
    counterparts = {x.layer: x.counterpart for x in found.differences}
    assert counterparts["bn1_1_output"] == "1 (batch_norm)"  # although a ReLU overwrites it


def test_the_wrong_eps_is_located(demo, hand_port):
    hand_port[8].eps = 0.1
    found = mxinspect.verify(demo, SAMPLES, against=hand_port)
    first = found.first_divergence
    assert (found.last_agreeing, first.layer) == ("conv2_1_output", "bn2_1_output")
    assert first.counterpart == "8 (batch_norm)"
    assert 1e-4 < first.error < 1


def test_a_relu_after_the_last_layer_fails(demo, hand_port, torch):
    found = mxinspect.verify(demo, SAMPLES, "fc8", against=hand_port.append(torch.nn.ReLU()))
    assert found.first_divergence.layer == "fc8_output"
    assert "Its next step is 27 (relu)" in found.notes[0]


def test_a_port_that_stops_early_passes_only_if_that_is_asked_for(demo, hand_port):
    del hand_port[23:]
    found = mxinspect.verify(demo, SAMPLES, against=hand_port)
    assert found.first_divergence
    assert (
        found.notes[-1]
        == "The port returns fc6_output. If that is intended, pass layers='fc6_output'."
    )
    assert not mxinspect.verify(demo, SAMPLES, "fc6", against=hand_port).first_divergence


def test_a_module_is_left_as_it_was(demo, hand_port, caplog):
    mean = hand_port.train()[1].running_mean.clone()
    assert not mxinspect.verify(demo, against=hand_port).first_divergence
    assert "training mode" in caplog.text
    assert all(part.training for part in hand_port.modules())
    assert hand_port[1].running_mean.equal(mean)


def test_torchscript_is_checked_by_its_outputs(demo, hand_port, torch):
    traced = torch.jit.trace(hand_port, torch.zeros(1, 1, 28, 28))
    assert not mxinspect.verify(demo, against=traced).first_divergence
    assert mxinspect.verify(plant(demo, "fc8_bias", 0, 1), against=traced).first_divergence


def test_one_extra_relu_in_onnx_is_located(face_model, tmp_path):
    path = write_onnx(face_model, tmp_path / "net.onnx", relu_after=AFTER)
    found = mxinspect.verify(face_model, against=path)
    assert found.last_agreeing == AFTER
    assert found.first_divergence.layer.startswith("_plus")
    assert found.notes[0].endswith("(Relu).")


def test_one_extra_relu_in_python_is_located(cli, corpus, face_model, tmp_path, torch):
    path, model = tmp_path / "net.py", corpus / "trained/mobilefacenet-y1"
    mxinspect.export(face_model, path)
    hook = "net.stage2[3].proj_batchnorm.register_forward_hook(lambda *given: given[2].relu())"
    path.write_text(path.read_text().replace("return net.eval()", f"{hook}\n    return net.eval()"))
    outcome = cli("verify", model, "--against", path)
    assert outcome.status == 1
    assert f"{AFTER} is the last layer that agrees" in outcome.out
    assert "Its next step is stage2.3 (relu)." in outcome.out


@pytest.mark.parametrize("flags", [[], ["--preprocess"], ["--layer", "pool2"]])
def test_our_own_onnx_exports_pass(cli, tmp_path, flags):
    assert cli("export", "model-0000", "-o", tmp_path / "net.onnx", *flags).status == 0
    outcome = cli("verify", "model-0000", SAMPLES, "--against", tmp_path / "net.onnx", "--json")
    assert outcome.status == 0
    assert json.loads(outcome.out)["first_divergence"] is None


def test_halved_weights_are_kept_behind_the_preprocessing(demo, tmp_path):
    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", raw_images=True, dtype="float16")
    assert mxinspect.verify(demo, against=path, tolerance=1e-2).first_divergence is None


def test_a_saturated_softmax_does_not_hide_wrong_logits(tmp_path):
    weight = np.array([[50, 50], [1, 2], [3, 1]], np.float32)
    model = model_of(apply("softmax", "prob", dense("fc", variable("data"), 3)), fc_weight=weight)
    path = write_onnx(plant(model, "fc_weight", 1, -5), tmp_path / "net.onnx")
    assert mxinspect.verify(model, against=path).first_divergence.layer == "fc_output"
    assert not mxinspect.verify(model, against=write_onnx(model, path)).first_divergence


def test_a_fault_that_only_a_later_input_shows_is_found(tmp_path):
    model = model_of(
        apply("tanh", "out", dense("fc", variable("data"), 2)), fc_weight=np.eye(2, dtype="f")
    )
    path = write_onnx(model, tmp_path / "net.onnx", relu_after="fc_output")
    rows = np.array([[1, 2], [2, 1], [-1, 1]], np.float32)
    assert not mxinspect.verify(model, rows[:2], against=path).first_divergence
    assert mxinspect.verify(model, rows, against=path).last_agreeing == "fc_output"


@pytest.fixture
def wrap(torch):
    """Makes a module of a function."""

    def make(function):
        module = torch.nn.Module().eval()
        module.forward = function
        return module

    return make


@pytest.mark.parametrize("is_traced", [False, True])
def test_confident_probabilities_do_not_hide_a_fault(demo, hand_port, torch, wrap, is_traced):
    def make_port():
        port = torch.nn.Sequential(hand_port, torch.nn.Softmax(1)).eval()
        return torch.jit.trace(port, torch.zeros(1, 1, 28, 28)) if is_traced else port

    right = make_port()
    wrapped = wrap(lambda x: right(x.float()))
    assert not mxinspect.verify(demo, SAMPLES, against=wrapped).first_divergence
    hand_port[1].eps = 1e-2
    first = mxinspect.verify(demo, SAMPLES, against=make_port()).first_divergence
    assert first.layer == ("fc8_output" if is_traced else "bn1_1_output")


def test_a_right_embedding_does_not_excuse_wrong_logits(demo, hand_port, torch, wrap):
    layers, (centre, scale) = list(hand_port), hand_port.normalisation
    body = torch.nn.Sequential(*layers[:-2])

    def port(head):
        return wrap(lambda x: (head((embedding := body((x - centre) * scale)).relu()), embedding))

    assert not mxinspect.verify(demo, SAMPLES, against=port(layers[-1])).first_divergence
    found = mxinspect.verify(demo, SAMPLES, against=port(torch.nn.Linear(64, 10)))
    assert found.first_divergence.layer == "fc8_output"


def test_outputs_go_by_name_or_else_by_order(wrap):
    data = variable("data", __shape__="(1, 4)")
    model = model_of(apply("sin", "mu", data), apply("cos", "sd", data))

    def passes(function, layers=None):
        return not mxinspect.verify(model, None, layers, against=wrap(function)).first_divergence

    assert passes(lambda x: (x.sin(), x.cos()))
    assert not passes(lambda x: (x.cos(), x.sin()))
    assert passes(lambda x: (x.cos(), x.sin()), ["sd", "mu"])
    assert passes(lambda x: {"sd": x.cos(), "mu": x.sin()})
    assert not passes(lambda x: {"sd": x.sin(), "mu": x.cos()})
    assert not passes(lambda x: x.sin())


def test_a_port_that_mixes_the_rows_of_a_batch_fails(wrap):
    model, rows = model_of(apply("L2Normalization", "unit", variable("data"))), noise(3, 4)
    by_row, whole = wrap(lambda x: x / x.norm(dim=1, keepdim=True)), wrap(lambda x: x / x.norm())
    assert not mxinspect.verify(model, rows, against=by_row).first_divergence
    assert mxinspect.verify(model, rows, against=whole).first_divergence


def test_inputs_go_by_name_and_token_ids_are_integers(torch, wrap):
    table = noise(5, 3)
    words = apply(
        "Embedding", "words", variable("ids"), variable("table"), input_dim=5, output_dim=3
    )
    model = model_of(apply("elemwise_sub", "out", words, variable("offset")), table=table)
    port = wrap(
        lambda offset, ids: torch.nn.functional.embedding(ids, torch.tensor(table)) - offset
    )
    inputs = {"ids": np.array([[1, 2], [3, 0], [4, 4]], "f"), "offset": noise(3, 2, 3)}
    assert not mxinspect.verify(model, inputs, against=port).first_divergence


def test_an_onnx_file_of_one_batch_size_is_run_at_that_size(demo, tmp_path):
    port = onnx.load(path := write_onnx(demo, tmp_path / "net.onnx"))
    port.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    onnx.save(port, path)
    assert not mxinspect.verify(demo, against=path).first_divergence


def test_agreeing_on_nan_or_on_a_constant_is_no_success(torch):
    linear = torch.nn.Linear(4, 2, bias=False).eval().requires_grad_(False)
    for value, field in ((np.nan, "first_divergence"), (0, "ignores_input")):
        linear.weight.fill_(value)
        model = model_of(dense("fc", variable("data"), 2), fc_weight=linear.weight.numpy().copy())
        assert getattr(mxinspect.verify(model, noise(3, 4), against=linear), field)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("net.onnx", "no model", "as an ONNX model"),
        ("net.onnx", "", "as an ONNX model"),
        ("net.pt", "", "pass the .py file that loads them"),
        ("net.py", "x = 1", "must define load()"),
        ("net.py", "\nraise SystemExit(0)", "failed in line 2: SystemExit"),
        ("net.py", "def load():\n    return 3", "must be a torch.nn.Module"),
        ("net.py", "def load():\n    pass", "returns nothing"),
        ("net.py", "import torch\nnet = torch.nn.Linear(3, 3)", "cannot be multiplied"),
    ],
)
def test_an_unusable_port_gets_a_clear_error(cli, tmp_path, torch, name, text, reason):
    (tmp_path / name).write_text(text)
    outcome = cli("verify", "model-0000", "--against", tmp_path / name)
    assert outcome.status != 0
    assert reason in outcome.err


def test_another_models_onnx_file_says_what_it_takes(demo, tmp_path):
    other = model_of(dense("fc", variable("data"), 2), fc_weight=noise(2, 4))
    with pytest.raises(mxinspect.ShapeError, match=r"as \(\?, 4\), but .* \(2, 1, 28, 28\)"):
        mxinspect.verify(demo, against=write_onnx(other, tmp_path / "net.onnx"))
