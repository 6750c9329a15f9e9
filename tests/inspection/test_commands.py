"""The inspecting commands, and the findings behind them."""

import json
import subprocess
import sys

import numpy as np
import pytest

import mxinspect
from mxinspect.findings.role.family import find_family
from mxinspect.findings.shape.model_inputs import find_inputs
from mxinspect.model import view_of
from tests.checkpoint.making import conv, dense, save, symbol
from tests.networks import apply, model_of, variable

SMALL = symbol(
    conv("conv", "data", 4, stride=(2, 2), pad=(1, 1)),
    ("bn", "BatchNorm", "conv gamma beta mean var", {}),
    conv("wide", "bn", 4, dilate=(2, 2), num_group=2),
    dense("fc", "wide", 5),
)
WEIGHTS = {
    "conv_weight": (4, 3, 3, 3),
    **dict.fromkeys(["gamma", "beta", "mean", "var"], (4,)),
    "wide_weight": (4, 2, 3, 3),
    "fc_weight": (5, 4 * 32 * 32),
}


@pytest.fixture
def report(cli):
    def parsed(*arguments):
        outcome = cli(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out, parse_constant=pytest.fail)

    return parsed


def test_layers_counts_and_solves_an_uncommon_size(cli, tmp_path):
    outcome = cli("layers", save(tmp_path, SMALL, **WEIGHTS))
    assert (
        outcome.err == "The input shape data = (1, 3, 72, 72) was inferred from the model. "
        "Use --shape to override it.\n"
    )
    assert outcome.out.splitlines() == [
        "Layer        Operator               Output     Params   MACs  Field",
        "conv_output  Convolution 3x3 s2 p1  1x4x36x36     108   140k      3",
        "bn_output    BatchNorm              1x4x36x36       8             3",
        "wide_output  Convolution 3x3 d2 g2  1x4x32x32      72  73728     11",
        "fc_output    FullyConnected         1x5         20480  20480",
        "",
        "Total: 4 layers, 20,668 parameters, 234,176 multiply-adds",
    ]


def test_a_shared_weight_counts_once(report, tmp_path):
    again = "again", *dense("fc", "fc", 3)[1:]
    prefix = save(tmp_path, symbol(dense("fc", "data", 3), again), fc_weight=(3, 3))
    assert report("layers", prefix)["totals"] == {"layers": 2, "parameters": 9, "multiply_adds": 18}


def test_shapes_after_an_unknown_operator_are_unknown(report, tmp_path):
    prefix = save(
        tmp_path, symbol(conv("a", "data", 2), ("b", "Mystery", "a", {}), conv("c", "b", 2))
    )
    rows = report("layers", prefix, "--shape", "1,3,5,5")["layers"]
    assert [row["shape"] for row in rows] == [[1, 2, 3, 3], None, None]
    assert report("info", prefix)["engines"]["onnxruntime"]["unsupported"] == ["Mystery"]


def test_a_narrow_terminal_never_cuts_a_name(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "long" * 15
    lines = cli("layers", save(tmp_path, symbol(conv(name, "data", 2)))).out.splitlines()
    assert f"{name}_output" in lines
    assert max(map(len, lines)) <= 80


def test_names_stay_text(cli, tmp_path):
    prefix = save(tmp_path, symbol(("\x1b[2J[bold]<script>", "relu", "data", {})))
    for command in ("layers", "info", "outputs", "internals"):
        assert "\\x1b[2J[bold]<script>_output" in cli(command, prefix).out
    page = mxinspect.load(prefix)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_match_selects_by_name_or_operator(report):
    for pattern in ("fc?", "Fully*", "FC?", "*fullyconnected*"):
        rows = report("layers", "model", "--match", pattern)["layers"]
        assert [row["name"] for row in rows] == ["fc6_output", "fc7_output", "fc8_output"]


def test_match_prefers_the_exact_case():
    model = model_of(apply("relu", "flat", apply("Flatten", "rows", variable("data"))))
    assert [row.name for row in model.layers((1, 2), match="flat*")] == ["flat_output"]


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [("onvol*", " To match part of a name, try '*onvol*'."), ("*nothing*", "")],
)
def test_match_suggests_only_a_pattern_that_would_find_something(demo, pattern, advice):
    with pytest.raises(mxinspect.MxinspectError) as refusal:
        demo.layers(match=pattern)
    assert str(refusal.value) == f"No layer matches {pattern}.{advice}"


def test_a_very_deep_graph_lists_into_a_closed_pipe(tmp_path):
    chain = ((f"n{index + 1}", "relu", f"n{index}", {}) for index in range(50_000))
    command = [sys.executable, "-m", "mxinspect", "layers", save(tmp_path, symbol(*chain))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--shape", "1,8"], **pipes) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.stdout.close()
        assert process.stderr.read() == ""
    assert lines[1].split() == ["n1_output", "relu", "1x8"]


def test_info_describes_the_demo(report):
    found = report("info", "model")
    assert found["inputs"][0] == {
        "name": "data",
        "role": "data",
        "shape": [1, 1, 28, 28],
        "origin": "sidecar",
        "batch_axis": 0,
        "layout": "NCHW",
    }
    assert (found["inputs"][1]["role"], found["inputs"][1]["shape"]) == ("label", [1])
    assert (found["normalisation"], found["embedding"]) == ("(data - 33.3) / 78.6", "fc7_output")


def test_a_fully_convolutional_size_is_called_a_guess(cli, tmp_path):
    outcome = cli("info", save(tmp_path, symbol(conv("a", "data", 2)), a_weight=(2, 1, 3, 3)))
    assert (
        outcome.err
        == "The input shape data = (1, 1, 224, 224) is a guess. Use --shape to override it.\n"
    )


@pytest.mark.parametrize(("target", "rows"), [((0, -1), 1), ((50, -1), 50)])
def test_a_sidecar_keeps_its_batch_size_only_if_the_graph_fixes_it(tmp_path, target, rows):
    prefix = save(tmp_path, symbol(("flat", "Reshape", "data", {"shape": target})))
    (tmp_path / "net-shapes.json").write_text('[{"name": "data", "shape": [50, 100]}]')
    assert find_inputs(view_of(mxinspect.load(prefix)).checkpoint)[0].shape == (rows, 100)


@pytest.mark.parametrize(
    ("channels", "classes", "family"),
    [(3, 1000, "old-vgg"), (1, 1000, "unknown"), (3, 10, "unknown")],
)
def test_mean_subtraction_needs_an_imagenet_classifier(tmp_path, channels, classes, family):
    text = symbol(conv("a", "data", 2), dense("fc", "a", classes))
    assert (
        find_family(
            view_of(mxinspect.load(save(tmp_path, text, a_weight=(2, channels, 3, 3)))).checkpoint
        )
        == family
    )


def test_labels_are_told_by_use_and_not_by_name(tmp_path):
    text = symbol(
        dense("fc", "label", 2),
        ("gap", "elemwise_sub", "fc data", {}),
        ("loss", "MakeLoss", "gap", {}),
    )
    found = find_inputs(view_of(mxinspect.load(save(tmp_path, text))).checkpoint)
    assert [(each.name, each.role.value) for each in found] == [
        ("label", "data"),
        ("data", "label"),
    ]


def test_listings_print_what_the_model_answers(report, demo):
    assert report("arguments", "model") == demo.list_arguments()
    assert report("arguments", "model", "--aux") == demo.list_auxiliary_states()
    assert report("outputs", "model") == ["softmax_output"]
    assert report("internals", "model") == demo.get_internals().list_outputs()
    assert report("attrs", "model") == demo.attr_dict()


def test_attrs_marks_the_defaults_in_force(cli, tmp_path):
    lines = cli("attrs", save(tmp_path, SMALL), "bn_output", "--defaults").out.splitlines()
    assert {"bn", "  eps = 0.001  (default)", "  fix_gamma = True  (default)"} <= set(lines)


def test_params_statistics_equal_numpy(report, tmp_path):
    values = np.random.default_rng(0).normal(1000, 2, (600, 1000)).astype(np.float32)
    values[:300] += 5
    found = report("params", save(tmp_path, symbol(dense("fc", "data", 600)), fc_weight=values))
    expected = [getattr(np.float64(values), key)() for key in ("min", "max", "mean", "std")]
    assert [found["arrays"][0][key] for key in ("min", "max", "mean", "std")] == pytest.approx(
        expected
    )
    assert found["warnings"] == []


def test_params_warns_of_each_fault(report, tmp_path):
    faulty = {
        "conv_weight": (4, 3, 3, 3),
        "gamma": np.float32([1, 1, 1, 2]),
        "beta": np.float32([np.nan, np.inf, 1e-42, 0]),
        "var": np.float32([1, 1, -1, 1]),
        "wide_weight": (4, 4, 3, 3),
        "fc_weight": np.zeros((5, 4 * 12 * 12), np.float32),
        "spare": np.float32([np.nan]),
    }
    found = report("params", save(tmp_path, SMALL, **faulty))["warnings"]
    assert {(warning["name"], warning["kind"]) for warning in found} == {
        ("gamma", "ignored_gamma"),
        *(("beta", kind) for kind in ("nan", "infinity", "denormal")),
        ("var", "negative_variance"),
        ("mean", "missing"),
        ("wide_weight", "misshapen"),
        ("fc_weight", "all_zero"),
        ("spare", "nan"),
        ("spare", "unused"),
    }


def test_weights_without_a_graph_are_listed_and_explained(cli, tmp_path):
    save(tmp_path, SMALL, **WEIGHTS)
    (tmp_path / "net-symbol.json").unlink()
    outcome = cli("params", tmp_path / "net-0000")
    assert (outcome.status, outcome.out.splitlines()[1].split()[:2]) == (
        0,
        ["conv_weight", "4x3x3x3"],
    )
    assert "has no graph" in outcome.err


def test_weights_that_share_names_but_not_shapes_are_blamed(cli, tmp_path):
    outcome = cli("layers", save(tmp_path, SMALL, **WEIGHTS | {"conv_weight": (8, 3, 5, 5)}))
    assert outcome.status == 1
    assert "conv_weight must be (4, 3, 3, 3) but is (8, 3, 5, 5)" in outcome.err
    assert "another model's weights" in outcome.err


def test_diff_finds_what_changed_and_nothing_else(cli, report, tmp_path):
    (tmp_path / "new").mkdir()
    edited = symbol(
        conv("conv", "data", 4, stride="[2,2]", pad=(1, 1), num_group=1),
        ("bn", "BatchNorm", "conv gamma beta mean var", {"eps": 2e-5}),
        ("relu", "relu", "bn", {}),
    )
    moved = {"gamma": np.float32([1, 1, 1, 4]), "beta": (5,), "var": np.float32([1, 1, 1, np.nan])}
    old, new = save(tmp_path, SMALL, **WEIGHTS), save(tmp_path / "new", edited, **WEIGHTS | moved)
    found = report("diff", old, new)
    assert [(each["name"], each["status"], each["changes"]) for each in found["layers"]] == [
        ("bn", "changed", {"eps": [1e-3, 2e-5]}),
        ("wide", "removed", {}),
        ("fc", "removed", {}),
        ("relu", "added", {}),
    ]
    assert [
        (each["name"], each["status"], each["largest_change"], each["relative_change"])
        for each in found["weights"]
    ] == [
        ("gamma", "changed", 3, 1.5),
        ("beta", "reshaped", None, None),
        ("var", "changed", None, None),
    ]
    assert "eps: 0.001 -> 2e-05" in cli("diff", old, new).out
    assert cli("diff", new, new).out == "Layers: none differ\nWeights: none differ, 7 identical\n"


def test_several_unused_arrays_share_one_warning(cli, tmp_path):
    spare = {f"head_{n}": np.ones(2, np.float32) for n in range(7)}
    prefix = save(tmp_path, symbol(("a", "relu", "data", {})), **spare)
    (warning,) = [x for x in cli("params", prefix).out.splitlines() if x.startswith("Warning")]
    assert "7 arrays are stored, but the graph does not use them: head_0," in warning
    assert len(json.loads(cli("params", prefix, "--json").out)["warnings"]) == 7
