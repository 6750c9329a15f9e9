"""What `merge` refuses, and how it treats the files that exist."""

import json
import shutil

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect import merge
from mxinspect.errors import OutputError, UsageError
from mxinspect.store import merging, tables
from mxinspect.store.format2 import Format2Writer
from mxinspect.store.locking import lock_output
from tests.store.jobs import SUFFIXES, assert_same_as_single, run_parts
from tests.store.photos import DIGITS, assert_same, content, put
from tests.store.snapshots import snapshots_of
from tests.support import need_module, stop_after


@pytest.fixture
def parts(run, folder):
    return run_parts(run, folder, 3)


def refusal(parts, tmp_path, kind=OutputError, name="all.h5"):
    """The message, without the folder. Nothing may be left behind."""
    before = set(tmp_path.iterdir())
    with pytest.raises(kind) as error:
        merge(parts, tmp_path / name)
    assert set(tmp_path.iterdir()) == before
    return str(error.value).replace(f"{tmp_path}/", "")


def test_it_needs_neither_the_model_nor_the_inputs(cli, folder, tmp_path):
    for name in ("model-symbol.json", "model-0000.params"):
        shutil.copy(f"models/{name}", folder)
    (folder / "a/broken.png").write_text("text")
    for number, suffix in enumerate((".npy", ".csv")):
        part = "--shard", f"{number}/2", "-o", tmp_path / f"part{number}{suffix}"
        assert cli("extract", folder / "model", folder, *part).status == 0
    shutil.rmtree(folder)
    command = "merge", *tmp_path.glob("part*"), "-o", tmp_path / "all.h5", "--json"
    outcome = cli(*command)
    assert outcome.status == 0
    assert outcome.err.endswith(f"Merged 2 parts into {tmp_path}/all.h5. It has 11 rows.\n")
    strict = cli(*command, "--overwrite", "--strict", "--quiet")
    assert (strict.status, strict.out) == (1, outcome.out)
    assert (json.loads(strict.out)["failed"], "Merged" in strict.err) == (1, False)


def test_missing_doubled_and_unfinished_parts_are_all_named(run, folder, tmp_path, monkeypatch):
    first = run(folder, "first.h5", shard="0/5").path
    copy = shutil.copy(first, tmp_path / "copy.h5")
    with stop_after(monkeypatch, 1, Format2Writer):
        run(folder, "video.csv", shard="0/1", every=1, batch_size=1)
    with stop_after(monkeypatch, 1):
        run(folder, "cut.csv", shard="3/5", batch_size=1)
    assert refusal([first, copy, tmp_path / "cut*"], tmp_path).splitlines()[1:] == [
        "Missing: 1/5, 2/5, 4/5.",
        "Given more than once: 0/5 (first.h5 and copy.h5).",
        "Unfinished: cut.csv (part 3/5) lacks 1 of 2 inputs. "
        "Run `mxinspect extract` again for each unfinished part.",
    ]
    assert "(first.h5 and first.h5)" in refusal([first, first], tmp_path)
    assert "video.csv (part 0/1) lacks 9 of 10" in refusal(tmp_path / "video*", tmp_path)
    huge = run(folder, "huge.h5", shard=(0, 10**12)).path
    assert refusal(huge, tmp_path).endswith(" and 999,999,999,979 more.")


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"l2": True}, "different recipes: the postprocessing changed (l2 from False to True)"),
        ({"dtype": "float16"}, "the stored type changed (from float32 to float16)"),
        ({"every": 1}, "it was made without video sampling"),
        ({"shard": "2/4"}, "different numbers of parts"),
    ],
)
def test_another_recipe_is_named(run, folder, parts, tmp_path, options, difference):
    run(folder, parts[2].name, overwrite=True, **{"shard": "2/3"} | options)
    message = refusal(parts, tmp_path)
    assert message.startswith("part0.h5 (part 0/3) and part2.h5 (part 2/")
    assert difference in message


def test_parts_of_different_lists_are_refused_until_all_are_run_again(run, folder, parts, tmp_path):
    (folder / "b/9.bmp").rename(folder / "b/8.bmp")
    run(folder, parts[2].name, shard="2/3", update=True)
    assert "different lists of inputs, with other ids or labels" in refusal(parts, tmp_path)
    put(folder / "b/9.bmp", 20)
    run(folder, parts[2].name, shard="2/3", update=True)
    assert "different lists of inputs, of 10 and 11 inputs" in refusal(parts, tmp_path)
    run_parts(run, folder, 3, update=True)
    assert_same_as_single(merge(parts, tmp_path / "all.h5").path, run(folder).path)


def test_two_arrays_of_one_length_are_not_mixed(run, tmp_path):
    arrays = np.array(DIGITS[:4]), np.array(DIGITS[4:8])
    parts = [run(arrays[x], f"part{x}.h5", shard=(x, 2)).path for x in range(2)]
    assert "the same names, but the first input has other content" in refusal(parts, tmp_path)


def test_each_machine_may_have_its_own_copy_of_the_inputs(run, folder, parts, tmp_path):
    run(shutil.copytree(folder, tmp_path / "copy"), parts[1].name, shard="1/3", overwrite=True)
    merge(parts, tmp_path / "all.h5")
    assert run(folder, "all.h5").computed == 0


def test_files_that_are_not_parts_are_named(run, folder, parts, tmp_path):
    (tmp_path / "part0.log").write_text("Wrote 3 rows")
    (tmp_path / "cut.h5").write_bytes(parts[0].read_bytes()[:3000])
    h5py.File(tmp_path / "other.h5", "w").close()
    run(folder, "whole.h5")
    run(folder, "lone.csv", shard="0/3")
    (tmp_path / "lone.csv.run.h5").unlink()
    run(folder, "lost.npy", shard="0/3")
    (tmp_path / "lost.npy").unlink()
    for name, message in {
        "part0.log": "part0.log is not a feature file",
        "photos": "photos is a folder",
        "cut.h5": "cut.h5 is not a complete mxinspect output file",
        "other.h5": "other.h5 was not written by mxinspect",
        "whole.h5": "whole.h5 is not a part of a job",
        "lone.csv": "lone.csv has no lone.csv.run.h5 beside it",
        "lost.*": "lost.npy is missing or damaged",
        "none.h5": "none.h5 does not exist",
        "none*": "Nothing matches none*",
    }.items():
        assert message in refusal([*parts, tmp_path / name], tmp_path)
    assert refusal(".", tmp_path) == ". is a folder. Name the parts, such as part*."
    assert refusal([], tmp_path, UsageError) == "There are no parts to merge."


def test_an_edited_part_is_refused(run, folder, parts, tmp_path):
    array = run(folder, "array.npy", shard="2/3").path
    np.save(array, np.load(array) * 2)
    assert "array.npy was changed after" in refusal([*parts[:2], array], tmp_path)
    with h5py.File(parts[1], "r+") as file:
        file["labels"][0] = 1
    assert "labels of part1.h5 were edited" in refusal(parts, tmp_path)


def test_a_part_that_is_written_meanwhile_is_refused(run, folder, parts, tmp_path, monkeypatch):
    read_batches = merging.read_batches

    def read_while_running(*arguments):
        put(folder / "b/9.bmp", 20)
        run(folder, parts[2].name, shard="2/3")
        return read_batches(*arguments)

    monkeypatch.setattr(merging, "read_batches", read_while_running)
    assert "part2.h5 (part 2/3) changed during the merge" in refusal(parts, tmp_path)


def test_a_npy_takes_one_layer(demo, folder, tmp_path):
    part = mxinspect.extract(demo, folder, "fc*", tmp_path / "part.h5", shard="0/1").path
    assert "holds one layer" in refusal(part, tmp_path, UsageError, "all.npy")


def test_no_part_is_ever_replaced(run, folder, tmp_path):
    parts = run_parts(run, folder, 2, ".npy")
    (tmp_path / "link.npy").hardlink_to(parts[0])
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    for name in ("part0.npy", "part1.run.h5", "link.npy", "part1.NPY"):
        with pytest.raises(UsageError, match=r"one of the inputs|a companion file of the output"):
            merge(parts, tmp_path / name, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_existing_file_needs_overwrite_and_keeps_its_mode(run, folder, parts, tmp_path, suffix):
    need_module("pyarrow")
    output = tmp_path / f"all{suffix}"
    output.write_text("mine")
    output.chmod(0o600)
    assert "pass overwrite=True" in refusal(parts, tmp_path, name=output.name)
    with lock_output(output), pytest.raises(OutputError, match="Another run"):
        merge(parts, output, overwrite=True)
    assert output.read_text() == "mine"
    merge(parts, output, overwrite=True)
    assert_same(output, run(folder).path)
    assert output.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv"])
def test_a_kill_leaves_the_old_output_or_the_new_one(run, folder, parts, tmp_path, suffix):
    output = run(folder / "a", f"out/all{suffix}").path
    old = content(output)[0]
    with snapshots_of(output.parent, range(100)) as snapshots:
        merge(parts, output, overwrite=True)
    assert len(snapshots) > 5
    for path in (snapshot / output.name for snapshot in snapshots):
        if (path.parent / f".{path.name}.ready").exists():
            with pytest.raises(OutputError, match="unfinished"):
                content(path)
        else:
            assert content(path)[0] in (old, content(output)[0])
        merge(parts, path, overwrite=True)
        assert_same(path, output)
        assert {x.name for x in path.parent.iterdir()} == {x.name for x in output.parent.iterdir()}


@pytest.mark.parametrize("options", [{}, {"every": 1}], ids=["format1", "format2"])
def test_a_merge_that_was_stopped_while_converting_goes_on(
    run, folder, tmp_path, monkeypatch, options
):
    def interrupt(*_):
        raise KeyboardInterrupt

    (folder / "a/broken.png").write_text("text")
    parts, output = run_parts(run, folder, 3, **options), tmp_path / "all.csv"
    with monkeypatch.context() as patch:
        patch.setattr(tables, "_write_csv", interrupt)
        with pytest.raises(KeyboardInterrupt):
            merge(parts, output)
    merge(parts, output)
    assert_same_as_single(output, run(folder, "single.csv", **options).path)
    assert "all.csv exists" in refusal(parts, tmp_path, name="all.csv")

    output.unlink()
    put(folder / "b/9.bmp", 20)
    run_parts(run, folder, 3, **options)
    assert "all.csv.run.h5 exists" in refusal(parts, tmp_path, name="all.csv")


def test_one_part_is_open_at_a_time(run, folder, tmp_path, monkeypatch):
    parts, read_batches, counts = run_parts(run, folder, 4), merging.read_batches, []

    def count_and_read(*arguments):
        files = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)
        counts.append(sum(x.name.decode() in map(str, parts) for x in files))
        return read_batches(*arguments)

    monkeypatch.setattr(merging, "read_batches", count_and_read)
    merge(parts, tmp_path / "all.h5")
    assert counts == [1] * 4
