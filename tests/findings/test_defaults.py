"""The size, the layer and the task that a graph implies."""

import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close


def built(build, shape):
    graph = Graph((build(Net(), variable("data")),))
    return mxinspect.Model(Checkpoint(graph, seeded_weights(graph, shape)))


def strided(net, x, times):
    for _ in range(times):
        x = net.add("Convolution", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=4)
    return x


def resize(net, x, height, width):
    return net.add("_contrib_BilinearResize2D", x, height=height, width=width)


def fcn(net, x):
    return resize(net, strided(net, x, 3), 480, 480)


def psp(net, x):
    maps = strided(net, x, 3)
    context = resize(net, net.add("Pooling", maps, global_pool=True, kernel=(1, 1)), 60, 45)
    return resize(net, net.conv(net.add("Concat", maps, context, num_args=2), 2, 1), 473, 353)


def yolo(target):
    return lambda net, x: net.add("Reshape", strided(net, x, 4), shape=target)


def unpadded(net, x):
    maps = net.add("Convolution", x, kernel=(7, 7), stride=(4, 4), num_filter=2)
    return dense("fc", net.add("Pooling", maps, kernel=(3, 3), stride=(3, 3)), 2)


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (fcn, (480, 480)),
        (psp, (473, 353)),
        (yolo((1, 2, 2, 24, 40)), (384, 640)),
        (yolo((1, 4, 26 * 26)), (416, 416)),
        (unpadded, (123, 123)),
    ],
)
def test_a_size_that_the_graph_fixes_is_solved(build, size):
    (found,) = built(build, (1, 3, *size)).info().inputs
    assert (found.shape[2:], found.origin) == (size, "solved")


@pytest.mark.parametrize(("op", "frames"), [("slice", 36), ("slice_axis", None)])
def test_a_clip_is_never_absurd(op, frames):
    def two_pathways(net, x):
        if op == "slice":
            fast = net.add(
                op, x, begin=(None, None, 0, None, None), end=(None, None, 36, None, None)
            )
        else:
            fast = net.add(op, x, axis=2, begin=0, end=36)
        maps = net.add("Convolution", fast, kernel=(36, 1, 1), num_filter=2)
        return dense("fc", net.add("Pooling", maps, global_pool=True, kernel=(1, 1, 1)), 2)

    shape = built(two_pathways, (1, 3, 36, 8, 8)).info().inputs[0].shape
    assert shape == (frames and (1, 3, frames, 224, 224))


@pytest.mark.parametrize("ending", [[], ["Flatten", "softmax"]])
def test_a_convolving_classifier_gives_the_pooled_maps_that_it_reads(ending):
    def squeezed(net, x):
        scores = net.relu(
            net.conv(net.add("Dropout", apply("relu", "maps", net.conv(x, 6, 3))), 10, 1)
        )
        x = net.add("Pooling", scores, global_pool=True, pool_type="avg", kernel=(1, 1))
        for op in ending:
            x = net.add(op, x)
        return x

    model, inputs = built(squeezed, (1, 3, 8, 8)), noise(2, 3, 8, 8)
    assert (model.info().task, model.info().embedding_pool) == ("classifier", "avg")
    maps = mxinspect.Extractor(model, "maps").embed(inputs)["maps"]
    assert_close(mxinspect.Extractor(model).embed(inputs)["maps"], maps.mean(axis=(2, 3)))


def test_a_headless_backbone_and_a_head_of_pointwise_convolutions():
    def backbone(net, x):
        maps = net.relu(net.conv_norm(x, 8, 1))
        return apply("Pooling", "pool", maps, global_pool=True, pool_type="avg", kernel=(1, 1))

    def mobilenet_v3(net, x):
        wide = net.conv(backbone(net, x), 16, 1)
        swish = apply("elemwise_mul", "swish", wide, net.add("sigmoid", wide))
        return net.add("Flatten", net.conv(swish, 10, 1))

    found = [built(build, (1, 3, 8, 8)).info().embedding for build in (backbone, mobilenet_v3)]
    assert found == ["pool_output", "swish_output"]


def keras_dense(name, x):
    product = apply("dot", f"{name}_dot", x, variable(f"{name}/kernel"))
    return apply("broadcast_add", name, product, variable(f"{name}/bias"))


@pytest.mark.parametrize(("hidden", "expected"), [(False, "pool_output"), (True, "hidden_output")])
def test_keras_spells_dense_layers_and_pooling_its_own_way(hidden, expected):
    x = apply("mean", "pool", variable("input", __shape__="(0, 8, 8, 3)"), axis=(1, 2))
    x = apply("relu", "relu", keras_dense("hidden", x)) if hidden else x
    weights = {
        f"{name}/{part}": noise(rows, 3)
        for name in ("hidden", "out")
        for part, rows in (("kernel", 3), ("bias", 1))
    }
    found = model_of(apply("softmax", "softmax", keras_dense("out", x)), **weights).info()
    assert (found.task, found.embedding) == ("classifier", expected)


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("pooler", ("pooled_output", None)),
        ("token", ("first_output", None)),
        ("tagger", ("norm_output", "avg")),
    ],
)
def test_a_transformer_gives_its_pooler_its_class_token_or_its_mean(head, expected):
    x = variable("data")
    mixed = apply("batch_dot", "mix", apply("batch_dot", "scores", x, x, transpose_b=True), x)
    x = apply("LayerNorm", "norm", mixed, variable("gamma"), variable("beta"))
    if head != "tagger":
        x = apply("slice_axis", "first", x, axis=1, begin=0, end=1)
    if head == "pooler":
        x = apply("Activation", "pooled", dense("pooler", x, 4), act_type="tanh")
    x = apply("FullyConnected", "out", x, variable("w"), num_hidden=2, no_bias=True, flatten=False)
    model = model_of(x, gamma=noise(4), beta=noise(4), pooler_weight=noise(4, 4), w=noise(2, 4))
    found = model.info((1, 5, 4))
    assert (found.embedding, found.embedding_pool) == expected
    (rows,) = mxinspect.Extractor(model, flatten=True).embed(noise(3, 5, 4)).values()
    assert rows.shape == (3, 4)


def test_a_model_with_one_output_and_no_embedding_gives_that(caplog):
    model = model_of(dense("fc", variable("data"), 2), fc_weight=noise(2, 3))
    assert mxinspect.Extractor(model).layers == ["fc_output"]
    assert "no embedding layer, so its output" in caplog.text


def test_a_layer_may_be_a_glob(demo):
    rows = mxinspect.Extractor(demo, ["fc[67]", "relu1_*_output", "fc6"]).embed(SAMPLES / "0")
    assert list(rows) == ["fc6_output", "fc7_output", "relu1_1_output", "relu1_2_output"]
    with pytest.raises(mxinspect.MxinspectError, match=r"No layer matches stage\*"):
        mxinspect.Extractor(demo, "stage*")


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("vgg19", "classifier"),
        ("squeezenet-v1.1", "classifier"),
        ("insightface-r50", "embedding"),
        ("retinaface-r50", "detector"),
        ("ssd512-vgg16-gluoncv", "detector"),
        ("unet", "segmentation"),
        ("fcn-resnet101-int8-mkldnn", "segmentation"),
        ("simple-pose-resnet18", "maps"),
        ("crnn-cnocr-v1", "sequence"),
    ],
)
def test_info_names_the_task(corpus, name, task):
    assert mxinspect.load(corpus / f"symbols/{name}-symbol.json").info().task == task
