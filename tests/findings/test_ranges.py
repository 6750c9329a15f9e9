"""A model gets its authors' range of pixels, or stops with that range among the candidates."""

import shlex

import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.errors import UsageError
from mxinspect.findings.pixels.misfit import Moments, compute_misfit, measure_moments
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from tests.networks import apply, model_of, noise, variable
from tests.support import MANIFEST, SAMPLES, WILD, assert_close, read_output

DATA = Entry(Node("data"))


def list_corpus_models():
    """Each trained image model's files, and what its authors make of black and white."""
    for entry in WILD:
        if "mean" in (x := entry["preprocessing"]):
            ends = (np.array([0, 255]) - x["mean"]) / x["std"] * x["scale"]
            paths = [f"wild/{entry[key]['path']}" for key in ("symbol", "params")]
            yield pytest.param(*paths, ends, id=entry["name"])
    unstated = {"sagemaker-mnist-mlp": (0, 1), "residual-legacy": (-2, 2.4)}
    unstated["mobileface-id-v1"] = (0, 1)  # its authors' script contradicts its own training
    for entry in MANIFEST:
        shape = entry.get("inputs", {}).get("data", ())
        is_trained = entry["path"].startswith("trained/") and entry.get("params")
        if is_trained and len(shape) == 4 and shape[1] in (1, 3):
            if (ends := unstated.get(entry["name"])) is None:
                x = entry["preprocessing"]
                ends = (np.array([0, 255]) - np.mean(x["mean"])) * np.mean(x["scale"])
            yield pytest.param(entry["path"], entry["params"], ends, id=entry["name"])


def get_ends(preprocess):
    gain = preprocess.scale / np.mean(preprocess.std)
    return (np.array([0, 255]) - np.mean(preprocess.mean)) * gain


def apply_flags(model, flags):
    """The preprocessing that a candidate's flags select."""
    words = shlex.split(flags)
    given = {key[2:]: value for key, value in zip(words[::2], words[1::2], strict=True)}
    preset = given.pop("preset")
    numbers = {key: tuple(map(float, text.split(","))) for key, text in given.items()}
    options = {"preset": preset, "preprocess": mxinspect.Preprocess(**numbers)}
    return mxinspect.Extractor(model, model.layers()[0].name, **options).preprocess


@pytest.mark.parametrize(("symbol", "params", "ends"), list(list_corpus_models()))
def test_corpus_models_get_their_authors_range_or_offer_it(corpus, symbol, params, ends):
    model = mxinspect.load(corpus / symbol, params=corpus / params)
    found = model.info().preprocessing
    if not found.candidates:
        assert get_ends(found) == pytest.approx(ends, abs=0.02 * np.ptp(ends))
        return
    assert not model.list_auxiliary_states()
    offered = [get_ends(apply_flags(model, flags)) for flags in found.candidates]
    # lmk21 takes (x - 128) / 100, which no convention equals and -1 to 1 is nearest to.
    share = 0.11 if "lmk21" in symbol else 0.001
    assert any(x == pytest.approx(ends, abs=share * np.ptp(ends)) for x in offered)
    if "mnist" in symbol or "lenet" in symbol:
        assert found.candidates[0] == "--preset 0-1"


@pytest.mark.parametrize("name", ["fin-trace", "xdncnn", "mouth"])
def test_the_range_does_not_depend_on_the_size(corpus, name):
    found = mxinspect.load(corpus / "wild" / name).info()
    for side in (32, 96, 640):
        shape = (*found.inputs[0].shape[:2], side, side)
        other = mxinspect.load(corpus / "wild" / name).info(shape).preprocessing
        assert other.summary.split(". ")[1] in found.preprocessing.summary
        assert other.std == found.preprocessing.std


@pytest.mark.parametrize(("name", "side"), [("mouth", 96), ("imagenet-zq", 224)])
def test_a_guessed_size_of_224_is_kept_only_if_the_statistics_allow_it(corpus, name, side):
    model = mxinspect.load(corpus / "wild" / name)
    assert model.info().preprocessing.size == (side, side)
    assert model.info((1, 3, 224, 224)).preprocessing.size == (224, 224)


@pytest.mark.parametrize("preset", ["raw", "0-1", "plus-minus-1"])
@pytest.mark.parametrize("activation", ["elu", "gelu"])
def test_statistics_behind_any_layers_show_the_range(preset, activation):
    net, shape = Net(), (1, 1, 28, 28)
    active = net.add("LeakyReLU", net.conv(DATA, 32, 3), act_type=activation)
    pooled = net.add("Pooling", active, kernel=(2, 2), stride=(2, 2), pool_type="max")
    graph = Graph((net.norm(pooled),))
    weights = seeded_weights(graph, shape)
    model = mxinspect.Model(Checkpoint(graph, weights))
    with mxinspect.Extractor(model, pooled.name, shape=shape, preset=preset) as extractor:
        maps, wanted = extractor.embed(SAMPLES)[pooled.name], extractor.preprocess
    mean, variance = (entry.name for entry in graph.heads[0].node.inputs[3:])
    weights |= {mean: maps.mean((0, 2, 3)), variance: maps.var((0, 2, 3))}
    trained = Checkpoint(graph, weights, sidecar_shapes={"data": shape})
    found = mxinspect.Model(trained).info().preprocessing
    assert (found.mean, found.std, found.origins["std"]) == (wanted.mean, wanted.std, "weights")


def test_the_misfit_adds_the_errors_of_the_means_and_the_deviations():
    norm = Net().norm(DATA).node
    values = np.float32([[-1, 1, -1, 1], [1, 5, 1, 5], [7, 7, 7, 7]]).reshape(1, 3, 2, 2)
    measured = measure_moments(norm, values)
    assert compute_misfit(measured, Moments(np.array([0, 3, 0]), np.array([1, 2, 0]))) == 0
    stored = Moments(np.array([2, 7, 0]), np.array([2, 4, 0]))
    assert compute_misfit(measured, stored) == pytest.approx(1 + np.log(2))


def save_classifier(folder, gain=1.0, prefix="", channels=1, first=None):
    """A network without BatchNorm whose kernels resemble each other, as trained ones do."""
    kernels = noise(16, 1, 1, 1) * noise(1, channels, 5, 5) + noise(16, channels, 5, 5, seed=1) / 4
    settings = {"kernel": (5, 5), "stride": (4, 4), "num_filter": 16, "no_bias": True}
    name, source = f"{prefix}conv0_weight", first(DATA) if first else DATA
    maps = apply(
        "Convolution", "conv_fwd" if prefix else "conv", source, variable(name), **settings
    )
    head = apply("FullyConnected", "fc", maps, variable("w"), num_hidden=10, no_bias=True)
    weights = {name: np.float32(kernels * gain), "w": noise(10, 16 * 36) / 24}
    write_checkpoint(folder / "net", Graph((head,)), weights)
    return folder / "net"


@pytest.mark.parametrize(("gain", "first"), [(1, "--preset 0-1"), (1 / 255, "--preset raw")])
def test_the_size_of_the_logits_ranks_the_candidates(tmp_path, gain, first):
    found = mxinspect.load(save_classifier(tmp_path, gain)).info().preprocessing
    assert (found.candidates[0], len(found.candidates)) == (first, 5)
    assert (found.mean, found.std, found.scale, found.origins["std"]) == (
        None,
        None,
        None,
        "unknown",
    )


@pytest.mark.parametrize("command", ["extract", "predict", "activations", "verify", "export"])
def test_a_run_stops_until_flags_settle_the_range(cli, tmp_path, command):
    output = tmp_path / {"activations": "a.png", "export": "m.onnx"}.get(command, "f.h5")
    image = next(SAMPLES.glob("0/*.png"))
    rest = {
        "extract": [image, "--layer", "fc", "-o", output],
        "activations": [image, "--layer", "conv", "-o", output],
        "export": ["--preprocess", "-o", output],
    }.get(command, [image])
    model = save_classifier(tmp_path)
    stopped = cli(command, model, *rest)
    assert (stopped.status != 0, stopped.out, output.exists()) == (True, "", False)
    assert "first:\n  --preset 0-1  (0–1)\n" in stopped.err
    assert cli(command, model, *rest, "--preset", "0-1").status == 0


def test_what_needs_no_range_does_not_stop(cli, tmp_path):
    model = save_classifier(tmp_path)
    assert "range unknown" in cli("info", model).out
    for command in ("layers", "params", "verify"):
        assert cli(command, model).status == 0
    mxinspect.Extractor(mxinspect.load(model), "fc").embed(noise(2, 1, 28, 28))
    assert cli("export", model, "-o", tmp_path / "m.onnx").status == 0
    assert b'"std"' not in (tmp_path / "m.onnx").read_bytes()


def test_one_value_flag_settles_the_range_with_nothing_of_gluons_custom(tmp_path):
    model = mxinspect.load(save_classifier(tmp_path, prefix="hybridsequential0_", channels=3))
    with pytest.raises(UsageError, match=r"preset='0-1', preprocess=Preprocess\(bgr=True\)"):
        mxinspect.Extractor(model, "fc", preprocess=mxinspect.Preprocess(bgr=True)).embed(SAMPLES)
    found = mxinspect.Extractor(model, "fc", preprocess=mxinspect.Preprocess(std=255)).preprocess
    assert (found.mean, found.std) == (0, 255)


@pytest.mark.parametrize(("gain", "origin"), [(0.3, "family"), (0.001, "unknown")])
def test_a_zoos_custom_holds_unless_the_logits_rule_it_out(tmp_path, gain, origin):
    model = mxinspect.load(save_classifier(tmp_path, gain, "alexnet0_", channels=3))
    assert model.info().preprocessing.origins["mean"] == origin


@pytest.mark.parametrize(("scalar", "origin"), [(1 / 255, "graph"), (0.017, "unknown")])
def test_a_factor_in_the_graph_settles_the_range_only_if_it_is_255(tmp_path, scalar, origin):
    path = save_classifier(tmp_path, first=lambda x: apply("_mul_scalar", "m", x, scalar=scalar))
    assert mxinspect.load(path).info().preprocessing.origins["mean"] == origin


def test_a_layer_that_cannot_be_tried_is_named(tmp_path):
    path = save_classifier(tmp_path, first=lambda x: apply("LeakyReLU", "odd", x, novel=1))
    found = mxinspect.load(path).info().preprocessing
    assert "to measure the range: Cannot compute odd (LeakyReLU)" in found.summary
    assert found.candidates


def test_an_exported_cut_still_asks(tmp_path):
    mxinspect.export(mxinspect.load(save_classifier(tmp_path, 1 / 255)), tmp_path / "cut", "conv")
    assert mxinspect.load(tmp_path / "cut").info().preprocessing.candidates[0] == "--preset raw"


def test_an_output_that_began_with_a_guessed_range_goes_on(tmp_path, caplog):
    model, output = mxinspect.load(save_classifier(tmp_path)), tmp_path / "f.h5"
    mxinspect.extract(model, SAMPLES / "0", "fc", output, preset="raw")
    expected, _ = read_output(output, "fc_output")
    with h5py.File(output, "r+") as file:  # as a release that guessed it would have left it
        del file.attrs["origins"]
        file["status"][5:], file["features/fc_output"][5:] = 0, np.nan
    assert mxinspect.extract(model, SAMPLES / "0", "fc", output).computed == 5
    assert_close(read_output(output, "fc_output")[0], expected)
    assert "pixel range was a guess" in caplog.text


@pytest.mark.parametrize(
    ("moved", "origin"), [(0, "default"), (0.005, "unknown"), (0.04, "default")]
)
def test_biases_much_smaller_than_the_weights_show_a_short_training(moved, origin):
    head = apply("FullyConnected", "fc", DATA, variable("w"), variable("b"), num_hidden=10)
    model = model_of(head, w=noise(10, 784) * 0.04, b=noise(10) * moved)
    assert model.info().preprocessing.origins["mean"] == origin
