"""The three commands that draw."""

import re
import shutil
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, resnet50
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.engines.resources import Resources
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.model import view_of
from mxinspect.pictures.activations import compute_maps
from mxinspect.pictures.blocks import find_blocks
from mxinspect.pictures.embedding_map import measure_map_accuracy, read_sample
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.running.run import open_run
from tests.support import SAMPLES, assert_close, need, need_module

DIGIT = SAMPLES / "0/002.png"
AWKWARD = [
    'a"b',
    "<b>bold</b>",
    r"back\N\lslash" + "\\",
    "&amp;&",
    "[red]x[/red]",
    "$x^2$",
    "层:端口",
]


@pytest.fixture
def dot(cli, tmp_path):
    def draw(*arguments, model="model-0000"):
        assert cli("graph", model, "-o", tmp_path / "net.dot", *arguments).status == 0
        return (tmp_path / "net.dot").read_text()

    return draw


def texts(svg):
    return [
        element.text for element in ElementTree.parse(svg).iter() if element.tag.endswith("text")
    ]


def node_line(source, name):
    return next(line for line in source.splitlines() if f'"{name}\\n' in line)


def test_edges_carry_shapes_and_weights_are_hidden_unless_asked_for(dot):
    assert "1×16×28×28" in dot()
    assert "fc6_weight" not in dot()
    assert "fc6_weight" in dot("--weights")


def test_a_layer_is_marked_and_what_follows_is_dimmed(dot):
    source = dot("--layer", "fc7")
    assert "penwidth" in node_line(source, "fc7_output")
    assert "fontcolor" in node_line(source, "fc8_output")
    assert "fontcolor" not in node_line(source, "fc6_output")


def test_only_the_part_between_two_layers_is_drawn(dot, cli, tmp_path):
    drawn = re.findall(r'"(\w+)_output', dot("--from", "pool3", "--to", "relu6"))
    assert drawn == ["pool3", "flatten", "fc6", "relu6"]
    backwards = cli("graph", "model", "--from", "fc7", "--to", "fc6", "-o", tmp_path / "x.dot")
    assert "No path leads" in backwards.err


def test_a_resnets_repeated_blocks_are_found():
    graph = Graph((resnet50(Net(), Entry(Node("data"))),))
    layers = {
        node: (node.op, node.attrs.get("num_filter")) for node in graph.nodes if node.operator
    }
    blocks = find_blocks(layers)
    assert [node for block in blocks for node in block.nodes] == list(layers)
    assert [block.repeats for block in blocks if block.repeats > 1] == [2, 3, 5, 2]


def test_resnet_152_collapses_to_a_page(corpus, dot):
    model = corpus / "symbols/resnet152-v2-symbol.json"
    source = dot("--collapse", model=model)
    assert "35 × " in source
    assert source.count("fillcolor") < 35
    assert "penwidth" in node_line(
        dot("--collapse", "-l", "stage3_unit9_conv2", model=model), "stage3_unit9_conv2_output"
    )


def test_names_stay_plain_text(cli, tmp_path):
    need(shutil.which("dot"), "dot")
    entry = Entry(Node("data"))
    for name in [*AWKWARD, "bell\a\x1b[31m"]:
        entry = Node.apply("relu", name, entry)
    write_checkpoint(tmp_path / "odd", Graph((entry,)), {})
    assert cli("graph", tmp_path / "odd", "-o", tmp_path / "odd.svg").status == 0
    shown = [*AWKWARD, r"bell\x07\x1b[31m"]
    assert {f"{name}_output" for name in shown} <= set(texts(tmp_path / "odd.svg"))
    listing = cli("layers", tmp_path / "odd").out
    assert all(f"{name}_output" in listing for name in shown)


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_other_formats(cli, tmp_path, suffix, magic):
    need(shutil.which("dot"), "dot")
    assert cli("graph", "model", "-o", tmp_path / f"net.{suffix}").status == 0
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(magic)


def test_without_the_dot_program_only_dot_output_works(cli, dot, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = cli("graph", "model", "-o", tmp_path / "net.svg")
    assert outcome.status == 1
    assert "apt install graphviz" in outcome.err
    assert dot().startswith("digraph")


@pytest.fixture
def svg_text(monkeypatch):
    """Make matplotlib write text as text."""
    need_module("matplotlib")
    import matplotlib

    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    return texts


def test_the_strongest_channels_come_first(cli, demo, tmp_path, svg_text):
    with open_run(Cut(view_of(demo), "relu2_2"), Recipe(), Resources(), DIGIT) as run:
        maps = compute_maps(run, "digit").maps
    with mxinspect.Extractor(demo, "relu2_2") as extractor:
        assert_close(maps, extractor.embed([DIGIT])["relu2_2_output"][0])
    cli("activations", "model", DIGIT, "-l", "relu2_2", "--channels", 5, "-o", tmp_path / "m.svg")
    titles = [text for text in svg_text(tmp_path / "m.svg") if text.startswith("#")]
    assert [int(t.split()[0][1:]) for t in titles] == list(np.argsort(-maps.mean((1, 2)))[:5])


def test_a_layer_without_maps_is_refused(cli, tmp_path, svg_text):
    outcome = cli("activations", "model", DIGIT, "-l", "fc7", "-o", tmp_path / "m.png")
    assert (outcome.status, list(tmp_path.iterdir())) == (1, [])
    assert "holds no feature maps" in outcome.err


@pytest.mark.parametrize("name", ["f.h5", "f.npy"])
def test_the_map_names_classes_and_leaves_out_failed_rows(cli, demo, tmp_path, svg_text, name):
    for digit, label in enumerate(["$x^2$", "_hidden", "<b>", "d"]):
        shutil.copytree(SAMPLES / str(digit), tmp_path / "digits" / label)
    (tmp_path / "digits/d/broken.png").write_text("no")
    mxinspect.extract(demo, tmp_path / "digits", "fc7", tmp_path / name)
    assert cli("plot", tmp_path / name, "-o", tmp_path / "map.svg").status == 0
    shown = svg_text(tmp_path / "map.svg")
    assert {"$x^2$", "_hidden", "<b>", "fc7_output: t-SNE of 40 rows"} <= set(shown)
    assert any(re.search(r"accuracy (9\d|100)\.\d%", text) for text in shown)


def test_accuracy_leaves_each_row_out():
    angles = np.radians([0, 10, 80, 90, 95, 40])
    units = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert measure_map_accuracy(units, np.array([0, 0, 0, 1, 1, np.nan])) == 4 / 5


def test_a_sample_among_many_classes_keeps_classes_together(demo, tmp_path):
    images = np.random.default_rng(0).uniform(0, 255, (600, 1, 28, 28)).astype(np.float32)
    inputs = {"data": images, "label": np.arange(600) // 3}
    mxinspect.extract(demo, inputs, ["fc6", "fc7"], tmp_path / "f.h5")
    sample = read_sample(tmp_path / "f.h5", "fc7", 60)
    assert (len(sample.rows), sample.total) == (60, 600)
    assert set(np.unique(sample.labels, return_counts=True)[1]) == {3}
    with pytest.raises(mxinspect.MxinspectError, match="Choose one with --layer"):
        read_sample(tmp_path / "f.h5", None, 60)


def test_a_foreign_file_is_not_plotted(cli, tmp_path, svg_text):
    h5py.File(tmp_path / "other.h5", "w").close()
    assert "not written by mxinspect" in cli("plot", tmp_path / "other.h5").err
