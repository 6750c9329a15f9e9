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
from mxinspect.inspection.blocks import list_blocks
from mxinspect.model import view_of
from mxinspect.pictures.activations import compute_maps
from mxinspect.pictures.diagram import write_diagram
from mxinspect.pictures.embedding_map import measure_map_accuracy, read_sample
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.running.run import open_run
from tests.networks import apply, dense, model_of, variable
from tests.support import SAMPLES, assert_close, need_module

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


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("resnet") / "net"
    write_checkpoint(prefix, Graph((resnet50(Net(), Entry(Node("data"))),)), {})
    return prefix


def count_repeats(source):
    return [int(count) for count in re.findall(r"(\d+) × \(", source)]


def test_collapsing_opens_only_the_block_that_is_marked_or_cut(dot, resnet):
    assert count_repeats(dot("--collapse", model=resnet)) == [2, 3, 5, 2]
    blocks = list_blocks(view_of(mxinspect.load(resnet)), None)
    inner = blocks[3].blocks[1].blocks[2].first
    marked = dot("--collapse", "--layer", inner, model=resnet)
    assert count_repeats(marked) == [2, 3, 2, 2, 2]
    assert "penwidth" in node_line(marked, inner)
    assert count_repeats(dot("--collapse", "--to", inner, model=resnet)) == [2, 3, 2]
    assert count_repeats(dot("--collapse", "--from", inner, "--weights", model=resnet)) == [3, 2]


def test_a_large_diagram_has_its_shapes_in_the_boxes(dot, resnet):
    lines = dot(model=resnet).splitlines()
    assert not any("label" in line for line in lines if "->" in line)
    assert any("\\n1×2048×7×7" in line for line in lines)


def test_resnet_152_collapses_to_a_page(corpus, dot):
    model = corpus / "symbols/resnet152-v2-symbol.json"
    source = dot("--collapse", model=model)
    assert "35 × " in source
    assert source.count("fillcolor") < 35
    assert "penwidth" in node_line(
        dot("--collapse", "-l", "stage3_unit9_conv2", model=model), "stage3_unit9_conv2_output"
    )


def test_names_stay_plain_text(cli, tmp_path):
    entry = Entry(Node("data"))
    for name in [*AWKWARD, "bell\a\x1b[31m\n\0", "long" * 9000]:
        entry = Node.apply("relu", name, entry)
    write_checkpoint(tmp_path / "odd", Graph((entry,)), {})
    assert cli("graph", tmp_path / "odd", "-o", tmp_path / "odd.svg").status == 0
    shown = [*AWKWARD, r"bell\x07\x1b[31m\n\x00"]
    assert {f"{name}_output" for name in shown} <= set(texts(tmp_path / "odd.svg"))
    listing = cli("layers", tmp_path / "odd").out
    assert all(f"{name}_output" in listing for name in shown)


@pytest.mark.parametrize("name", ["<b>", 'a"] b [c="\\'])
def test_the_names_of_inputs_and_blocks_stay_plain_text(tmp_path, name):
    unit = apply("relu", "relu", dense(f"{name}1", variable(name), 2))
    model = model_of(unit, apply("abs", "other", unit))
    shown = texts(mxinspect.draw_graph(model, tmp_path / "odd.svg", collapse=True, shape=(1, 2)))
    assert {name, f"{name}1"} <= set(shown)


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_other_formats_need_no_dot_program(cli, tmp_path, monkeypatch, suffix, magic):
    monkeypatch.setenv("PATH", "")
    assert cli("graph", "model", "-o", tmp_path / f"net.{suffix}").status == 0
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(magic)


def test_a_failure_of_graphviz_is_reported_and_writes_nothing(tmp_path):
    with pytest.raises(mxinspect.MxinspectError, match="Graphviz failed"):
        write_diagram("digraph { -> }", tmp_path / "net.svg")
    assert not list(tmp_path.iterdir())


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


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_huge_maps_are_drawn_without_overflow(demo, tmp_path, svg_text):
    huge = demo.with_params({"conv1_1_weight": demo.get_params()[0]["conv1_1_weight"] * 1e25})
    path = tmp_path / "m.svg"
    mxinspect.draw_activations(huge, DIGIT, "conv1_1", path, channels=1, preset="raw")
    assert "conv1_1_output (16×28×28): 1 strongest channel" in svg_text(path)


def test_a_picture_may_be_named_from_the_home_folder(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert mxinspect.draw_graph(demo, "~/net.dot") == tmp_path / "net.dot"
    assert [path.name for path in tmp_path.iterdir()] == ["net.dot"]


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
    with pytest.raises(mxinspect.MxinspectError, match="Choose one with `layer`"):
        read_sample(tmp_path / "f.h5", None, 60)


def test_a_foreign_file_is_not_plotted(cli, tmp_path, svg_text):
    h5py.File(tmp_path / "other.h5", "w").close()
    assert "not written by mxinspect" in cli("plot", tmp_path / "other.h5").err
