"""The page of `plot`, in a real browser."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import mxinspect
from tests.inputs.files import record, write_rec
from tests.media.videos import write_video
from tests.support import SAMPLES, need_module, stop_after

SHADES = (40, 90, 140, 190)


@pytest.fixture(scope="module", autouse=True)
def _need_projection():
    need_module("sklearn")


@pytest.fixture(scope="module")
def digits(demo, tmp_path_factory):
    """The features of the demo's samples, and their page."""
    path = mxinspect.extract(demo, SAMPLES, "fc7", tmp_path_factory.mktemp("map") / "f.h5").path
    return path, mxinspect.draw_map(path, path.with_name("map.html"))


@pytest.fixture
def greys(tmp_path):
    """A folder of flat images, each named after its shade."""
    (folder := tmp_path / "greys").mkdir()
    for shade in SHADES:
        Image.new("L", (28, 28), shade).save(folder / f"{shade:03}.png")
    return folder


def read_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text())[1])


def draw_data(features, **options):
    return read_data(mxinspect.draw_map(features, features.with_name("map.html"), **options))


def decode_picture(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).convert("L"))


def list_shades(data):
    return [x["picture"] and round(decode_picture(x["picture"]).mean()) for x in data["points"]]


def locate(page, selector, number=0):
    box = page.locator(selector).nth(number).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def list_texts(page, selector):
    return page.locator(selector).all_text_contents()


def assert_shows_sample(element, name):
    assert element.locator(".id").text_content() == name
    assert element.locator(".label").text_content() == name[0]
    picture = element.locator("img")
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") == 28
    expected = Image.open(SAMPLES / name).convert("L")
    assert np.array_equal(decode_picture(picture.get_attribute("src")), expected)


def test_hover_shows_the_thumbnail_and_id_of_the_point(digits, open_page):
    page = open_page(digits[1])
    names = sorted(path.relative_to(SAMPLES).as_posix() for path in SAMPLES.glob("*/*.png"))
    for row in (0, 37, 99):
        page.mouse.move(*locate(page, "#dots circle", row))
        assert_shows_sample(page.locator("#tooltip"), names[row])
    page.mouse.move(5, 5)
    assert page.locator("#tooltip").is_hidden()


def test_a_click_lists_the_same_neighbours_as_search(digits, open_page):
    page = open_page(digits[1], color_scheme="dark")
    with mxinspect.open_features(digits[0]) as file:
        expected = file.search(every=True, top=8)
    for point, each in zip(read_data(digits[1])["points"], expected, strict=True):
        assert [row for row, _ in point["neighbours"]] == [match.row for match in each.matches]

    page.mouse.click(*locate(page, "#dots circle", 45))
    assert_shows_sample(page.locator("#selected"), expected[45].query)
    assert "among all 100 rows of the file" in page.inner_text("#panel")
    rows, matches = page.locator("#neighbours .row").all(), expected[45].matches
    for row, match in zip(rows, matches, strict=True):
        assert_shows_sample(row, match.id)
        assert float(row.locator(".score").inner_text()) == pytest.approx(match.score, abs=6e-4)
    rows[2].click()
    assert page.inner_text("#selected .id") == matches[2].id


def test_the_legend_filters_the_points(digits, open_page):
    page = open_page(digits[1])
    place_of_a_zero = locate(page, "#dots circle")
    for number in (3, 7, 8, 7):
        page.locator("#classes button").nth(number).click()
    assert list_texts(page, "#classes [aria-pressed=true] .label") == ["3", "8"]
    assert list_texts(page, "#matches .label") == ["3"] * 10 + ["8"] * 10
    assert page.locator("#dots circle:not(.faint)").count() == 20
    page.mouse.move(*place_of_a_zero)
    assert page.locator("#tooltip").is_hidden()
    page.mouse.move(*locate(page, "#dots circle:not(.faint)"))
    assert page.inner_text("#tooltip .label") == "3"
    page.click("#show-all")
    assert page.locator("#dots .faint").count() == 0


def test_search_and_selection_work_from_the_keyboard(digits, open_page):
    page = open_page(digits[1])
    page.keyboard.press("/")
    page.keyboard.type("3/01")
    names = [f"3/{path.name}" for path in sorted(SAMPLES.glob("3/01*"))]
    assert list_texts(page, "#matches .id") == names
    page.keyboard.press("Enter")
    assert page.inner_text("#selected .id") == names[0]
    second = list_texts(page, "#neighbours .id")[1]
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#selected .id") == second
    for key in ("Escape", "Escape", "ArrowRight"):
        page.keyboard.press(key)
    assert page.input_value("#query") == ""
    before = locate(page, "#rings .selected")
    page.keyboard.press("ArrowLeft")
    assert locate(page, "#rings .selected")[0] < before[0]


def test_the_map_pans_and_zooms(digits, open_page):
    page = open_page(digits[1])
    first, last = (locate(page, "#dots circle", row) for row in (0, 99))
    page.mouse.move(*first)
    page.mouse.down()
    page.mouse.move(*first + 20)
    page.mouse.up()
    assert locate(page, "#dots circle", 99) == pytest.approx(last + 20, abs=1)
    assert page.locator("#selected").count() == 0
    page.dispatch_event(
        "#plot", "wheel", {"deltaY": -100, "clientX": first[0] + 20, "clientY": first[1] + 20}
    )
    anchor, other = (locate(page, "#dots circle", row) for row in (0, 99))
    assert anchor == pytest.approx(first + 20, abs=1)
    assert np.linalg.norm(other - anchor) > 1.2 * np.linalg.norm(last - first)
    page.keyboard.press("0")
    assert locate(page, "#dots circle", 99) == pytest.approx(last, abs=1)


def test_hostile_names_stay_text(demo, tmp_path, open_page):
    classes = ["$title", "<!--<script>", "<img src=x onerror=alert(1)>", "__proto__", "a\u202e\n"]
    for number, name in enumerate(classes):
        (folder := tmp_path / "in" / name / "<").mkdir(parents=True)
        shutil.copy(next(SAMPLES.glob(f"{number}/*")), folder / "script>\"'&amp;.png")
    features = mxinspect.extract(demo, tmp_path / "in", "fc7", tmp_path / "<b>.h5").path
    page = open_page(output := mxinspect.draw_map(features, tmp_path / "map.html"))
    shown = [*classes[:-1], r"a\u202e\n"]
    assert list_texts(page, "#classes .label") == shown
    assert page.inner_text("h1") == "<b>.h5 fc7_output"
    page.mouse.click(*locate(page, "#dots circle", 2))
    assert sorted(list_texts(page, "#panel .id")) == [f"{x}/</script>\"'&amp;.png" for x in shown]
    assert page.locator("#panel img[src^='data:']").count() == len(classes)
    assert str(tmp_path) not in output.read_text()


def test_a_sample_of_many_classes_says_that_it_is_one(demo, tmp_path, open_page):
    tensors = np.random.default_rng(0).uniform(0, 255, (2000, 1, 28, 28)).astype(np.float32)
    inputs = {"data": tensors, "label": np.arange(2000)}
    features = mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5").path
    page = open_page(mxinspect.draw_map(features, tmp_path / "map.html", sample=25))
    assert "the inputs were tensors" in page.inner_text("#panel")
    page.fill("#class-query", name := max(list_texts(page, "#classes .label"), key=int))
    page.locator("#classes button:visible").click()
    page.click("#matches .row")
    assert page.inner_text("#selected .id") == name
    assert "among the 25 sampled rows, not all 2,000 of the file" in page.inner_text("#panel")
    assert page.locator(".picture").count() == 0


def test_equal_rows_without_classes_have_no_legend(demo, tmp_path, open_page):
    inputs = {"data": np.zeros((2, 1, 28, 28), np.float32), "label": np.array([0.25, 0.25])}
    features = mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5").path
    page = open_page(mxinspect.draw_map(features, tmp_path / "map.html"))
    assert page.locator("#legend").is_hidden()
    page.mouse.click(*locate(page, "#dots circle"))
    assert page.inner_text("#neighbours").split() == ["1", "label", "0.25", "1.000"]


def test_failed_and_pending_inputs_are_counted_and_shift_no_picture(
    demo, greys, tmp_path, monkeypatch, open_page
):
    (greys / "050.png").write_text("broken")
    with stop_after(monkeypatch, 2):
        mxinspect.extract(demo, greys, "fc7", tmp_path / "f.h5", batch_size=2)
    data = draw_data(tmp_path / "f.h5")
    assert list_shades(data) == [int(point["id"][:3]) for point in data["points"]] == [40, 90, 140]
    facts = open_page(tmp_path / "map.html").inner_text("#panel")
    assert re.search(r"Failed\s+1 input\s+Not finished\s+1 input", facts)


@pytest.mark.parametrize("kind", ["zip", "gztar", "rec"])
def test_thumbnails_come_from_a_container_that_may_move(demo, greys, tmp_path, kind):
    if kind == "rec":
        files = enumerate(sorted(greys.iterdir()))
        records = {9 - key: record(0, 9 - key, file.read_bytes()) for key, file in files}
        inputs = write_rec(tmp_path / "greys.rec", records, index=False)
    else:
        inputs = shutil.make_archive(greys, kind, greys)
    features = mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5").path
    shades = list_shades(data := draw_data(features))
    expected = [*SHADES] if kind == "rec" else [int(x["id"][:3]) for x in data["points"]]
    assert shades == expected
    (tmp_path / "moved").mkdir()
    assert list_shades(draw_data(features, root=shutil.move(inputs, tmp_path / "moved"))) == shades
    unpacked = [None] * 4 if kind == "rec" else shades
    assert list_shades(draw_data(features, root=greys)) == unpacked


@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.parquet"])
def test_an_input_that_has_changed_or_is_missing_gets_no_picture(cli, demo, greys, tmp_path, name):
    if name == "f.parquet":
        need_module("pyarrow")
    features = mxinspect.extract(demo, greys, "fc7", tmp_path / name).path
    (greys / "040.png").replace(greys / "090.png")
    moved, output = greys.rename(tmp_path / "moved"), tmp_path / "map.html"
    outcome = cli("plot", features, "-o", output)
    assert (outcome.status, list_shades(read_data(output))) == (0, [None] * 4)
    assert "pass --root" in outcome.err
    outcome = cli("plot", features, "-o", output, "--root", moved)
    assert list_shades(data := read_data(output)) == [None, None, 140, 190]
    assert "no thumbnail for 2 of 4 rows" in data["note"]
    assert data["note"] in outcome.err
    outcome = cli("search", features, "--all", "--sheet", tmp_path / "s.png", "--root", moved)
    assert "8 blank pictures" in outcome.err


def test_pictures_that_cannot_be_checked_need_root(demo, greys, tmp_path, caplog):
    need_module("pyarrow")
    features = mxinspect.extract(demo, greys, "fc7", tmp_path / "f.parquet").path
    (tmp_path / "f.parquet.run.h5").unlink()
    assert list_shades(draw_data(features)) == [None] * 4
    assert "name their folder with `root`" in caplog.text
    assert list_shades(data := draw_data(features, root=greys)) == list(SHADES)
    assert "matched by id alone" in data["note"]


@pytest.mark.parametrize(("name", "every"), [("a.mp4", 0.6), ("a.mp4", 2.4), ("a.ts", 2.4)])
def test_each_row_of_a_video_shows_its_frame(demo, tmp_path, name, every):
    shades = np.arange(130) // 5 * 9
    write_video(tmp_path / name, (np.full((32, 32, 3), shade, np.uint8) for shade in shades))
    features = mxinspect.extract(demo, tmp_path / name, "fc7", tmp_path / "f.h5", every=every).path
    data = draw_data(features)
    assert list_shades(data) == pytest.approx(shades[:: round(25 * every)], abs=3)
    assert data["points"][1]["remarks"] == [f"at {every:.2f} s"]


def test_each_face_of_a_photo_is_cropped_to_its_box(corpus, tmp_path):
    photo = Image.new("RGB", (640, 320))
    for left, name in ((0, "a/1.jpg"), (320, "b/1.jpg")):
        (part := Image.open(corpus / "faces/photos" / name)).thumbnail((320, 320))
        photo.paste(part, (left, 0))
    photo.save(tmp_path / "two.png")
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    options = {"faces": corpus / "faces/retinaface-v1", "detect_size": 320, "engine": "onnxruntime"}
    features = mxinspect.extract(model, tmp_path / "two.png", "fc1", tmp_path / "f.h5", **options)
    with mxinspect.open_features(features.path) as file:
        boxes = file.details["boxes"]
    for point, box in zip(draw_data(features.path)["points"], boxes, strict=True):
        margin = 0.2 * max(box[2:] - box[:2]) + 1
        shown = decode_picture(point["picture"])
        face = photo.crop((*box[:2] - margin, *box[2:] + margin)).resize(shown.shape[::-1])
        assert np.abs(np.asarray(face.convert("L"), float) - shown).mean() < 5


def test_the_page_replaces_only_an_unchanged_page_and_never_an_input(cli, demo, greys, tmp_path):
    image = (greys / "040.png").rename(tmp_path / "image.html")
    features = mxinspect.extract(demo, [image, greys / "090.png"], "fc7", tmp_path / "f.h5").path
    assert "one of the inputs" in cli("plot", features, "-o", image, "--overwrite").err
    output = tmp_path / "map.html"
    assert [cli("plot", features, "-o", output).status for _ in range(2)] == [0, 0]
    output.write_text(output.read_text().replace("Classes", "Mine"))
    assert "pass --overwrite" in cli("plot", features, "-o", output).err
    assert "Mine" in output.read_text()
    assert "one of .html, .png" in cli("plot", features, "-o", tmp_path / "map.htm").err
    assert "end in .html" in cli("plot", features, "-o", tmp_path / "m.png", "--root", greys).err
