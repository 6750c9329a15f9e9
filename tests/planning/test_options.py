"""What happens after the network, and what `extract` does when it is told little."""

import shutil
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from tests.networks import apply, model_of, variable
from tests.support import ROOT, SAMPLES, assert_close, read_output

IMAGES = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(SAMPLES.glob("7/*"))]


def embed(model, layer, images=IMAGES, **options):
    with mxinspect.Extractor(model, layer, **options) as extractor:
        (rows,) = extractor.embed(images).values()
    return rows


@pytest.mark.parametrize(("pool", "reduce"), [("avg", np.mean), ("max", np.max)])
def test_pooling_reduces_each_channel(demo, pool, reduce):
    assert_close(embed(demo, "relu2_2", pool=pool), reduce(embed(demo, "relu2_2"), axis=(2, 3)))


def test_pooling_leaves_a_vector_alone(demo):
    assert_close(embed(demo, "fc7", pool="avg"), embed(demo, "fc7"))


def test_flatten_keeps_c_order(demo):
    assert_close(embed(demo, "pool2", flatten=True), embed(demo, "pool2").reshape(10, -1))


def test_flip_adds_the_mirror_before_l2(demo):
    total = embed(demo, "fc7") + embed(demo, "fc7", [image[:, ::-1] for image in IMAGES])
    unit = total / np.linalg.norm(total, axis=1, keepdims=True)
    assert_close(embed(demo, "fc7", flip=True, l2=True), unit)


def test_flip_is_refused_for_tensors(demo):
    with pytest.raises(mxinspect.MxinspectError, match="fed as they are"):
        embed(demo, "fc7", np.zeros((2, 1, 28, 28), np.float32), flip=True)


def test_a_cut_model_is_taken_at_its_outputs(demo):
    assert_close(embed(demo.get_internals()["fc6_output"], None), embed(demo, "fc6"))


def test_with_no_arguments_it_finds_the_model_and_its_samples(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    outcome = cli("extract", "--layer", "fc7_output")
    assert outcome.status == 0
    assert "Using the model models/model" in outcome.err
    assert "Using the inputs in models/samples" in outcome.err
    assert outcome.err.splitlines()[-1].startswith("Wrote 100 rows to features.h5")
    assert read_output("features.h5")[0].shape == (100, 64)

    shutil.rmtree("models/samples")
    outcome = cli("extract", "--layer", "fc7_output")
    assert outcome.status == 2
    assert "There are no inputs" in outcome.err


def test_with_no_input_it_reads_paths_from_a_pipe(tmp_path):
    paths = [str(path) for path in SAMPLES.glob("4/*")]
    command = sys.executable, "-m", "mxinspect", "extract", "model", "-o", tmp_path / "f.h5"
    subprocess.run(command, input="\n".join(paths), text=True, cwd=ROOT, check=True)
    with h5py.File(tmp_path / "f.h5") as file:
        assert list(file["ids"].asstr()) == paths


@pytest.mark.parametrize(
    "options",
    [
        ["--pool", "mean"],
        ["--dtype", "int8"],
        ["--batch-size", "0"],
        ["--gpus", "first"],
        ["--mean", "a,b"],
        ["--shape", "1,one"],
        ["--ray-workers", "2"],
        ["--engine", "caffe"],
    ],
)
def test_wrong_usage_exits_2(cli, tmp_path, options):
    outcome = cli("extract", "model", SAMPLES, "-l", "fc7", "-o", tmp_path / "f.h5", *options)
    assert outcome.status == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("batch_size", [3, 150])
def test_batches_have_the_size_asked_for_and_keep_their_failures(demo, batch_size):
    inputs = [b"no image" if row % 50 == 7 else IMAGES[row % 10] for row in range(320)]
    with mxinspect.Extractor(demo, "fc7", batch_size=batch_size) as extractor:
        batches = list(extractor.batches(inputs))
    assert {len(batch.ids) for batch in batches[:-1]} == {batch_size}
    assert [row for batch in batches for row in batch.rows] == list(range(320))
    for batch in batches:
        spoiled = np.isnan(batch.features["fc7_output"]).any(axis=1)
        assert list(batch.failures) == list(np.array(batch.rows)[spoiled])
        assert list(batch.failures) == [row for row in batch.rows if row % 50 == 7]


def test_an_iterator_may_reuse_its_buffer(demo):
    def frames():
        buffer = np.empty_like(IMAGES[0])
        for image in IMAGES:
            buffer[:] = image
            yield buffer

    assert_close(embed(demo, "fc7", frames()), embed(demo, "fc7"))


def test_a_network_that_gives_nan_is_reported_once(caplog):
    roots = model_of(apply("sqrt", "root", variable("data")))
    embed(roots, "root", np.full((9, 2), -1, np.float32), batch_size=2)
    assert caplog.text.count("first arises in root_output") == 1


def joined_and_transposed(net, x):
    both = net.add("Concat", net.conv(x, 6, 1), net.conv(x, 10, 1), num_args=2)
    return net.add("transpose", both, axes=(0, 2, 3, 1)), (1, 2)


def shuffled(net, x):
    groups = net.add("Reshape", net.conv(x, 6, 1), shape=(0, -4, 2, -1, -2))
    return net.add("Reshape", net.add("SwapAxis", groups, dim1=1, dim2=2), shape=(0, -3, -2)), (
        2,
        3,
    )


def squeezed(net, x):
    return net.add("squeeze", net.add("Pooling", net.conv(x, 4, 1), kernel=(6, 1))), 2


@pytest.mark.parametrize("build", [joined_and_transposed, shuffled, squeezed])
def test_pooling_follows_the_channels_through_rearrangements(build):
    head, spatial = build(Net(), Entry(Node("data")))
    graph = Graph((head,))
    model = mxinspect.Model(Checkpoint(graph, seeded_weights(graph, (1, 3, 6, 6))))
    inputs = np.random.default_rng(0).normal(size=(5, 3, 6, 6)).astype(np.float32)
    maps = embed(model, head.name, inputs)
    assert_close(embed(model, head.name, inputs, pool="avg"), maps.mean(axis=spatial))
