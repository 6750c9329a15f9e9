"""One Program for images of any size gives what a Program for each size gives."""

import pickle

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Precision
from mxinspect.engines.onnx_engine import OnnxEngine
from mxinspect.engines.resources import Resources
from mxinspect.engines.trials import open_engine
from mxinspect.graph.graph import Graph
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from tests.inputs.files import picture
from tests.networks import forward, noise, variable
from tests.support import SAMPLES, assert_close, need_module, read_output, stop_after

NATIVE = mxinspect.Preprocess(size="native")


def halved(net, x):
    return net.add("Convolution", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=4)


def doubled(net, x):
    return net.add("UpSampling", x, scale=2, sample_type="nearest", num_args=1)


def pool(net, x, **attrs):
    return net.add("Pooling", x, kernel=(3, 3), stride=(2, 2), pooling_convention="full", **attrs)


GRAPHS = {
    "overhang": lambda net, x: pool(net, pool(net, halved(net, x)), pad=(1, 1)),
    "pyramid": lambda net, x: net.add("Crop", doubled(net, halved(net, x)), x, num_args=2),
    "centre": lambda net, x: net.add(
        "Crop", doubled(net, x), halved(net, x), num_args=2, center_crop=True
    ),
    "like": lambda net, x: net.add("slice_like", x, halved(net, x), axes=(2, 3)),
    "trim": lambda net, x: net.add(
        "slice", x, begin=(None, None, 1, -3), end=(None, None, -2, None)
    ),
    "anchors": lambda net, x: net.add(
        "softmax", net.add("Reshape", halved(net, x), shape=(0, 2, -1, 0)), axis=1
    ),
    "shuffle": lambda net, x: net.add("depth_to_space", halved(net, x), block_size=2),
    "prelu": lambda net, x: net.add(
        "Flatten", net.add("LeakyReLU", halved(net, x), act_type="prelu")
    ),
    "normalised": lambda net, x: net.add(
        "L2Normalization", net.add("InstanceNorm", halved(net, x))
    ),
}


def built(build):
    graph = Graph((build(Net(), variable("data")),))
    return mxinspect.Model(Checkpoint(graph, seeded_weights(graph, (1, 3, 64, 64))))


def elastic(model):
    return ElasticNetwork.of(Cut(view_of(model), None, (1, 3, 64, 64)).bind(), 2)


def assert_same_at(model, engine, sizes):
    need_module(engine)
    network, precision = pickle.loads(pickle.dumps(elastic(model))), Precision()
    with open_engine(network, precision, Resources(engine=engine)) as opened:
        for rows, size in enumerate(sizes, 1):
            fed = {"data": noise(rows, 3, *size) * 50}
            assert network.accepts_image_size(*size)
            assert network.accepts({"data": fed["data"].shape})
            results = opened.run(fed).values()
            for ours, expected in zip(results, forward(model, fed), strict=True):
                assert_close(ours, expected)


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
@pytest.mark.parametrize("name", GRAPHS)
def test_any_size_gives_the_same_numbers(name, engine):
    assert_same_at(built(GRAPHS[name]), engine, [(17, 44), (50, 23), (32, 32), (27, 29)])


def test_retinaface_takes_odd_sizes(corpus):
    assert_same_at(
        mxinspect.load(corpus / "faces/retinaface-v1"), "onnxruntime", [(97, 130), (75, 51)]
    )


def test_a_graph_that_joins_scales_takes_only_multiples():
    def join(net, x):
        return net.add("Concat", doubled(net, halved(net, x)), x, num_args=2)

    assert_same_at(built(join), "onnxruntime", [(18, 44)])
    assert not elastic(built(join)).accepts_image_size(17, 44)


def test_a_bound_that_small_images_never_meet_is_not_taken_for_their_size():
    model = built(lambda net, x: net.add("slice_axis", x, axis=2, begin=0, end=None))
    assert elastic(model).elastic_program
    bounded = built(lambda net, x: net.add("slice", x, begin=(0, 0, 0), end=(None, None, 900)))
    assert not elastic(bounded).elastic_program


def one_by_one(model, layer, images, **options):
    def row(image):
        sized = mxinspect.Preprocess(size=image.shape[:2])
        with mxinspect.Extractor(model, layer, preprocess=sized, **options) as extractor:
            return extractor.embed([image])[layer]

    return np.concatenate([row(image) for image in images])


def test_native_sizes_keep_their_order_on_one_engine_and_continue(demo, tmp_path, monkeypatch):
    images = [picture(seed, 9 + 7 * seed % 30, 50 - 3 * seed) for seed in range(9)]
    expected = one_by_one(demo, "relu3_2", images, pool="avg", flip=True)
    opened, start = [], OnnxEngine.__init__
    monkeypatch.setattr(OnnxEngine, "__init__", lambda *given: opened.append(1) or start(*given))

    def extract():
        inputs = [*images, picture(0, 2, 2)]
        return mxinspect.extract(
            demo, inputs, "relu3_2", tmp_path / "f.h5", preprocess=NATIVE, pool="avg", flip=True
        )

    with stop_after(monkeypatch, batches=3):
        extract()
    assert (extract().failed, len(opened)) == (1, 2)
    assert_close(read_output(tmp_path / "f.h5", "relu3_2_output")[0][:9], expected)


def test_a_graph_with_no_program_for_all_sizes_is_compiled_for_each(caplog):
    model = built(lambda net, x: net.add("_contrib_AdaptiveAvgPooling2D", x, output_size=(3, 3)))
    images, (layer,) = [picture(0, 10, 14), picture(1, 21, 8)], model.list_outputs()
    rows = mxinspect.Extractor(model, layer, preprocess=NATIVE, shape=(1, 3, 9, 9)).embed(images)
    assert_close(rows[layer], one_by_one(model, layer, images, shape=(1, 3, 9, 9)))
    assert "again for each image size" in caplog.text


def test_resize_sets_the_short_side_of_native_images(demo):
    short = mxinspect.Preprocess(size="native", resize=20)
    extractor = mxinspect.Extractor(demo, "relu2_2", preprocess=short, pool="max")
    stretched = mxinspect.Preprocess(size=(20, 30))
    other = mxinspect.Extractor(demo, "relu2_2", preprocess=stretched, pool="max")
    assert_close(*(each.embed([picture(0, 40, 60)])["relu2_2"] for each in (extractor, other)))
    assert (extractor.preprocess.size, extractor.preprocess.resize) == ("native", 20)


@pytest.mark.parametrize(("layer", "message"), [("relu2_2", "Pass --pool"), ("fc7", "one size")])
def test_rows_that_would_differ_in_shape_are_refused(cli, tmp_path, layer, message):
    outcome = cli(
        "extract", "model", SAMPLES, "-l", layer, "--size", "native", "-o", tmp_path / "f.h5"
    )
    assert (outcome.status, message in outcome.err) == (1, True)
