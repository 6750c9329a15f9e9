"""The commands that the page offers give the right rows, and none is offered that would fail."""

import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mxinspect
from mxinspect.graph.node import Entry, Node
from tests.pages.models import SHAPE, convolve, save_model
from tests.support import SAMPLES, assert_close, read_output

DATA = Entry(Node("data"))
ONES = np.ones((8, 3, 3, 3), np.float32)


@pytest.fixture
def cli(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES / "5", "images")
    return cli


def read_data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def read_offer(layer, page=None):
    """Return the layer's refusal, or its command, Python and notes as the page joins them."""
    data = read_data(page or Path("model.html").read_text("utf-8"))
    outputs = (output for item in data["items"] for output in item.get("outputs", ()))
    end = next(x["extract"] for x in outputs if x["name"] == f"{layer}_output")
    start = data["starts"][end["start"]] if "start" in end else end
    if "refusal" in start:
        return start
    return {
        "command": f"{start['command']} {end['command']}",
        "python": ", ".join([start["python"], end["python"], *start["keywords"]]) + ")",
        "notes": " ".join(start["notes"] + end["notes"]),
    }


def assert_both_give(cli, layer, expected):
    offer = read_offer(layer)
    words = shlex.split(offer["command"])
    assert cli(*words[1:]).status == 0
    assert_close(read_output(words[-1], f"{layer}_output")[0], expected)
    Path(words[-1]).unlink()
    exec(offer["python"], {})
    assert_close(read_output(words[-1], f"{layer}_output")[0], expected)


def compute(model, layer, **options):
    return mxinspect.Extractor(model, layer, **options).embed("images")[f"{layer}_output"]


@pytest.mark.parametrize("name", ["net/model-0000", "net.tar,0"])
@pytest.mark.parametrize("update", [None, "new.npz"])
def test_an_earlier_epoch_and_the_arrays_over_it_are_kept(cli, name, update):
    heads = [convolve("b", convolve("a", DATA))]
    save_model(Path("net"), heads, changed={"a_weight": ONES})
    Path("net/model-0000.params").rename("net/model-0007.params")
    prefix = save_model(Path("net"), heads)
    with tarfile.open("net.tar", "w") as archive:
        archive.add("net")
    np.savez("new.npz", b_weight=np.ones((8, 8, 3, 3), np.float32))
    assert (
        cli("view", name, "--preset", "0-1", *(["--params", update] if update else [])).status == 0
    )
    assert_both_give(cli, "b", compute(mxinspect.load(prefix, 0, params=update), "b", preset="0-1"))


@pytest.mark.parametrize("given", ["0.1,2,3,4,5,6,7,8", "gain.npy"])
def test_constants_and_shapes_are_kept(cli, given):
    gain = Node.apply("Reshape", "gain", Entry(Node("data1")), shape=(1, 8, 1, 1))
    prefix = save_model(Path("net"), [Node.apply("broadcast_mul", "b", convolve("a", DATA), gain)])
    values = np.array([[0.1, 2, 3, 4, 5, 6, 7, 8]], np.float32)
    np.save("gain.npy", values)
    flags = "--constant", f"data1={given}", "--shape", "data=1,3,10,12", "--preset", "raw", "--bgr"
    assert cli("view", prefix, *flags).status == 0
    assert f"data1={given}" in read_offer("b")["command"]
    model, bgr = mxinspect.load(prefix, constants={"data1": values}), mxinspect.Preprocess(bgr=True)
    expected = compute(model, "b", shape={"data": (1, 3, 10, 12)}, preset="raw", preprocess=bgr)
    assert_both_give(cli, "b", expected)


def test_a_constant_from_a_file_is_named_without_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    gain = Node.apply("Reshape", "gain", Entry(Node("data1")), shape=(1, 8, 1, 1))
    prefix = save_model(Path("net"), [Node.apply("broadcast_mul", "b", convolve("a", DATA), gain)])
    with pytest.raises(mxinspect.UsageError, match=r"~/gain\.npy is not a readable"):
        mxinspect.load(prefix, constants={"data1": "~/gain.npy"})
    np.save("gain.npy", np.arange(8)[None])
    model = mxinspect.load(prefix, constants={"data1": Path("~/gain.npy")})
    assert str(tmp_path) not in mxinspect.view(model, preset="raw").html
    expected = mxinspect.load(prefix, constants={"data1": range(8)})
    assert_both_give(cli, "b", compute(expected, "b", preset="raw"))


def test_a_zoo_network_is_named(cli, corpus):
    weights = corpus / "gluon/cifar_resnet20_v1.params"
    assert cli("view", weights, "--network", "cifar_resnet20_v1").status == 0
    model = mxinspect.load(weights)
    layer = model.info().embedding.removesuffix("_output")
    assert "--network cifar_resnet20_v1" in read_offer(layer)["command"]
    assert_both_give(cli, layer, compute(model, layer))


def test_tensors_are_repeated_and_size_changes_the_shapes(cli):
    prefix = save_model(Path("net"), [convolve("a", DATA)])
    np.save("x.npy", np.random.default_rng(0).random((2, *SHAPE[1:]), np.float32))
    assert cli("view", prefix, "x.npy").status == 0
    assert_both_give(
        cli, "a", mxinspect.Extractor(mxinspect.load(prefix), "a").embed("x.npy")["a_output"]
    )
    assert cli("view", prefix, "--size", "20,24").status == 0
    data = read_data(Path("model.html").read_text("utf-8"))
    assert data["items"][-1]["outputs"][0]["shape"] == [1, 8, 20, 24]


def test_a_layer_that_needs_two_inputs_asks_for_arrays(cli):
    second = Node.apply("elemwise_add", "b", convolve("a", DATA), Entry(Node("data1")))
    save_model(Path("net"), [second])
    assert cli("view", "net/model", "--preset", "raw").status == 0
    assert "--preset raw" in read_offer("a")["command"]
    assert "an array for data, data1" in read_offer("b")["notes"]
    arrays = {"data": np.ones(SHAPE, "f"), "data1": np.ones((1, 8, 16, 16), "f")}
    np.savez("inputs.npz", **arrays)
    expected = mxinspect.Extractor(mxinspect.load("net/model"), "b").embed("inputs.npz")["b_output"]
    assert_both_give(cli, "b", expected)


def test_an_unknown_range_is_not_guessed(cli, corpus):
    path = next(
        folder
        for folder in sorted(corpus.glob("wild/*/"), key=lambda x: "mnist" not in x.name)
        if (found := mxinspect.load(folder).info().preprocessing) and found.candidates
    )
    info = mxinspect.load(path).info()
    assert cli("view", path).status == 0
    offer = read_offer(info.layers[-1].name.removesuffix("_output"))
    assert info.preprocessing.candidates[0] in offer["refusal"]
    refused = cli("view", path, "images")
    assert (refused.status, info.preprocessing.candidates[0] in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("make", "changed", "reason"),
    [
        (lambda a: convolve("b", a), {"b_weight": None}, "b_weight, which is missing"),
        (lambda a: convolve("b", a), {"b_weight": np.full((8, 8, 3, 3), np.nan, "f")}, "NaN"),
        (lambda a: Node.apply("Invented", "b", a), {}, "neither mxinspect nor MXNet"),
        (lambda a: Node.apply("Activation", "b", a, act_type="relu", odd=1), {}, "Cannot compute"),
        (lambda a: Node.apply("sum", "b", a), {}, "no row per input"),
    ],
)
def test_what_extract_refuses_is_not_offered(cli, make, changed, reason):
    last = Node.apply("relu", "c", make(convolve("a", DATA)))
    prefix = save_model(Path("net"), [last], changed=changed)
    assert cli("view", prefix, "--preset", "raw").status == 0
    assert "command" in read_offer("a")
    assert reason in read_offer("c")["refusal"]
    assert cli("extract", prefix, "images", "--layer", "c", "--preset", "raw").status == 1


def test_a_cut_model_uses_the_names_of_its_file(cli):
    other = Node.apply("relu", "same", DATA)
    wanted = Node.apply("sigmoid", "same", convolve("a", DATA))
    model = mxinspect.load(save_model(Path("net"), [other, wanted]))["same_output#2"]
    page = mxinspect.view(model, output=None, preset="raw").html
    assert "same_output#2" in shlex.split(read_offer("same", page)["command"])


def test_nothing_is_offered_for_a_model_that_its_files_do_not_give(cli):
    model = mxinspect.load(save_model(Path("net"), [convolve("b", convolve("a", DATA))]))

    def find_refusal(model):
        return read_offer("b", mxinspect.view(model, output=None, preset="raw").html)["refusal"]

    assert "changed in Python" in find_refusal(model.with_params({"a_weight": ONES}))
    assert "changed in Python" in find_refusal(model.start_from("a"))
    Path("net/model-symbol.json").unlink()
    assert "files have changed" in find_refusal(model)
