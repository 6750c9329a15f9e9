"""A `~` that no shell has expanded, as in a quoted glob or in Python."""

import shutil

import numpy as np
import pytest

import mxinspect
from mxinspect import Preprocess
from mxinspect.inputs.opening import open_source
from tests.support import SAMPLES


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "pics").mkdir()
    shutil.copy(next(SAMPLES.glob("0/*.png")), tmp_path / "pics/a.png")


@pytest.mark.parametrize("name", ["~/pics", "~/pics/*.png", "~/pics/a.png"])
def test_inputs_may_be_under_the_home_folder(tmp_path, name):
    assert list(open_source(name).files([0])) == [(0, tmp_path / "pics/a.png")]


def test_the_root_of_a_list_may_be_too(tmp_path):
    (tmp_path / "list.txt").write_text("a.png\n")
    assert open_source("~/list.txt", "~/pics").root() == tmp_path / "pics"


def test_a_mean_image_may_be_too(tmp_path):
    np.save(tmp_path / "mean.npy", np.ones((3, 4, 4)))
    assert Preprocess(mean="~/mean.npy").mean.path == tmp_path / "mean.npy"


def test_a_name_that_only_starts_with_a_tilde_is_an_ordinary_file(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mxinspect.extract(demo, SAMPLES / "7", "fc7", "~rows.h5")
    mxinspect.draw_graph(demo, "~net.dot")
    with mxinspect.open_features("~rows.h5") as features:
        assert len(features.ids) == 10
    assert (tmp_path / "~net.dot").exists()
