"""The page of `mxinspect view`, driven in Chromium."""

import base64
import io
import os
import shlex
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.graph.node import Entry, Node
from tests.pages.models import convolve, save_model, save_residual_network
from tests.support import ROOT, SAMPLES, assert_close, read_output

HOSTILE = [
    "</script><img src=x.png onerror=alert(1)>",
    "--a'b\"c $(touch ran) `touch ran`; *#1 %zz\\ 层",
    "__proto__",
    "escape\x1b[201~\nline",
]
IMAGE = SAMPLES / "0/002.png"


@pytest.fixture(scope="module")
def demo_page(demo, tmp_path_factory):
    return mxinspect.view(demo, SAMPLES / "0", tmp_path_factory.mktemp("view") / "demo.html").path


@pytest.fixture(scope="module")
def residual_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    model = mxinspect.load(save_residual_network(folder))
    return mxinspect.view(model, output=folder / "residual.html", preset="raw").path


def box(page, name):
    return page.locator(f'.layer[data-name="{name}"]')


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def selected(page):
    return page.get_attribute(".box[aria-selected=true]", "data-name")


def fact(page, term):
    return page.inner_text(f"#panel dt:text-is('{term}') + dd")


def copy(page, button):
    page.click(button)
    page.wait_for_selector(f"{button}:text-is('Copied')")
    return page.evaluate("navigator.clipboard.readText()")


def run_in_shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-c", command], env=os.environ | {"PATH": path}, check=True)
    return shlex.split(command)[-1]


def measure(page, selector):
    script = "found => found.map(each => each.getBoundingClientRect().toJSON())"
    return page.eval_on_selector_all(selector, script)


def is_inside(inner, outer):
    starts = all(inner[side] >= outer[side] for side in ("left", "top"))
    return starts and all(inner[side] <= outer[side] for side in ("right", "bottom"))


def test_it_opens_on_the_summary_and_the_folded_graph(open_page, residual_page):
    page = open_page(residual_page)
    assert fact(page, "Input").startswith("data (1, 3, 16, 16)")
    assert page.locator(".box", has_text="5 equal blocks").count() == 1
    assert page.locator(".badge.cut").count() == 1
    (viewport,) = measure(page, "#viewport")
    assert all(is_inside(each, viewport) for each in measure(page, ".box"))


def test_blocks_open_and_close_and_nothing_overlaps(open_page, residual_page):
    page = open_page(residual_page)
    count = page.locator(".box").count()
    page.click(".repeated")
    assert page.locator(".box").count() == count + 5
    page.click(".repeated")
    assert page.locator(".box").count() == count

    page.click("#open-all")
    layers = mxinspect.load(residual_page.parent / "model").layers()
    assert page.locator(".layer").count() == len(layers) + 1
    for a, b in combinations(measure(page, ".box"), 2):
        width = min(a["right"], b["right"]) - max(a["left"], b["left"])
        assert width <= 0 or min(a["bottom"], b["bottom"]) <= max(a["top"], b["top"])


def test_a_long_chain_wraps_into_legible_columns(open_page, tmp_path):
    entry = Entry(Node("data"))
    for index in range(30):
        entry = Node.apply(f"Unknown{index}", f"step{index}", entry)
    prefix = save_model(tmp_path, [entry], with_weights=False)
    page = open_page(mxinspect.view(mxinspect.load(prefix), output=tmp_path / "a.html").path)
    page.click("#open-all")
    page.click("#close-all")
    assert min(each["height"] for each in measure(page, ".box")) > 30
    search(page, "step7")
    assert "does not know this operator" in page.inner_text("#panel")
    assert fact(page, "Shape") == "?"
    assert not page.locator(".snippet").count()


def test_selecting_a_layer_explains_it_and_dims_what_its_cut_does_not_need(
    open_page, residual_page
):
    page = open_page(residual_page)
    search(page, "unit2 convolution")
    assert selected(page) == "unit2_conv"
    assert fact(page, "Shape") == "1×8×16×16"
    assert fact(page, "Parameters").startswith("576 ")
    assert fact(page, "Multiply-adds").startswith("147,456 ")
    assert fact(page, "Receptive field") == "9×9 pixels"
    assert fact(page, "num_filter") == "8"
    assert fact(page, "num_group") == "1 (default)"
    assert fact(page, "data").startswith("unit1_add_output")
    assert page.locator(".histogram").count() == 1

    page.click("#open-all")
    lit = page.eval_on_selector_all(".layer:not(.dimmed)", "all => all.map(x => x.dataset.name)")
    cut = mxinspect.load(residual_page.parent / "model")["unit2_conv"]
    assert {f"{name}_output" for name in lit} == {"data_output", *(x.name for x in cut.layers())}
    page.click("#panel dt:text-is('Read by') + dd button")
    assert selected(page) == "unit2_relu"


def test_the_keyboard_moves_opens_and_closes(open_page, residual_page):
    page = open_page(residual_page)
    search(page, "unit0_conv")
    page.keyboard.press("ArrowDown")
    assert selected(page) == "unit0_relu"
    page.keyboard.press("ArrowLeft")
    assert box(page, "unit0_relu").count() == 1
    page.keyboard.press("ArrowLeft")
    assert box(page, "unit0_relu").count() == 0
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowRight")
    assert selected(page) == "unit0_conv"
    page.keyboard.press("Escape")
    assert page.locator(".totals").is_visible()
    assert not page.locator(".dimmed").count()


def test_pan_zoom_and_fit(open_page, residual_page):
    page = open_page(residual_page)
    (first,) = measure(page, "[data-name=data]")
    page.mouse.move(first["x"] + 30, first["y"] + 20)
    page.mouse.down()
    page.mouse.move(first["x"] + 130, first["y"] + 70, steps=3)
    page.mouse.up()
    page.keyboard.press("Shift+ArrowDown")
    (moved,) = measure(page, "[data-name=data]")
    assert (moved["x"] - first["x"], moved["y"] - first["y"]) == pytest.approx((100, -30), abs=1)
    assert not page.locator(".box[aria-selected=true]").count()
    page.keyboard.press("+")
    assert measure(page, "[data-name=data]")[0]["width"] > 1.2 * first["width"]
    page.keyboard.press("0")
    assert measure(page, "[data-name=data]") == [first]


def test_a_link_leads_to_its_layer(open_page, residual_page):
    page = open_page(residual_page, "#unit4_relu", reduced_motion="reduce")
    assert selected(page) == "unit4_relu"
    assert is_inside(*measure(page, ".box[aria-selected=true]"), *measure(page, "#viewport"))
    assert copy(page, ".heading .small") == f"{residual_page.as_uri()}#unit4_relu_output"
    page.goto(f"{residual_page.as_uri()}#fc_output")
    page.wait_for_selector("h2:has-text('fc_output')")
    assert open_page(residual_page, "#no%such").locator(".totals").is_visible()


def test_colours_follow_the_parameters_and_the_findings(open_page, demo, demo_page):
    page = open_page(demo_page)
    page.click("#open-all")
    page.select_option("#colour", "Parameters")
    largest = max(demo.layers(), key=lambda layer: layer.parameters)
    element = box(page, largest.name.removesuffix("_output"))
    assert element.evaluate("box => box.style.getPropertyValue('--share')") == "1"
    assert page.inner_text("#legend").split() == [
        "Parameters",
        "0",
        element.locator(".value").inner_text(),
    ]
    page.select_option("#colour", "Largest value")
    (found,) = mxinspect.probe(demo, SAMPLES / "0", "relu2_2").layers
    assert float(box(page, "relu2_2").locator(".value").inner_text()) == pytest.approx(
        found.max, rel=0.01
    )


def test_an_image_is_shown_with_its_strongest_maps(open_page, demo, demo_page):
    page = open_page(demo_page)
    assert "002.png" in page.inner_text(".fed")
    search(page, "relu1_2")
    rows = mxinspect.Extractor(demo, "relu1_2").embed([IMAGE])["relu1_2_output"][0]
    strongest = np.argsort(-rows.mean(axis=(1, 2)))[:7]
    assert page.locator(".maps figcaption").all_inner_texts() == [
        "input",
        *(f"#{channel}" for channel in strongest),
    ]
    address = page.locator(".maps div").first.evaluate("tile => tile.style.backgroundImage")
    levels = np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1][:-2]))))
    first = rows[strongest[0]]
    np.testing.assert_allclose(
        levels[:, : first.shape[1]], (first - first.min()) / np.ptp(first) * 63, atol=0.6
    )


def test_the_copied_command_and_python_run_with_the_given_flags(
    open_page, cli, demo, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES / "3", "my images")
    shutil.copy(ROOT / "models/model-0000.params", "it's.bin")
    flags = ["--params", "it's.bin", "--mean=-3.5", "--std", "77", "--interpolation", "area"]
    assert cli("view", ROOT / "models/model-symbol.json", "my images", *flags).out == "model.html\n"
    page = open_page(tmp_path / "model.html", "#fc6")

    preprocess = mxinspect.Preprocess(mean=-3.5, std=77, interpolation="area")
    expected = mxinspect.Extractor(demo, "fc6", preprocess=preprocess).embed("my images")[
        "fc6_output"
    ]
    command = copy(page, "#command button")
    assert "it's.bin" in shlex.split(command)
    output = Path(run_in_shell(command))
    assert_close(read_output(output, "fc6_output")[0], expected)
    output.unlink()
    exec(copy(page, "#python button"), {})
    assert_close(read_output(output, "fc6_output")[0], expected)


def test_hostile_names_stay_text_and_are_quoted(open_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = Entry(Node("data"))
    for name in HOSTILE:
        weight = Entry(Node(name + "_weight" * (name != "__proto__")))
        entry = Node.apply(
            "Convolution", name, entry, weight, kernel=(1, 1), num_filter=3, no_bias=1, __a__=name
        )
    model = mxinspect.load(save_model(Path("-<b>$(touch ran)"), [entry]))
    image = shutil.copy(IMAGE, "<img src=x.png>'.png")
    path = mxinspect.view(model, image, preset="raw").path
    page = open_page(path)
    page.click("#open-all")
    names = page.eval_on_selector_all(".layer", "all => all.map(x => x.dataset.name)")
    assert names == ["data", *HOSTILE]
    assert page.inner_text("h1") == "-<b>$(touch ran)/model-0000"
    assert image in page.inner_text(".fed")

    for place, name in enumerate(HOSTILE, 1):
        page.locator(".layer").nth(place).dispatch_event("click")
        assert page.text_content("h2") == f"{name}_output"
        assert page.locator(".histogram").count() == 1
        assert page.locator("#command").count() == name.isprintable()
    search(page, HOSTILE[1])
    output = run_in_shell(copy(page, "#command button"))
    assert list(mxinspect.open_features(output).layers) == [f"{HOSTILE[1]}_output"]
    assert not Path("ran").exists()
    assert selected(open_page(path, f"#{page.url.partition('#')[2]}")) == HOSTILE[1]


def test_it_works_in_a_notebooks_frame(open_page, demo, tmp_path):
    result = mxinspect.view(demo, output=None)
    assert result.path is None
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{result._repr_html_()}', "utf-8")
    page = open_page(notebook)
    assert page.get_attribute("iframe", "sandbox") == "allow-scripts"
    frame = page.frame_locator("iframe")
    frame.locator("#query").fill("fc7")
    frame.locator("#query").press("Enter")
    frame.locator("#python button").click()
    frame.locator("#python button:text-is('Copied')").wait_for()
    assert "'fc7_output'" in page.evaluate("navigator.clipboard.readText()")


def test_bert_shows_twelve_equal_blocks(open_page, corpus, tmp_path):
    model = mxinspect.load(corpus / "symbols/bert-qa-symbol.json")
    page = open_page(mxinspect.view(model, output=tmp_path / "bert.html").path)
    assert page.locator(".box").count() <= 40
    assert page.locator(".box", has_text="12 equal blocks").count() == 1


def test_a_layer_shows_the_weights_that_others_prepare_for_it(open_page, tmp_path):
    stored = Entry(Node("fc_weight", attrs={"__shape__": "(1536,)"}))
    weight = Node.apply("Reshape", "matrix", stored, shape=(2, 768))
    dense = Node.apply("FullyConnected", "fc", Entry(Node("data")), weight, num_hidden=2, no_bias=1)
    model = mxinspect.load(save_model(tmp_path, [dense]))
    assert [layer.parameters for layer in model.layers()] == [0, 1536]
    page = open_page(mxinspect.view(model, output=tmp_path / "model.html").path, "#fc")
    assert fact(page, "Parameters").startswith("1,536")
    assert "fc_weight" in page.inner_text(".weight:has(.histogram)")


def test_a_block_names_the_very_outputs_that_it_reads_and_gives(open_page, tmp_path):
    split = Node.apply("SliceChannel", "split", Entry(Node("data")), num_outputs=3).node
    heads = [
        Node.apply("relu", f"relu{index}", convolve(f"conv{index}", Entry(split, index)))
        for index in (1, 2)
    ]
    model = mxinspect.load(save_model(tmp_path, heads))
    page = open_page(mxinspect.view(model, output=tmp_path / "model.html").path, "#conv2")
    page.click("#panel nav button >> nth=-1")
    assert fact(page, "Reads").startswith("split_output2")
    assert fact(page, "Ends at").startswith("relu2_output")
