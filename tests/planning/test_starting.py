"""Starting from an inner layer, and getting the tensor that an image is fed as."""

import pickle

import numpy as np
import pytest

import mxinspect
from mxinspect import Extractor, Preprocess
from mxinspect.inputs.sources.hdf5 import Hdf5File
from tests.exports.source.written import exported, results_of
from tests.exports.test_export import onnxruntime
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import ROOT, SAMPLES, assert_close, need_module, read_output

IMAGES, SEVENS = {"data": noise(3, 1, 28, 28) * 80}, SAMPLES / "7"


def test_a_head_takes_the_layers_value_in_every_form(mx, demo, torch, tmp_path):
    (maps,), (expected,) = forward(demo["relu2_2"], IMAGES), forward(demo["fc7"], IMAGES)
    head = demo["fc7"].start_from("relu2_2")
    assert head.list_arguments()[:2] == ["relu2_2_output", "conv3_1_weight"]
    for model in (head, pickle.loads(pickle.dumps(head)), demo["fc7"]):
        assert_close(forward(model, {"relu2_2": maps})[0], expected)

    (path,) = mxinspect.export(demo, tmp_path / "net.onnx", "fc7", start="relu2_2")
    assert_close(
        onnxruntime.InferenceSession(path).run(None, {"relu2_2_output": maps})[0], expected
    )
    module = exported(demo, tmp_path, "fc7", start="relu2_2")["load"]()
    assert_close(results_of(module, maps)[0], expected)
    mxinspect.export(demo, tmp_path / "net", "fc7", start="relu2_2")
    symbol, arguments, auxiliary = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    arguments["relu2_2_output"] = mx.nd.array(maps)
    executor = symbol.bind(mx.cpu(), arguments, aux_states=auxiliary)
    assert_close(executor.forward()[0].asnumpy(), expected)


def test_a_fed_layer_overrides_the_input_and_may_be_an_output(demo):
    (maps,) = forward(demo["pool3"], IMAGES)
    with Extractor(demo, ["pool3", "fc7"]) as extractor:
        whole = extractor.forward(IMAGES)
        fed = extractor.forward({"data": IMAGES["data"] * 0, "pool3": maps})
        assert_close(extractor.forward(IMAGES)["fc7"], whole["fc7"])
        with pytest.raises(mxinspect.InputError, match="the same value"):
            extractor.forward({"pool3": maps, "pool3_output": maps})
    assert np.array_equal(fed["pool3"], maps)
    assert_close(fed["fc7"], whole["fc7"])


@pytest.mark.parametrize(
    ("name", "layers"),
    [("maps.npy", ["pool3"]), ("maps.h5", ["pool3"]), ("maps.h5", ["pool3", "pool1"])],
)
def test_stored_maps_give_the_full_models_rows(cli, tmp_path, name, layers):
    maps, head, full, rows = (tmp_path / x for x in (name, "head", "full.h5", "rows.h5"))
    cli("extract", "model", SEVENS, *(f"--layer={x}" for x in layers), "-o", maps)
    cli("extract", "model", SEVENS, "-l", "fc7", "-o", full)
    assert cli("export", "model", "--from", "pool3", "-l", "fc7", "-o", head).status == 0
    outcome = cli("extract", head, maps, "-o", rows)
    assert outcome.status == 0, outcome.err
    assert_close(read_output(rows)[0], read_output(full)[0])


@pytest.mark.parametrize(
    ("layer", "options", "words"),
    [
        ("relu6", {"flip": True}, "extract --flip`"),
        ("relu6", {"l2": True}, "extract --l2`"),
        ("fc6", {}, "extract --layer relu6_output"),
    ],
)
def test_a_head_refuses_rows_that_are_not_its_layers_values(demo, tmp_path, layer, options, words):
    mxinspect.extract(demo, SEVENS, layer, maps := tmp_path / "maps.h5", **options)
    with Extractor(demo.start_from("relu6"), "fc7") as head:
        with pytest.raises(mxinspect.InputError, match=words):
            head.embed(maps)
        assert len(head.embed(f"{maps}:features/{layer}_output")["fc7"]) == 10


def test_an_output_is_an_input_once_it_is_finished_also_with_faces():
    release = ROOT / "tests/fixtures/86ae135"
    for name in ("images.h5", "faces.h5"):
        with pytest.raises(mxinspect.InputError, match="unfinished"):
            Hdf5File(release / "unfinished" / name)
    assert len(Hdf5File(release / "finished/faces.h5")) == 7


@pytest.mark.parametrize("layer", ["scale", "pool3"])
def test_a_head_takes_no_images_even_if_its_input_has_their_shape(demo, layer):
    with Extractor(demo.start_from(layer), "fc7") as head:
        assert head.preprocess is None
        with pytest.raises(mxinspect.InputError, match="takes no images"):
            head.embed(SEVENS)


@pytest.fixture
def residual():
    first = dense("first", variable("data", __shape__="(1, 4)"), 4)
    second = dense("second", apply("relu", "inner", first), 4)
    total = apply("elemwise_add", "sum", second, dense("shortcut", first, 4))
    names = enumerate(("first", "second", "shortcut"))
    return model_of(total, **{f"{name}_weight": noise(4, 4, seed=seed) for seed, name in names})


def test_a_bypass_names_the_other_value_and_both_can_be_fed(residual, tmp_path):
    with pytest.raises(mxinspect.LayerError, match="Start from first_output as well"):
        residual.start_from("inner")
    data = noise(5, 4)
    (expected,) = forward(residual, {"data": data})
    mxinspect.extract(residual, data, ["inner", "first"], tmp_path / "maps.h5")
    with Extractor(residual.start_from(["inner", "first"]), "sum") as head:
        assert_close(head.embed(tmp_path / "maps.h5")["sum"], expected)
    (inner,) = forward(residual["inner"], {"data": data})
    assert_close(forward(residual, {"inner": inner, "data": data})[0], expected)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("fc7_weight", "depends on no input"),
        ("fc8", "would not use the value of fc8_output"),
        (["pool1", "pool2"], "would not use the value of pool1_output"),
        ("pool9", "no layer pool9"),
    ],
)
def test_a_start_that_would_be_ignored_is_an_error(demo, layers, words):
    with pytest.raises(mxinspect.LayerError, match=words):
        demo["fc7"].start_from(layers)


def test_a_time_major_layer_keeps_its_batch_axis():
    steps = apply("SwapAxis", "steps", variable("data", __shape__="(1, 4, 4)"), dim1=0, dim2=1)
    model = model_of(dense("fc", apply("sum", "total", steps, axis=0), 2), fc_weight=noise(2, 4))
    with (
        Extractor(model, ["steps", "fc"]) as whole,
        Extractor(model.start_from("steps"), "fc") as head,
    ):
        rows = whole.embed(noise(4, 4, 4))
        assert_close(head.embed(rows["steps"])["fc"], rows["fc"])


@pytest.mark.parametrize("engine", ["onnxruntime", "torch", "mxnet", "openvino"])
def test_prepare_gives_the_tensor_that_is_fed_and_the_input_layer_stores_it(demo, tmp_path, engine):
    need_module(engine)
    options = {"preprocess": Preprocess(mean=3, std=2), "engine": engine}
    with Extractor(demo, "fc7", **options) as extractor:
        tensors = extractor.prepare(SEVENS)
        assert_close(extractor.forward(tensors)["fc7"], rows := extractor.embed(SEVENS)["fc7"])
    assert tensors["data"].dtype == np.float32
    assert tensors["data"].min() == -1.5
    for number, layers in enumerate((["data"], ["data", "fc7"])):
        mxinspect.extract(demo, SEVENS, layers, out := tmp_path / f"{number}.h5", **options)
        assert np.array_equal(read_output(out, "data")[0], tensors["data"])
    assert_close(read_output(out)[0], rows)


def test_prepare_follows_the_colours_and_faces_of_embed(corpus):
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    photo, preprocess = corpus / "faces/photos/a/1.jpg", Preprocess(mean=(1, 9, 30), bgr=True)
    with Extractor(model, faces=corpus / "faces/retinaface-v1", preprocess=preprocess) as extractor:
        assert_close(
            extractor.forward(extractor.prepare(photo))["fc1"], extractor.embed(photo)["fc1"]
        )


def test_prepare_leaves_tensors_as_they_are(demo):
    with Extractor(demo, "fc7") as extractor:
        assert np.array_equal(extractor.prepare(IMAGES["data"])["data"], IMAGES["data"])


def test_prepare_raises_for_an_unusable_image(demo):
    with Extractor(demo, "fc7") as extractor, pytest.raises(mxinspect.InputError, match="failed"):
        extractor.prepare([SEVENS / "027.png", b"no image"])
