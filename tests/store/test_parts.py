"""`extract --shard`: one part of a job is an ordinary output, planned as the whole is."""

import json
import pickle
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect import merge
from mxinspect.errors import OutputError, UsageError
from mxinspect.inputs import stamps
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources import recordio
from mxinspect.inputs.sources.part import Part, PartNumber
from tests.faces import toys
from tests.inputs.files import png, record, write_rec
from tests.media.videos import write_lossless
from tests.store.jobs import SUFFIXES, assert_same_as_single, run_parts
from tests.store.photos import DIGITS, put
from tests.support import SAMPLES, need_module


@pytest.mark.parametrize(
    "shard", ["4/4", "1/0", "-1/4", "1", "a/b", "1/2/3", "", (1.0, 2), (1,), 0]
)
def test_a_malformed_shard_is_refused(run, folder, shard):
    advice = "the last part is 3/4" if shard == "4/4" else "such as 0/4"
    with pytest.raises(UsageError, match=advice):
        run(folder, shard=shard)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_part_has_the_ids_and_class_numbers_of_the_whole(run, demo, cli, folder, suffix):
    need_module("pyarrow")
    path = run(folder, f"f{suffix}", demo, shard="2/3").path
    with mxinspect.open_features(path) as file:
        assert file.ids == ["b/3.bmp", "b/5.bmp", "b/7.bmp", "b/9.bmp"]
        assert (file.classes, file.labels.tolist()) == (["a", "b"], [1] * 4)
    assert "2/3 of a job" in cli("info", path).out
    assert json.loads(cli("info", path, "--json").out)["shard"] == "2/3"
    assert "b/5.bmp" in cli("search", path, folder / "b/5.bmp", "--top", "1").out.splitlines()[1]
    assert run(folder, path.name, demo, shard=(2, 3)).computed == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("options", [{}, {"every": 1}], ids=["format 1", "format 2"])
def test_an_empty_part_can_be_read_and_updated(run, cli, folder, suffix, options):
    need_module("pyarrow")
    for _ in range(2):
        summary = run(folder, f"f{suffix}", shard="0/11", strict=True, **options)
        assert (summary.rows, summary.inputs) == (0, 0)
    with mxinspect.open_features(summary.path) as file:
        assert (file.ids, file["fc7"].shape, file.info().inputs) == ([], (0, 64), 0)
    put(folder / "c/new.bmp", 20)
    assert run(folder, f"f{suffix}", shard="0/11", update=True, **options).rows == 1


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("0/2", "1/2", "is part 0/2, not part 1/2. Give each part an output of its own"),
        ("0/2", "0/3", "is part 0/2, not part 0/3"),
        ("0/1", None, "is part 0/1 of a job. Pass shard='0/1'"),
        (None, "0/1", "is a whole job, not part 0/1"),
    ],
)
def test_an_output_stays_the_part_that_it_is(run, folder, first, second, message, update):
    path = run(folder, shard=first).path
    before = path.read_bytes()
    with pytest.raises(OutputError, match=message):
        run(folder, shard=second, update=update)
    assert path.read_bytes() == before
    run(folder, shard=second, update=update, overwrite=True)
    with mxinspect.open_features(path) as file:
        assert file.info().shard == second


def test_an_update_keeps_the_rows_that_stay_in_the_part(run, folder, tmp_path):
    parts = run_parts(run, folder, 3, ".csv")
    for digit in range(6):
        put(folder / f"b/x{digit}.bmp", 20 + digit)
    with pytest.raises(OutputError, match="update=True"):
        run(folder, parts[1].name, shard="1/3")
    updated = [run(folder, f"part{x}.csv", shard=(x, 3), update=True) for x in range(3)]
    assert [(x.computed, x.dropped) for x in updated] == [(2, 0), (4, 0), (6, 0)]
    assert_same_as_single(merge(parts, tmp_path / "all.h5").path, run(folder).path)


def test_a_part_that_began_empty_does_not_name_the_engine_of_the_whole(run, tmp_path):
    folder = tmp_path / "few"
    for digit in range(2):
        put(folder / f"{digit}.bmp", digit)
        parts = run_parts(run, folder, 2, update=True)
    assert_same_as_single(merge(parts, tmp_path / "all.h5").path, run(folder).path)


def test_a_part_keeps_its_rows_if_most_of_the_job_is_gone(run, tmp_path):
    folder = shutil.copytree(SAMPLES, tmp_path / "digits")
    run(folder, shard="1/5")
    for digit in range(4, 10):
        shutil.rmtree(folder / str(digit))
    with pytest.raises(OutputError, match=r"had 100 inputs, and now has 40.*prune=True"):
        run(folder, shard="1/5", update=True)
    assert run(folder, shard="1/5", prune=True).rows == 8


def test_a_part_looks_only_at_its_own_files(run, folder, monkeypatch):
    run(folder, shard="4/5")
    stat, seen = stamps._stat, set()
    monkeypatch.setattr(stamps, "_stat", lambda path: seen.add(str(path)) or stat(path))
    run(folder, shard="4/5")
    assert {x for x in seen if x.endswith(".bmp")} == {str(folder / f"b/{x}.bmp") for x in (7, 9)}


def test_a_part_reads_only_its_records_and_the_first(run, tmp_path, monkeypatch):
    path = write_rec(tmp_path / "a.rec", {x: record(x, x, png(x)) for x in range(10)})
    offsets = [int(x.split()[1]) for x in path.with_suffix(".idx").read_text().splitlines()]
    read, seen = recordio._read_image, set()
    monkeypatch.setattr(recordio, "_read_image", lambda x: seen.add(x.tell()) or read(x))
    run(path, shard="2/5")
    assert seen == {offsets[x] for x in (0, 4, 5)}


def pack(kind, folder):
    """The photos of the folder in a container, or other inputs that are not a folder."""
    path, photos = folder.with_name(f"inputs.{kind}"), sorted(folder.glob("*/*"))
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for photo in photos:
                archive.write(photo, photo.relative_to(folder))
    elif kind == "tar.gz":
        with tarfile.open(path, "w:gz") as archive:
            archive.add(folder, "")
    elif kind == "rec":
        write_rec(path, {x: record([x, 1, 2][: 1 + x % 3], x, png(x)) for x in range(10)})
    elif kind == "bin":
        path.write_bytes(pickle.dumps(([png(x) for x in range(10)], [1, 0, 0, 1, 1])))
    elif kind == "npy":
        np.save(path, DIGITS[:10])
    elif kind == "txt":
        path.write_text("".join(f"{photo} {x % 3}\n" for x, photo in enumerate(photos * 2)))
    else:
        return np.array(DIGITS[:10]) if kind == "memory" else [pack("zip", folder), *photos, folder]
    return path


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "rec", "bin", "npy", "txt", "memory", "several"])
def test_every_kind_of_input_can_be_split(run, folder, tmp_path, kind):
    inputs = pack(kind, folder)
    parts = run_parts(run, inputs, 3)
    assert run(inputs, parts[1].name, shard="1/3").computed == 0
    assert_same_as_single(merge(parts, tmp_path / "all.h5").path, run(inputs).path)
    assert run(inputs, "all.h5").computed == 0


def test_a_pair_stays_in_one_part_and_a_part_can_be_sent_to_a_worker(folder):
    whole = open_source(pack("bin", folder))
    parts = [pickle.loads(pickle.dumps(Part(whole, PartNumber(x, 3)))) for x in range(3)]
    assert ["".join(part.ids) for part in parts] == ["01", "2345", "6789"]
    assert next(parts[2].samples([1])).read() == png(7)


@pytest.mark.parametrize("faces", [False, True])
def test_a_part_with_only_a_video_or_none_plans_as_the_whole_does(tmp_path, faces):
    album = toys.album(tmp_path / "album", 2)
    write_lossless(album / "film.mp4", [toys.photo((toys.face(1), 32, 32))] * 30)

    def run(inputs, name, **options):
        options |= {"faces": toys.detector() if faces else None, "max_failed": 1}
        return mxinspect.extract(toys.embedder(), inputs, "pre_fc1", tmp_path / name, **options)

    merged = merge(run_parts(run, album, 3), tmp_path / "all.h5")
    assert (merged.rows, merged.failed) == (3, 0 if faces else 1)
    assert_same_as_single(merged.path, run(album, "single.h5").path)


def test_every_part_has_the_calibration_of_a_single_run(run, folder, tmp_path):
    inputs = sorted(folder.glob("*/*"))[:3]
    parts = run_parts(run, inputs, 4, precision="int8")
    single = run(inputs, precision="int8").path
    assert_same_as_single(merge(parts, tmp_path / "all.h5").path, single)

    def scale_ranges(factor):
        with h5py.File(parts[2], "r+") as file:
            ranges = json.loads(file.attrs["int8_ranges"]).items()
            file.attrs["int8_ranges"] = json.dumps(
                {k: [a * factor, b * factor] for k, (a, b) in ranges}
            )

    scale_ranges(1 + 1e-6)  # as another CPU might
    merge(parts, tmp_path / "close.h5")
    scale_ranges(1.01)
    with pytest.raises(OutputError, match="different int8 calibrations"):
        merge(parts, tmp_path / "other.h5")


def test_a_users_attribute_called_part_is_kept(run, folder):
    path = run(folder).path
    with h5py.File(path, "r+") as file:
        file.attrs["part"] = '{"number": 2}'
    put(folder / "a/new.bmp", 20)
    assert run(folder, update=True).computed == 1
    with h5py.File(path) as file:
        assert file.attrs["part"] == '{"number": 2}'
