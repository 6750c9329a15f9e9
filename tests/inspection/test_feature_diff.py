"""`diff` compares the rows of two feature files by id."""

import json
import shutil

import pytest

import mxinspect
from tests.support import SAMPLES


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sorted(shutil.copytree(SAMPLES / "3", tmp_path / "photos").iterdir())


@pytest.mark.parametrize("suffix", ["h5", "npy", "csv"])
def test_rows_are_matched_by_id_in_any_order(demo, photos, suffix):
    names = list(map(str, photos))
    mxinspect.extract(demo, names[:-1], "fc7", "old.h5")
    shutil.copy(SAMPLES / "7/027.png", photos[4])
    photos[2].write_text("no image")
    mxinspect.extract(demo, names[:0:-1], "fc7", f"new.{suffix}")
    found = mxinspect.diff("old.h5", f"new.{suffix}")
    assert found.changed_inputs == [names[4]]
    assert (found.removed_rows, found.added_rows) == ([names[0], names[2]], [names[-1]])
    assert (found.compared_inputs, found.first_divergence) == (len(names) - 3, "fc7_output")


def test_the_command_says_which_settings_differ(cli, demo, photos, tmp_path):
    old, new = tmp_path / "old.h5", tmp_path / "new.h5"
    mxinspect.extract(demo, tmp_path / "photos", "fc7", old)
    mxinspect.extract(demo, tmp_path / "photos", "fc7", new, l2=True)
    assert "l2 from False to True" in cli("diff", old, new).out
    assert json.loads(cli("diff", old, old, "--json").out)["changed_inputs"] == []


def test_files_that_cannot_be_compared_say_why(demo, photos):
    mxinspect.extract(demo, photos[:2], "fc7", "one.h5")
    mxinspect.extract(demo, photos[:2], "fc6", "wider.h5")
    mxinspect.extract(demo, photos[:2], ["fc6", "fc8"], "several.h5")
    mxinspect.extract(demo, photos[2:], "fc7", "others.h5")
    for other, reason in (
        ("wider.h5", "64 values in one.h5, and fc6_output has 128"),
        ("several.h5", "no layer in common"),
        ("others.h5", "finished rows have no id in common"),
        (demo, "only with another feature file"),
    ):
        with pytest.raises(mxinspect.MxinspectError, match=reason):
            mxinspect.diff("one.h5", other)
