"""The output file: its layout, continuing it, and everything that can cut a run short."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.model import view_of
from mxinspect.planning.plan import Plan
from mxinspect.store import format1, locking, writer
from tests.support import ROOT, SAMPLES, assert_close, read_output, stop_after

LAYER = "fc7_output"


@pytest.fixture(scope="module")
def expected(demo):
    with mxinspect.Extractor(demo, LAYER) as extractor:
        return extractor.embed(SAMPLES)[LAYER]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out" / "features.h5"


@pytest.fixture
def extract(cli, output):
    return lambda *options, inputs=SAMPLES, model="model-0000": cli(
        "extract", model, inputs, "-l", LAYER, "-o", output, *options
    )


def test_the_file_has_the_documented_layout(extract, output, expected):
    assert extract().status == 0
    with h5py.File(output) as file:
        assert set(file) == {"features", "ids", "labels", "classes", "status", "reason", "stamps"}
        assert file["features"][LAYER].dtype == np.float32
        assert_close(file["features"][LAYER][:], expected)
        classes = file["classes"].asstr()[:]
        assert list(classes[file["labels"][:]]) == [name[0] for name in file["ids"].asstr()]
        assert h5py.check_enum_dtype(file["reason"].dtype)["not_an_image"] == 4
        assert (file.attrs["format_version"], file.attrs["engine"]) == (1, "onnxruntime")
        assert json.loads(file.attrs["preprocessing"])["height"] == 28
    assert list(output.parent.iterdir()) == [output]


def test_a_complete_file_is_left_alone(extract, output):
    extract()
    before = output.stat().st_mtime_ns
    outcome = extract("--batch-size", 3, "--devices", "cpu,cpu")
    assert (outcome.status, output.stat().st_mtime_ns) == (0, before)
    assert "already complete" in outcome.err


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["-l", "fc6"], "the layers changed"),
        (["--scale", "2"], "the preprocessing changed (scale from 1.0 to 2.0)"),
        (["--l2"], "l2 from False to True"),
        (["--precision", "int8"], "the precision changed (from fp32 to int8)"),
        (["--dtype", "float16"], "the stored type changed"),
    ],
)
def test_other_settings_are_refused_by_name(extract, output, options, named):
    extract()
    before = output.read_bytes()
    outcome = extract(*options)
    assert (outcome.status, output.read_bytes()) == (1, before)
    assert named in outcome.err
    assert "--overwrite" in outcome.err
    assert extract(*options, "--overwrite").status == 0


def test_other_inputs_or_weights_are_refused(extract, demo, tmp_path):
    extract()
    assert "the list of inputs changed" in extract(inputs=SAMPLES / "3").err
    weights = dict(view_of(demo).checkpoint.weights)
    weights["fc6_bias"] = weights["fc6_bias"] + 1
    write_checkpoint(tmp_path / "tuned", view_of(demo).graph, weights)
    outcome = extract("--shape", "1,1,28,28", model=tmp_path / "tuned")
    assert "another run: the model's weights changed." in outcome.err


@pytest.mark.parametrize("kind", ["text", "hdf5", "newer"])
def test_a_file_that_is_not_ours_is_never_replaced(extract, output, kind):
    output.parent.mkdir()
    output.write_text("my thesis")
    if kind != "text":
        with h5py.File(output, "w") as file:
            if kind == "newer":
                file.attrs.update(format_version=3, mxinspect_version="9")
    before = output.read_bytes()
    outcome = extract()
    assert (outcome.status, output.read_bytes()) == (1, before)
    assert "--overwrite" in outcome.err


@pytest.mark.parametrize("joined", [False, True])
def test_another_folder_with_the_same_names_is_refused(demo, tmp_path, joined):
    def extract(digit, edited=0):
        shutil.rmtree(tmp_path / "frames", ignore_errors=True)
        (tmp_path / "frames").mkdir()
        images = [
            *sorted(SAMPLES.glob("9/*"))[:edited],
            *sorted(SAMPLES.glob(f"{digit}/*"))[edited:],
        ]
        for index, image in enumerate(images):
            shutil.copy(image, tmp_path / f"frames/{index}.png")
        inputs = [np.zeros((28, 28), np.uint8)] * joined + [tmp_path / "frames"]
        return mxinspect.extract(demo, inputs, LAYER, tmp_path / "f.h5")

    extract(1)
    assert extract(1, edited=2).computed == 2
    with pytest.raises(mxinspect.MxinspectError, match="same names as these, but other content"):
        extract(2)


@pytest.mark.parametrize("name", ["rows.png", "-", "new/", "pipe", "models/model-0000.params"])
def test_an_output_that_would_mislead_or_destroy_is_refused(tmp_path, monkeypatch, name):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(mxinspect.errors.UsageError):
        mxinspect.extract(mxinspect.load("model"), SAMPLES, LAYER, name, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"models", "pipe"}


@pytest.mark.parametrize("fault", ["damaged", "changed"])
def test_a_spoiled_npy_is_not_called_complete(demo, tmp_path, fault):
    path = tmp_path / "rows.npy"
    mxinspect.extract(demo, SAMPLES, LAYER, path)
    if fault == "damaged":
        os.truncate(path, 200)
    else:
        np.save(path, np.asfortranarray(np.load(path)))
    with pytest.raises(mxinspect.MxinspectError, match=fault):
        mxinspect.extract(demo, SAMPLES, LAYER, path)


def test_an_input_is_never_replaced(demo, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((2, 1, 28, 28), np.float32))
    with pytest.raises(mxinspect.MxinspectError, match="would replace one of the inputs"):
        mxinspect.extract(demo, tmp_path / "x.npy", LAYER, tmp_path / "x.npy", overwrite=True)


def test_a_run_that_cannot_start_keeps_the_old_file(extract, output, monkeypatch):
    extract()
    before = output.read_bytes()
    monkeypatch.setattr(Plan, "compute_rows", lambda *_: 1 / 0)
    assert extract("--overwrite").status == 1
    assert output.read_bytes() == before


def test_a_second_run_on_one_output_is_turned_away(extract, output):
    with locking.lock_output(output):
        outcome = extract("--overwrite")
    assert outcome.status == 1
    assert "Another run is writing" in outcome.err


def test_a_repacked_file_is_not_written_into(demo, output, monkeypatch):
    with stop_after(monkeypatch, batches=2):
        mxinspect.extract(demo, SAMPLES, LAYER, output, batch_size=8)
    with h5py.File(output, "r+") as file:
        rows = file["features"].pop(LAYER)[:]
        file["features"].create_dataset(LAYER, data=rows, compression="gzip")
    with pytest.raises(mxinspect.MxinspectError, match="was changed after"):
        mxinspect.extract(demo, SAMPLES, LAYER, output)


def test_failed_images_keep_their_rows_and_are_retried(extract, output, tmp_path, expected):
    folder = shutil.copytree(SAMPLES, tmp_path / "digits")
    broken = sorted(folder.glob("*/*.png"))[17]
    intact = broken.read_bytes()
    broken.write_text("<html>")

    outcome = extract(inputs=folder)
    rows, status = read_output(output)
    assert outcome.status == 0
    assert f"1 input failed (not an image): '1/{broken.name}'" in outcome.err
    assert np.flatnonzero(status == 2).tolist() == [17]
    assert np.isnan(rows[17]).all()
    assert_close(np.delete(rows, 17, 0), np.delete(expected, 17, 0))
    assert extract("--strict", inputs=folder).status == 1

    broken.write_bytes(intact)
    assert "1 of 100 rows left" in extract(inputs=folder).err
    assert_close(read_output(output)[0], expected)
    with h5py.File(output) as file:
        assert not file["reason"][:].any()


def test_the_status_is_1_if_every_input_fails(extract, tmp_path):
    (tmp_path / "a.png").write_text("no")
    outcome = extract(inputs=tmp_path / "a.png")
    assert outcome.status == 1
    assert "1 of 1 input failed" in outcome.err


def test_npy_output_has_ids_beside_it_and_resumes(demo, tmp_path, monkeypatch, expected):
    path = tmp_path / "rows.npy"
    with stop_after(monkeypatch, batches=2):
        mxinspect.extract(demo, SAMPLES, LAYER, path, batch_size=8)
    assert np.isnan(np.load(path)[16:]).all()
    assert mxinspect.extract(demo, SAMPLES, LAYER, path).computed == 84
    assert_close(np.load(path), expected)
    ids = (tmp_path / "rows.ids.txt").read_text().splitlines()
    assert ids == sorted(p.relative_to(SAMPLES).as_posix() for p in SAMPLES.glob("*/*.png"))
    with pytest.raises(mxinspect.MxinspectError, match="one layer"):
        mxinspect.extract(demo, SAMPLES, ["fc6", "fc7"], path)


def test_a_line_break_in_an_id_does_not_shift_the_others(demo, tmp_path):
    for name in ("a\nb.png", "c.png"):
        shutil.copy(next(SAMPLES.glob("0/*")), tmp_path / name)
    mxinspect.extract(demo, tmp_path, LAYER, tmp_path / "rows.npy")
    assert (tmp_path / "rows.ids.txt").read_text().splitlines() == ["a\\nb.png", "c.png"]


def test_float16_storage_rounds_and_refuses_to_overflow(extract, output, expected):
    assert extract("--dtype", "float16").status == 0
    assert_close(read_output(output)[0], expected.astype(np.float16), 1e-3)
    before = output.read_bytes()
    outcome = extract("--dtype", "float16", "--scale", "1e6", "--overwrite")
    assert (outcome.status, output.read_bytes()) == (1, before)
    assert "too large for float16" in outcome.err


def test_free_space_is_checked_first(extract, output, monkeypatch):
    output.parent.mkdir()
    (output.parent / ".features.draft.h5").write_text("left by a kill, and taking up room")
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda _: namedtuple("Disk", "free")(20_000))
    outcome = extract()
    assert outcome.status == 1
    assert "20.0 kB free" in outcome.err
    assert not list(output.parent.iterdir())


def test_a_disk_that_fills_midway_leaves_a_resumable_file(extract, output, monkeypatch, expected):
    write_rows = format1.write_raw_rows

    def until_full(file, start, rows, values):
        if values.dtype == np.float32 and rows[0] >= 40:
            raise OSError(errno.ENOSPC, "")
        write_rows(file, start, rows, values)

    with monkeypatch.context() as patch:
        patch.setattr(format1, "write_raw_rows", until_full)
        outcome = extract("--batch-size", 10)
    assert outcome.status == 1
    assert "No space left on device. Finished rows are kept" in outcome.err
    assert "60 of 100 rows left" in extract().err
    assert_close(read_output(output)[0], expected)


# The command, slowed so that a signal is sure to land in the middle of it.
SLOWED = """
import signal, time
from mxinspect.cli.main import main
from mxinspect.planning.plan import Plan
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
compute = Plan.compute_rows
Plan.compute_rows = lambda *given: time.sleep(0.1 * given[1].resources.cpus) or compute(*given)
main()
"""


def signalled_run(output, number, when):
    arguments = "extract", "model-0000", SAMPLES, "-l", LAYER, "-o", output, "--batch-size", "1"
    with subprocess.Popen([sys.executable, "-c", SLOWED, *arguments], cwd=ROOT) as process:
        while not when():
            assert process.poll() is None
            time.sleep(0.005)
        os.kill(process.pid, number)
    return process.returncode


def done_rows(output):
    return int((read_output(output)[1] == 1).sum()) if output.exists() else 0


def test_sigkill_at_any_point_loses_no_finished_row(extract, output, expected):
    moments = [
        lambda: output.parent.exists(),
        lambda: any(output.parent.glob("*.h5")),
        lambda: done_rows(output) > 0,
        lambda: done_rows(output) > 12,
        lambda: done_rows(output) > 25,
    ]
    for moment in moments:
        assert signalled_run(output, signal.SIGKILL, moment) == -signal.SIGKILL
        if output.exists():
            rows, status = read_output(output)
            assert_close(rows[status == 1], expected[status == 1])
    assert 25 < done_rows(output) < 100
    assert extract().status == 0
    assert_close(read_output(output)[0], expected)
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_and_keeps_what_is_done(output, expected, number):
    assert signalled_run(output, number, lambda: done_rows(output) > 0) == 130
    rows, status = read_output(output)
    assert 0 < (status == 1).sum() < 100
    assert_close(rows[status == 1], expected[status == 1])
    assert np.isnan(rows[-1]).all()


def test_a_setting_from_a_later_release_is_a_difference(extract, output):
    extract()
    with h5py.File(output, "r+") as file:
        settings = json.loads(file.attrs["postprocessing"])
        file.attrs["postprocessing"] = json.dumps(settings | {"whiten": True})
    assert "the postprocessing changed (whiten from True to None)" in extract().err
