"""The answers of models other than classifiers and box detectors."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import mxinspect
from mxinspect import MxinspectError, Preprocess
from mxinspect.predictions.results import GenderAge
from tests.faces.toys import saved
from tests.networks import apply, model_of, noise, variable
from tests.predictions.models import (
    NATIVE,
    RAW,
    colour_maps,
    convolve,
    ctc_model,
    dense_model,
    identity_weights,
    linear,
    step_scores,
)

UNBALANCED = [0.5, -1, -0.25]


def stripes(height=16, width=16):
    """The left half is red, the next quarter green, and the rest blue. Also returns the classes."""
    columns = np.searchsorted([width / 2, 3 * width / 4], np.arange(width), side="right")
    classes = np.tile(columns, (height, 1))
    return 200 * np.eye(3, dtype=np.uint8)[classes], classes


def write_names(folder, *names):
    (path := folder / "names.txt").write_text("\n".join(names))
    return path


def test_an_unclear_dense_ending_gives_its_values_as_they_are(caplog, tmp_path):
    model, inputs = dense_model(UNBALANCED), np.float32([[1, 5, 2]])
    (found,) = mxinspect.predict(model, inputs)
    assert (found.values, found.classes) == ([1.5, 4, 1.75], None)
    assert "answer='classes'" in caplog.text
    names = write_names(tmp_path, "a", "b", "c")
    for options in ({"answer": "classes"}, {"top": 3}, {"classes": names}):
        (found,) = mxinspect.predict(model, inputs, **options)
        assert [x.index for x in found.classes] == [1, 2, 0]
        assert sum(x.score for x in found.classes) == pytest.approx(1)


def test_68_landmarks_are_not_softmaxed():
    (found,) = mxinspect.predict(dense_model([0] * 136), noise(1, 136))
    np.testing.assert_allclose(found.values, noise(136), rtol=1e-6)


@pytest.mark.parametrize("ops", [[], ["softmax"], ["log_softmax"], ["softmax", "log"]])
def test_logits_and_their_functions_give_the_same_probabilities(ops):
    (found,) = mxinspect.predict(dense_model([1, -1], *ops), np.float32([[0, 1]]))
    assert [x.score for x in found.classes] == pytest.approx([0.731059, 0.268941], abs=1e-5)


def test_scores_that_end_in_tanh_are_ranked_unchanged():
    (found,) = mxinspect.predict(dense_model([0, 0, 0], "tanh"), np.float32([[-2, 3, -1]]))
    assert [x.index for x in found.classes] == [1, 2, 0]
    assert [x.score for x in found.classes] == pytest.approx(np.tanh([3, -1, -2]), rel=1e-5)


def segmenter(form):
    x, weights = colour_maps()
    if form == "softmax":
        x = apply("softmax", "out", x, axis=1)
    elif form == "flat":
        x = apply("Reshape", "flat", x, shape=(0, 3, -1))
        x = apply("SoftmaxOutput", "out", x, variable("label"), multi_output=True)
    elif form == "channels last":
        x = apply("softmax", "out", apply("transpose", "last", x, axes=(0, 2, 3, 1)))
    elif form == "rows of pixels":
        x = apply(
            "Reshape", "rows", apply("transpose", "last", x, axes=(0, 2, 3, 1)), shape=(-1, 3)
        )
        x = apply("SoftmaxOutput", "out", x, variable("label"))
    elif form == "argmax":
        x = apply("argmax", "out", x, axis=1)
    return model_of(x, **weights)


@pytest.mark.parametrize(
    "form", ["logits", "softmax", "flat", "channels last", "rows of pixels", "argmax"]
)
def test_segmentation_gives_shares_and_a_mask(form, tmp_path):
    image, classes = stripes()
    names = write_names(tmp_path, "red", "green", "blue")
    (found,) = mxinspect.predict(segmenter(form), [image], classes=names, **RAW)
    shares = [(x.name, x.share) for x in found.segmentation.classes]
    assert shares == [("red", 0.5), ("green", 0.25), ("blue", 0.25)]
    np.testing.assert_array_equal(found.segmentation.mask, classes)


def test_one_sigmoid_map_marks_pixels(tmp_path):
    maps, weights = colour_maps(channels=1)
    model = model_of(apply("sigmoid", "out", maps), **weights)
    image, classes = stripes()
    (found,) = mxinspect.predict(model, [image], classes=write_names(tmp_path, "red"), **RAW)
    assert [x.name for x in found.segmentation.classes] == ["background", "red"]
    np.testing.assert_array_equal(found.segmentation.mask, classes == 0)


def test_a_drawn_mask_has_the_size_of_the_original_and_leaves_out_what_was_cropped(cli, tmp_path):
    image, classes = stripes(32, 64)
    Image.fromarray(image).save(tmp_path / "flag.png")
    model = saved(segmenter("softmax"), tmp_path / "model")
    arguments = "predict", model, tmp_path / "flag.png", "--preset", "raw", "--draw"

    def read_mask(folder):
        return np.asarray(Image.open(next((tmp_path / folder).rglob("flag.mask.png"))))

    outcome = cli(*arguments, tmp_path / "whole", "--json")
    first = {"index": 0, "name": None, "share": 0.5}
    assert json.loads(outcome.out)["segmentation"]["classes"][0] == first
    np.testing.assert_array_equal(read_mask("whole"), classes)
    assert "50.0%  class 1" in cli(*arguments, tmp_path / "centre", "--resize", 16).out
    classes[:, :16] = classes[:, 48:] = 255
    np.testing.assert_array_equal(read_mask("centre"), classes)


def test_native_size_gives_each_image_a_mask_of_its_own_size():
    images, expected = zip(stripes(8, 12), stripes(20, 4), stripes(8, 12), strict=True)
    found = mxinspect.predict(segmenter("softmax"), list(images), **NATIVE)
    assert [x.segmentation.mask.tolist() for x in found] == [x.tolist() for x in expected]


def test_an_unpadded_network_covers_only_the_middle_of_the_image():
    kernel = np.zeros((3, 3, 5, 5), "f")
    kernel[..., 2, 2] = np.eye(3)
    maps = convolve(variable("data", __shape__="(1, 3, 16, 16)"), "maps", 3, kernel=5)
    model = model_of(apply("softmax", "out", maps, axis=1), maps_weight=kernel)
    (found,) = mxinspect.predict(model, [stripes(32, 32)[0]], **RAW)
    np.testing.assert_allclose(found.segmentation.placement, [[2, 0, 4], [0, 2, 4]])


def test_heat_maps_give_keypoints_in_the_pixels_of_the_original(tmp_path):
    maps, weights = colour_maps((32, 32), stride=4)
    image = np.zeros((64, 128, 3), np.uint8)
    image[8:16, 96:112, 0], image[48:56, 16:32, 1], image[48:56, 32:48, 1] = 250, 100, 50
    names = write_names(tmp_path, "nose", "knee", "hidden")
    options = {"classes": names, "min_score": 0.1, "draw": tmp_path / "out", **RAW}
    (found,) = mxinspect.predict(model_of(maps, **weights), [image], **options)
    expected = [("nose", 250, 104, 12), ("knee", 100, 28, 52)]
    assert [(x.name, x.score, x.x, x.y) for x in found.keypoints] == expected
    drawn = np.asarray(Image.open(next((tmp_path / "out").iterdir())))
    assert drawn[2 * 12, 2 * 104, 1] > 150 > drawn[2 * 12, 2 * 98, 1]


def test_several_heads_are_read_one_by_one(cli, tmp_path):
    trunk = linear(variable("data"), 6)

    def head(op, name, begin, end):
        part = apply("slice_axis", f"{name}_part", trunk, axis=1, begin=begin, end=end)
        return apply(op, name, part, variable(f"{name}_label"))

    heads = [head("SoftmaxOutput", "hat", 0, 2), head("SoftmaxOutput", "hair", 2, 5)]
    heads += [head("LinearRegressionOutput", "age", 5, 6), apply("BlockGrad", "all", trunk)]
    model = saved(
        model_of(*heads, heads[0].node.inputs[1], **identity_weights([0] * 6)), tmp_path / "m"
    )
    np.save(tmp_path / "x.npy", np.float32([[0, 99, 0, 0, 99, 31]]))
    names = write_names(tmp_path, "no", "yes", "dark", "fair", "red")
    arguments = "predict", model, tmp_path / "x.npy", "--classes", names
    assert json.loads(cli(*arguments, "--json").out)["heads"] == {
        "hat_output": {"classes": [{"index": 1, "name": "yes", "score": 1}]},
        "hair_output": {"classes": [{"index": 2, "name": "red", "score": 1}]},
        "age_output": {"values": [31]},
    }
    assert [line.split() for line in cli(*arguments).out.splitlines()[2:]] == [
        ["0", "hair_output", "1.000", "red"],
        ["0", "age_output", "31"],
    ]


@pytest.mark.parametrize(
    "alphabet", ["ab ", "a\nb\n \n", "a\r\nb\r\n<space>", "_ab ", "a\nb\n \n  \n"]
)
def test_ctc_text_drops_repeats_and_blanks(alphabet, tmp_path):
    steps = 9 * np.eye(4, dtype="f")[[[1, 1, 0, 1, 3, 2, 2], [0, 2, 0, 0, 0, 0, 1], [0] * 7]]
    (path := tmp_path / "alphabet.txt").write_bytes(alphabet.encode())
    found = mxinspect.predict(ctc_model(7, 4), steps, classes=path)
    assert [x.text.text for x in found] == ["aa b", "ba", ""]


def test_the_blank_may_be_the_last_class(tmp_path):
    steps, path = 9 * np.eye(3, dtype="f")[[[0, 2, 2, 2, 1]]], write_names(tmp_path, "a", "b")
    (found,) = mxinspect.predict(ctc_model(5, 3, blank_label="last"), steps)
    assert (found.text.text, str(found.text)) == (None, "0 1")
    scores, weights = step_scores(5, 3)
    (found,) = mxinspect.predict(model_of(scores, **weights), steps, answer="text", classes=path)
    assert found.text.text == "ab"
    with pytest.raises(MxinspectError, match="2 symbols, but the model has 4 and a blank"):
        mxinspect.predict(ctc_model(2, 5), noise(1, 2, 5), classes=path)


def test_a_captcha_model_gives_a_class_for_each_place():
    data = variable("data")
    joined = apply("Concat", "all", linear(data, 3, "a"), linear(data, 3, "b"), dim=0, num_args=2)
    weights = identity_weights([0, 0, 0], "a") | identity_weights([0, 0, 5], "b")
    model = model_of(apply("SoftmaxOutput", "out", joined, variable("label")), **weights)
    found = mxinspect.predict(model, np.float32([[1, 0, 0], [0, 9, 0]]))
    assert [[x.index for x in each.steps] for each in found] == [[0, 2], [1, 1]]


def test_insightfaces_pairs_give_a_gender_and_an_age():
    model = model_of(
        linear(variable("data"), 202, "pre_fc1"), **identity_weights([0] * 202, "pre_fc1")
    )
    pairs = np.float32([[1, 0]] + [[0, 1]] * 37 + [[1, 0]] * 63)
    (found,) = mxinspect.predict(model, pairs.reshape(1, -1))
    assert found.gender_age == GenderAge("female", pytest.approx(0.731059), 37)


@pytest.mark.parametrize("answer", ["segmentation", "text", "boxes"])
def test_an_answer_that_cannot_be_given_is_refused(answer):
    with pytest.raises(mxinspect.UsageError):
        mxinspect.predict(dense_model(UNBALANCED), noise(1, 3), answer=answer)


def test_the_corpus_ocr_model_reads_digits(corpus):
    images = [Image.new("L", (280, 32), 255) for _ in range(2)]
    for image, text in zip(images, ["4481", "91"], strict=True):
        ImageDraw.Draw(image).text((4, 0), text, 0, ImageFont.load_default(28))
    model = mxinspect.load(corpus / "trained/cnocr-densenet-gru")
    found = mxinspect.predict(model, images, preprocess=Preprocess(size=(32, 280), std=255))
    assert ["".join(str(x.index - 1) for x in each.text.symbols) for each in found] == [
        "4481",
        "91",
    ]


def test_the_corpus_gender_and_age_model_on_photographs(corpus):
    model = mxinspect.load(corpus / "trained/insightface-gender-age")
    photos = [corpus / "faces/photos/b/1.jpg", corpus / "images/photos/astronaut.png"]
    old, young = mxinspect.predict(model, photos, faces=corpus / "faces/retinaface-v1")
    assert (old.gender_age.gender, young.gender_age.gender) == ("male", "female")
    assert 20 < young.gender_age.age < 55 < old.gender_age.age
