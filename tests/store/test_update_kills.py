"""An update that is killed at any step loses no row."""

import shutil
from contextlib import contextmanager
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import mxinspect
from tests.store.photos import LAYER, MODEL, assert_same, content, put
from tests.store.snapshots import snapshots_of
from tests.support import EXHAUSTIVE, need_module


@contextmanager
def killed_at(step, folder):
    """Leave the folder as it was just before that many changes to the disk: no handler has run."""
    with snapshots_of(folder, {step}) as snapshots:
        yield
    if snapshots:
        shutil.rmtree(folder)
        snapshots[0].rename(folder)


CHANGES = st.lists(
    st.tuples(
        st.sampled_from(["edit", "add", "remove", "rename", "swap", "spoil"]), st.integers(0, 99)
    ),
    max_size=3,
)


def change(folder, kind, number, unused):
    paths = sorted(folder.glob("*/*"))
    path, other = paths[number % len(paths)], paths[number // 10 % len(paths)]
    new = folder / "abc"[number % 3] / f"{number}-{(digit := next(unused))}.bmp"
    new.parent.mkdir(exist_ok=True)
    if kind in ("edit", "add"):
        put(path if kind == "edit" else new, digit)
    elif kind == "remove":
        path.unlink()
    elif kind == "spoil":
        path.write_text("no image")
    else:
        path.rename(new)
        if kind == "swap" and other != path:
            other.rename(path)
            new.rename(other)


@pytest.mark.parametrize(
    ("name", "options"),
    [("f.h5", {}), ("f.npy", {"every": 1}), ("f.csv", {})]
    + [("f.npy", {}), ("f.h5", {"every": 1})] * EXHAUSTIVE,
)
@settings(
    max_examples=25 if EXHAUSTIVE else 2,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking would take minutes
    derandomize=not EXHAUSTIVE,
    suppress_health_check=list(HealthCheck),
)
@given(rounds=st.lists(st.tuples(CHANGES, st.integers(0, 60)), min_size=2, max_size=3))
def test_any_changes_and_kills_end_equal_to_a_fresh_run(tmp_path_factory, name, options, rounds):
    base = tmp_path_factory.mktemp("library")
    folder, output, unused = base / "photos", base / "out" / name, count(24)
    for digit in range(24):
        put(folder / f"{'ab'[digit % 2]}/{digit}.bmp", digit)

    def run(path, **more):
        return mxinspect.extract(MODEL, folder, LAYER, path, batch_size=4, **options, **more)

    run(output)
    known = [content(output)[0][0]]
    for edits, step in rounds:
        for kind, number in edits:
            change(folder, kind, number, unused)
        with killed_at(step, output.parent):
            run(output, prune=True)
            known.append(content(output)[0][0])
        if name == "f.h5" and not options:  # whole, and either the old file or a new one
            assert content(output)[0][0] in known
    run(output, prune=True)
    run(fresh := base / name)
    assert_same(output, fresh)
    assert {path.name for path in output.parent.iterdir()} == {x.name for x in base.glob("f.*")}
    if name != "f.h5":
        ids = [x.with_suffix(".ids.txt") if name == "f.npy" else x for x in (output, fresh)]
        ours, theirs = ([x.split(",")[0] for x in path.read_text().splitlines()] for path in ids)
        assert ours == theirs


@pytest.mark.parametrize("options", [{}, {"every": 1}])
@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.parquet"])
def test_a_kill_at_each_step_of_an_update_costs_no_row(run, folder, tmp_path, name, options):
    need_module("pyarrow")
    run(folder, f"out/{name}", **options)
    put(folder / "a/00.bmp", 50)
    put(folder / "b/3.bmp", 51)
    fresh = run(folder, name, **options).path
    with snapshots_of(tmp_path / "out", range(1000)) as snapshots:
        run(folder, f"out/{name}", update=True, **options)
    computed = []
    for snapshot in snapshots:
        summary = run(folder, snapshot / name, update=True, **options)
        computed.append(summary.computed)
        assert_same(summary.path, fresh)
    assert (computed[0], max(computed), computed[-1]) == (2, 2, 0)
