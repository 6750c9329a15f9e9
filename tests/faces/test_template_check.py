"""Noticing crops that were aligned to another template."""

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect.faces.template_check import describe_other_template
from tests.faces.toys import TEMPLATE
from tests.support import SAMPLES

# The mean of the landmarks that RetinaFace finds in the corpus's crops, which are 100 pixels wide.
LANDMARKS = np.array([[23.3, 31.5], [74.1, 30.3], [51.7, 58.1], [27.9, 78.6], [69.1, 77.7]])


def align(corpus, scale=1.0, lift=0.0):
    """Move the corpus's faces onto insightface's template, or onto a variation of it."""
    target = (TEMPLATE - [56, 51.6]) * scale + [56, 51.6 - lift]
    matrix, _ = cv2.estimateAffinePartial2D(LANDMARKS, target, ransacReprojThreshold=99)
    paths = sorted(corpus.glob("faces/aligned/*/*"))
    return [cv2.warpAffine(cv2.imread(str(path)), matrix, (112, 112)) for path in paths]


@pytest.mark.parametrize("count", [8, 32])
def test_faces_on_the_template_pass(corpus, count):
    crops = align(corpus)
    for start in range(0, len(crops) - count, 8):
        assert describe_other_template(crops[start : start + count]) is None


@pytest.mark.parametrize(("scale", "lift"), [(0.5, 0), (1, 12), (1, -12), (1.4, 18)])
def test_faces_of_another_size_or_height_are_noticed(corpus, scale, lift):
    warning = describe_other_template(align(corpus, scale, lift)[:32])
    assert float(warning.partition("They are ")[2].split()[0]) == pytest.approx(scale, abs=0.11)


def test_pictures_of_other_things_are_not_called_faces():
    digits = [cv2.imread(str(path)) for path in sorted(SAMPLES.glob("*/*.png"))]
    assert describe_other_template(digits[::3]) is None
    assert describe_other_template([np.zeros((112, 96, 1), np.uint8)] * 8) is None


@pytest.mark.parametrize("command", ["probe", "extract"])
def test_a_command_names_the_flag_that_helps(cli, corpus, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    model, crops = corpus / "trained/mobilefacenet-y1", corpus / "faces/aligned/0*/*"
    result = cli(command, model, crops)
    assert result.status == 0, result.err
    assert "--faces DETECTOR`." in " ".join((result.out + result.err).split())


def test_probe_is_silent_about_crops_that_are_right(corpus):
    found = mxinspect.probe(mxinspect.load(corpus / "trained/mobilefacenet-y1"), align(corpus)[:10])
    assert "not aligned" not in " ".join(found.verdict)


def test_evaluate_names_the_flag_that_helps(cli, corpus, tmp_path):
    people = [sorted(x.iterdir()) for x in sorted(corpus.glob("faces/aligned/0*"))]
    pairs = [f"{a} {b} 1\n{a} {c} 0\n" for (a, b), (c, _) in zip(people, people[::-1], strict=True)]
    (tmp_path / "pairs.txt").write_text("".join(pairs))
    result = cli("evaluate", corpus / "trained/mobilefacenet-y1", tmp_path / "pairs.txt")
    assert result.status == 0, result.err
    assert "--faces DETECTOR`." in result.err
