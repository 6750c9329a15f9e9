import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect import MxinspectError, Preprocess
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import ROOT, SAMPLES, need_module

DIGITS = "zero one two three four five six seven eight nine".split()
SEVEN = next((SAMPLES / "7").iterdir())


@pytest.fixture
def folder(tmp_path):
    """A copy of the demo model."""
    for path in (ROOT / "models").glob("model-*"):
        shutil.copy(path, tmp_path)
    return tmp_path


def best_name(model, **options):
    (found,) = mxinspect.predict(mxinspect.load(model), SEVEN, **options)
    return found.classes[0].name


def lines(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_the_demo_reads_its_digits(cli):
    found = lines(cli("predict", "model-0000", SAMPLES, "--json"))
    assert len(found) == 100
    assert sum(each["id"][0] == str(each["classes"][0]["index"]) for each in found) >= 95
    scores = [guess["score"] for guess in found[0]["classes"]]
    assert scores == sorted(scores, reverse=True)
    assert (len(scores), list(found[0]), list(found[0]["classes"][0])) == (
        5,
        ["id", "classes"],
        ["index", "name", "score"],
    )


def test_softmax_is_applied_once_whether_or_not_the_graph_has_it(demo):
    def scores(model):
        (found,) = mxinspect.predict(model, SEVEN, top=10)
        return [guess.score for guess in sorted(found.classes, key=lambda guess: guess.index)]

    with mxinspect.Extractor(demo, demo.list_outputs()) as extractor:
        ((expected,),) = extractor.embed(SEVEN).values()
    np.testing.assert_allclose(scores(demo), expected, rtol=1e-5)
    np.testing.assert_allclose(scores(demo["fc8"]), expected, rtol=1e-4)


def test_independent_labels_keep_their_own_probabilities():
    model = model_of(
        apply("sigmoid", "out", dense("fc", variable("data"), 4)), fc_weight=noise(4, 3)
    )
    (found,) = mxinspect.predict(model, noise(1, 3), min_score=0.3)
    (expected,) = forward(model, {"data": noise(1, 3)})[0]
    assert {x.index: x.score for x in found.classes} == pytest.approx(
        {index: score for index, score in enumerate(expected) if score >= 0.3}
    )


def test_a_few_numbers_are_values_and_many_are_for_extract():
    def regression(width):
        output = dense("fc", variable("data"), width)
        head = apply("LinearRegressionOutput", "out", output, variable("out_label"))
        return model_of(head, fc_weight=noise(width, 3))

    found = mxinspect.predict(regression(2), noise(4, 3))
    np.testing.assert_allclose([x.values for x in found], noise(4, 3) @ noise(2, 3).T, rtol=1e-5)
    with pytest.raises(MxinspectError, match=r"1,025 numbers .*mxinspect extract"):
        mxinspect.predict(regression(1025), noise(4, 3))


def test_a_table_shows_only_the_first_of_many_values(cli, tmp_path):
    cli("export", "model-0000", "--layer", "fc7", "-o", tmp_path / "embedder")
    _, row, advice = cli("predict", tmp_path / "embedder", SEVEN).out.splitlines()
    assert row.endswith(" ... (64 values)")
    assert "--json" in advice
    found = json.loads(cli("predict", tmp_path / "embedder", SEVEN, "--json").out)
    assert len(found["values"]) == 64


def test_a_failed_input_keeps_its_line(cli, tmp_path):
    (torn := tmp_path / "torn.png").write_bytes(SEVEN.read_bytes()[:60])
    outcome = cli("predict", "model-0000", torn, SEVEN, "gone.png", "--json", "--top", 1)
    assert [x.get("error") for x in lines(outcome)] == ["truncated", None, "missing"]
    assert lines(outcome)[1]["classes"][0]["index"] == 7
    assert (outcome.status, "2 of 3 inputs failed" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("missing", "flags", "status"),
    [
        (1, [], 0),
        (2, [], 1),
        (1, ["--strict"], 1),
        (0, ["--strict"], 0),
        (2, ["--max-failed", 2], 0),
    ],
)
def test_too_many_failures_fail_the_command_after_its_results(cli, missing, flags, status):
    outcome = cli("predict", "model-0000", SEVEN, *["a.png", "b.png"][:missing], *flags)
    assert (outcome.status, outcome.out.count("(failed: missing)")) == (status, missing)
    assert "class 7" in outcome.out


def test_python_raises_for_failures_only_if_asked(demo):
    inputs = [SEVEN, "a.png", "b.png"]
    assert [x.error for x in mxinspect.predict(demo, inputs)] == [None, "missing", "missing"]
    with pytest.raises(mxinspect.InputError, match="1 of 2 inputs failed"):
        mxinspect.predict(demo, inputs[:2], strict=True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\n".join(DIGITS), "utf-8"),
        ("\r\n".join(DIGITS) + "\r\n\r\n", "utf-8-sig"),
        (" \r".join(DIGITS), "utf-16"),
        ("\n".join(f"n0144076{n} {name}" for n, name in enumerate(DIGITS)), "ascii"),
        ("\n".join(["__background__", *DIGITS]), "ascii"),
    ],
)
def test_class_files_as_people_save_them(folder, text, encoding):
    (folder / "synset.txt").write_bytes(text.encode(encoding))
    assert best_name(folder) == "seven"


def test_names_come_from_an_archive_unless_a_file_is_given(folder):
    with zipfile.ZipFile(archive := folder / "digits.mar", "w") as file:
        for path in folder.glob("model-*"):
            file.write(path, path.name)
        file.writestr("synset.txt", "\n".join(DIGITS))
    (roman := folder / "roman.txt").write_text("\n".join("- I II III IV V VI VII VIII IX".split()))
    assert (best_name(archive), best_name(archive, classes=roman)) == ("seven", "VII")


def test_a_class_file_of_the_wrong_length(folder, caplog):
    (folder / "synset.txt").write_text("\n".join(DIGITS[:9]))
    with pytest.raises(MxinspectError, match="9 lines, but the model has 10 classes"):
        best_name(folder / "model")
    shutil.copy(folder / "model-symbol.json", folder / "other-symbol.json")
    assert best_name(folder / "model") is None
    assert "may belong to another model" in caplog.text


def test_names_stay_text(cli, tmp_path):
    (names := tmp_path / "names.txt").write_text("[bold]007\x1b[2J\n" * 10)
    arguments = "predict", "model-0000", SEVEN, "--classes", names, "--draw", tmp_path
    assert "[bold]007\\x1b[2J" in cli(*arguments).out
    assert lines(cli(*arguments, "--json"))[0]["classes"][0]["name"] == "[bold]007\x1b[2J"


def test_drawings_stay_in_their_folder_and_replace_only_drawings(demo, tmp_path, monkeypatch):
    for name in ("in/a.png", "in/a.bmp", "in/a.bmp.jpg", "in/deep/x.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(SEVEN, tmp_path / name)
    monkeypatch.chdir(tmp_path / "in/deep")
    for _ in range(2):
        mxinspect.predict(demo, ["../a.png", "../a.bmp", "../a.bmp.jpg"], draw="out")
    drawn = {path.name for path in (tmp_path / "in/deep/out").iterdir()}
    assert drawn == {"a.png", "a.bmp.jpg", "a.bmp-2.jpg"}
    Image.new("L", (8, 8)).save(edited := tmp_path / "in/deep/out/a.png")
    with pytest.raises(MxinspectError, match="overwrite=True"):
        mxinspect.predict(demo, "../a.png", draw="out")
    mxinspect.predict(demo, "../a.png", draw="out", overwrite=True)
    assert Image.open(edited).size != (8, 8)
    with pytest.raises(MxinspectError, match="one of the inputs"):
        mxinspect.predict(demo, "../a.png", draw="..")
    assert (tmp_path / "in/a.png").read_bytes() == SEVEN.read_bytes()


def fixed_detector(kind):
    """Whatever it sees at 40×80, class 1 fills the middle half and class 0 is doubtful."""
    data = variable("data", __shape__="(1, 3, 40, 80)")
    nothing = apply("mean", "level", data, axis=(1, 2, 3))
    nothing = apply(
        "_mul_scalar", "zero", apply("Reshape", "column", nothing, shape=(0, 1, 1)), scalar=0
    )
    table = apply("broadcast_add", "table", nothing, variable("table_weight"))
    if kind == "multibox":
        offsets = apply("Flatten", "offsets", apply("tile", "zeros", nothing, reps=(1, 2, 4)))
        return model_of(
            apply("_contrib_MultiBoxDetection", "found", table, offsets, variable("anchor_weight")),
            table_weight=np.float32([[[0.7, 0.1], [0.3, 0], [0, 0.9]]]),
            anchor_weight=np.float32([[[0, 0, 0.1, 0.1], [0.25, 0.25, 0.75, 0.75]]]),
        )
    spans = {"ids": (0, 1), "scores": (1, 2), "boxes": (2, 6)}
    return model_of(
        *(apply("slice_axis", n, table, axis=2, begin=a, end=b) for n, (a, b) in spans.items()),
        table_weight=np.float32([[[0, 0.3, -5, -5, 8, 4], [1, 0.9, 20, 10, 60, 30], [-1] * 6]]),
    )


@pytest.mark.parametrize("kind", ["multibox", "gluoncv"])
def test_boxes_are_in_the_pixels_of_the_upright_original(kind, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (400, 200)).save(photo := tmp_path / "photo.jpg", exif=exif)  # 200 wide

    def boxes(**options):
        (found,) = mxinspect.predict(fixed_detector(kind), photo, **options)
        return [(each.index, each.score, each.box) for each in found.boxes]

    assert boxes(draw=tmp_path / "out") == [(1, 0.9, (50, 100, 150, 300))]
    assert boxes(min_score=0)[1:] == [(0, 0.3, (0, 0, 20, 40))]
    assert boxes(preprocess=Preprocess(resize=80)) == [(1, 0.9, (50, 175, 150, 225))]
    assert boxes(min_score=0.95) == []
    (drawing,) = (tmp_path / "out").rglob("*.jpg")
    inked = np.asarray(Image.open(drawing).convert("L")) > 100
    assert (inked.shape, np.flatnonzero(inked[200])[[0, -1]].tolist()) == ((400, 200), [50, 150])


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("ssd_300_mobilenet0.25_voc", 300),
        ("yolo3_mobilenet0.25_voc", 416),
    ],
)
def test_gluoncvs_detectors_give_mxnets_boxes(mx, tmp_path, name, side):
    need_module("gluoncv")
    from benchmarks.gluoncv_networks import export

    export(name, tmp_path / "net", [(1, 3, side, side)], pretrained_base=False)
    (tmp_path / "model-shapes.json").unlink()
    model = mxinspect.load(tmp_path)
    image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    with mxinspect.Extractor(model, model.list_outputs(), engine="mxnet") as extractor:
        assert extractor.preprocess.size == (side, side)
        ids, scores, corners = (rows[0, :3] for rows in extractor.embed([image]).values())
    (found,) = mxinspect.predict(model, [image], top=3, min_score=0)
    actual = [[each.index, each.score, *each.box] for each in found.boxes]
    np.testing.assert_allclose(actual, np.hstack([ids, scores, corners.clip(0, side)]), atol=0.02)
    (tmp_path / "coco.txt").write_text("thing\n" * 80)
    with pytest.raises(MxinspectError, match="80 lines, but the model has 20 classes"):
        mxinspect.predict(model, [image], classes=tmp_path / "coco.txt")


@pytest.mark.parametrize("option", [{"top": 0}, {"top": 2.5}, {"min_score": 50}, {"l2": True}])
def test_senseless_options_are_refused(demo, option):
    with pytest.raises(MxinspectError):
        mxinspect.predict(demo, SEVEN, **option)


def test_a_drawing_never_replaces_the_image_that_it_was_made_from(demo, tmp_path):
    mxinspect.predict(demo, SEVEN.parent, draw=tmp_path)
    before = (tmp_path / SEVEN.name).read_bytes()
    with pytest.raises(MxinspectError, match="one of the inputs"):
        mxinspect.predict(demo, tmp_path, draw=tmp_path, overwrite=True)
    assert (tmp_path / SEVEN.name).read_bytes() == before
