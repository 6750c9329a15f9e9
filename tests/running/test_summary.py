"""What `extract` reports: its lines, `--json`, `--quiet`, and the inputs without a face."""

import json
import re
import shutil

import pytest

import mxinspect
from mxinspect.running import progress, to_file
from tests.faces import toys
from tests.store.photos import put
from tests.support import ROOT, need_module

MODEL = "models/model-0000"


@pytest.fixture
def folder(tmp_path):
    for digit in range(3):
        put(tmp_path / f"photos/{digit}.bmp", digit)
    (tmp_path / "photos/broken.png").write_text("not an image")
    for name in ("notes.txt", "sizes.json", ".hidden"):
        (tmp_path / "photos" / name).write_text("text")
    return tmp_path / "photos"


def test_json_is_all_that_is_on_stdout(cli, folder, tmp_path):
    command = "extract", MODEL, folder, "-o", tmp_path / "f.h5", "--json"
    expected = {"rows": 4, "inputs": 4, "computed": 4, "failed": 1}
    expected |= {"dropped": 0, "skipped": 2, "without_faces": 0}
    assert json.loads(cli(*command).out) == expected

    strict = cli(*command, "--strict")
    assert (strict.status, json.loads(strict.out)) == (1, expected | {"computed": 1})
    assert strict.err.endswith("Error: 1 of 4 inputs failed.\n")

    (folder / "broken.png").unlink()
    (folder / "0.bmp").unlink()
    expected |= {"rows": 2, "inputs": 2, "computed": 0, "failed": 0, "dropped": 1}
    assert json.loads(cli(*command, "--update").out) == expected


def test_skipped_files_are_counted_wherever_they_are(demo, folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "archives/one", "zip", folder)
    shutil.make_archive(tmp_path / "archives/two", "tar", folder)
    for inputs, skipped in [
        (archive, 2),
        (f"{folder}/*", 2),
        (tmp_path / "archives", 4),
        (f"{tmp_path}/archives/*", 4),
        ([folder, archive, folder / "0.bmp"], 4),
    ]:
        summary = mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5", overwrite=True)
        assert summary.skipped == skipped


def test_quiet_leaves_only_warnings(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", -1)
    quiet = cli("extract", MODEL, folder, "-o", tmp_path / "f.h5", "--quiet")
    assert (quiet.status, quiet.out) == (0, "")
    starts = [line.split()[0] for line in quiet.err.splitlines()]
    assert starts == ["Guessed", "Skipped", "1", "The"]
    assert "inputs/s" in cli("extract", MODEL, folder, "-o", tmp_path / "g.h5").err


def test_a_short_run_says_what_it_chose_and_wrote(cli, folder, tmp_path, monkeypatch):
    command = "extract", MODEL, folder / "0.bmp", "-l", "fc7", "-o", tmp_path / "f.h5"
    images, wrote = cli(*command).err.splitlines()
    assert images.startswith("Images: grey")
    assert re.fullmatch(r"Wrote 1 row to \S+f\.h5 in [\d.]+ s\.", wrote)

    monkeypatch.setattr(to_file, "_WORTH_TUNING_SECONDS", 0)
    _, computing, wrote = cli(*command, "--overwrite", "--engine", "onnxruntime").err.splitlines()
    assert computing == "Computing fc7_output with onnxruntime on cpu in fp32."
    assert re.search(r" a second\): decode \d+%, network \d+%, write \d+%\.$", wrote)


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv", ".parquet"])
def test_inputs_without_a_face_are_counted(cli, tmp_path, suffix):
    if suffix == ".parquet":
        need_module("pyarrow")
    album, output = toys.album(tmp_path / "album", 5), tmp_path / f"faces{suffix}"
    (album / "broken.png").write_text("not an image")
    model = toys.saved(toys.embedder(), tmp_path / "model")
    detector = toys.saved(toys.detector(), tmp_path / "detector")
    command = "extract", model, album, "-l", "pre_fc1", "--faces", detector, "-o", output, "--json"
    for work in (
        r"Wrote 6 rows from 6 inputs to \S+ in [\d.]+ s\.",
        r"Processed 1 input for \S+ in [\d.]+ s\. It has 6 rows from 6 inputs\.",
    ):
        outcome = cli(*command)
        assert json.loads(outcome.out)["without_faces"] == 2
        last = outcome.err.splitlines()[-1]
        assert re.fullmatch(rf"{work} No face was found in 2 inputs\.", last)
    assert "5 done (2 without a face), 1 failed" in cli("info", output).out
    assert json.loads(cli("info", output, "--json").out)["without_faces"] == 2
    with mxinspect.open_features(output) as file:
        assert file.info().without_faces == 2


def test_an_earlier_releases_parquet_is_counted_as_its_record_is():
    need_module("pyarrow")
    table = ROOT / "tests/fixtures/86ae135/finished/faces.parquet"
    with mxinspect.open_features(table) as one, mxinspect.open_features(f"{table}.run.h5") as two:
        assert one.info().without_faces == two.info().without_faces > 0
