"""Inputs that are gone or have moved, and inputs that are not local."""

import shutil

import pytest

import mxinspect
from mxinspect import MxinspectError
from tests.store.photos import LAYER, assert_as_fresh, put
from tests.support import ROOT, need_module


@pytest.fixture
def share(folder):
    for digit in range(20, 23):
        put(folder / f"share/trip/{digit}.bmp", digit)
    return folder / "share"


def empty(share):
    shutil.rmtree(share)
    share.mkdir()
    (share / ".DS_Store").write_text("x")


def assert_needs_prune(run, inputs, named, dropped=3):
    before = (path := named[0].parent / "f.h5").read_bytes()
    with pytest.raises(MxinspectError, match=f"{named[1]}.*prune=True"):
        run(inputs, update=True)
    assert path.read_bytes() == before
    summary = run(inputs, prune=True)
    assert summary.dropped == dropped
    assert_as_fresh(run, summary, inputs)


@pytest.mark.parametrize("form", ["folder", "glob", "list"])
@pytest.mark.parametrize(("lose", "fault"), [(shutil.rmtree, "is missing"), (empty, "is empty")])
def test_an_update_stops_at_a_lost_folder(run, folder, share, form, lose, fault):
    inputs = {"folder": folder, "glob": f"{folder}/**/*.bmp", "list": [*folder.rglob("*.bmp")]}
    run(inputs[form])
    lose(share)
    assert_needs_prune(run, inputs[form], (folder, f"photos/share {fault}"))


@pytest.mark.parametrize("linked", ["trip", "trip/20.bmp"])
def test_an_update_stops_at_a_lost_link_target(run, folder, share, tmp_path, linked):
    far = share.rename(tmp_path / "far")
    (link := share / linked).parent.mkdir(parents=True)
    link.symlink_to(far / linked)
    run(folder)
    shutil.rmtree(far)
    assert_needs_prune(run, folder, (folder, f"{linked} links to"), 3 if linked == "trip" else 1)


def test_an_update_stops_at_a_lost_archive_but_not_at_a_lost_member(run, folder, share, tmp_path):
    shards = tmp_path / "shards"
    for name in ("a", "b", "share"):
        shutil.make_archive(shards / name, "tar", folder / name)
    put(share / "other.bmp", 30)
    shutil.make_archive(shards / "share", "tar", share)
    run(shards)
    shutil.rmtree(share / "trip")
    shutil.make_archive(shards / "share", "tar", share)
    assert run(shards, update=True).dropped == 3
    (shards / "share.tar").unlink()
    assert_needs_prune(run, shards, (folder, "share.tar is missing"), 1)


def test_a_lost_folder_is_noticed_in_a_library_that_has_moved(run, folder, share, tmp_path):
    run(folder)
    copied = shutil.copytree(folder, tmp_path / "copied")
    empty(copied / "share")
    assert_needs_prune(run, copied, (folder, "copied/share is empty"))


def test_a_renamed_folder_or_one_that_is_no_longer_named_is_not_lost(run, folder, share):
    run([folder / "a", folder / "b", share])
    (share / "trip").rename(share / "holiday")
    (share / "holiday/20.bmp").unlink()
    summary = run([folder / "a", folder / "b", share], update=True)
    assert (summary.computed, summary.dropped) == (0, 1)
    assert run([folder / "a", folder / "b"], update=True).dropped == 2


def test_an_update_names_the_files_that_it_drops(cli, folder, tmp_path):
    command = "extract", "model-0000", folder, "-l", LAYER, "-o", tmp_path / "f.h5", "--update"
    cli(*command)
    for name in ("a/0", "a/2", "b/1", "b/3"):
        (folder / f"{name}.bmp").unlink()
    said = cli(*command).err
    assert "Dropped the rows of 4 inputs: 'a/0.bmp', 'a/2.bmp', 'b/1.bmp', 'b/3.bmp'" in said
    assert "already complete" not in said
    shutil.rmtree(folder / "b")
    assert [cli(*command, *flags).status for flags in ([], ["--prune"])] == [1, 0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("f.h5", {}), ("f.npy", {"update": True}), ("f.parquet", {"update": True, "every": 1})],
)
def test_an_output_follows_its_library_and_its_model(folder, tmp_path, name, options):
    need_module("pyarrow")
    models = shutil.copytree(ROOT / "models", tmp_path / "m", ignore=lambda *_: ["samples"])
    mxinspect.extract(mxinspect.load(models / "model"), folder, LAYER, tmp_path / name, **options)
    models, folder = models.rename(tmp_path / "m2"), folder.rename(tmp_path / "photos2")
    model = mxinspect.load(models / "model")
    assert mxinspect.extract(model, folder, LAYER, tmp_path / name, **options).computed == 0
    with mxinspect.open_features(tmp_path / name) as file:
        assert file.search(folder / "a/2.bmp")[0].matches[0].id.startswith("a/2.bmp")
        assert file._file.info.inputs_root == str(folder)


@pytest.mark.parametrize(
    "arguments",
    [
        ["models/samples", "-o", "s3://bucket/x.parquet"],
        ["s3://bucket/photos/"],
        ["models/samples", "https://example.invalid/a.jpg"],
        ["gs://bucket/*.jpg"],
        ["models/samples", "--root", "s3://bucket"],
    ],
)
def test_a_url_is_refused_at_once(cli, tmp_path, monkeypatch, arguments):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    outcome = cli("extract", "models/model-0000", "-l", LAYER, *arguments)
    assert (outcome.status, "URLs are not supported" in outcome.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["models"]
