"""Parquet and CSV outputs, as other programs and our own commands read them."""

import csv
import shutil
import sys
from importlib import import_module

import numpy as np
import pytest

import mxinspect
from mxinspect.store import tables
from tests.networks import apply, model_of, variable
from tests.support import SAMPLES, assert_close, need_module, stop_after

LAYERS = ["fc7_output", "pool3_output"]
NAMES = ['=1+1/a,"b".png', "=1+1/line\nbreak.png", "@x/é.png", "@x/ü.png", "-loose.png"]


@pytest.fixture
def folder(tmp_path):
    for name, image in zip(NAMES, SAMPLES.glob("3/*"), strict=False):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, path)
    (tmp_path / "photos/@x/bad.png").write_text("no image")
    return tmp_path / "photos"


@pytest.fixture(params=["x.csv", "x.parquet"])
def table(request, tmp_path, monkeypatch):
    if request.param == "x.parquet":
        need_module("pyarrow")
    monkeypatch.setattr(tables, "GROUP_VALUES", 1500)
    monkeypatch.setattr(tables, "_CSV_VALUES", 1500)
    return tmp_path / request.param


def load(reader, path):
    """The columns, as lists."""
    need_module(reader)
    library, kind = import_module(reader), path.suffix[1:]
    if reader == "duckdb":
        found = getattr(library, f"read_{kind}")(str(path))
        return dict(zip(found.columns, map(list, zip(*found.fetchall(), strict=True)), strict=True))
    frame = getattr(library, f"read_{kind}")(path)
    return {name: frame[name].to_list() for name in frame.columns}


@pytest.mark.parametrize("reader", ["pandas", "polars", "duckdb"])
def test_other_programs_read_a_table_as_it_is(demo, folder, table, reader):
    mxinspect.extract(demo, folder, LAYERS, table)
    columns = load(reader, table)
    with mxinspect.open_features(f"{table}.run.h5") as record:
        ids, expected = record.ids, {x: record[x].reshape(6, -1) for x in LAYERS}
    mark = "'" * (table.suffix == ".csv")
    assert columns.pop("id") == [mark + name for name in ids]
    assert columns.pop("label")[1:] == [mark + name.split("/")[0] for name in ids[1:]]
    assert columns.pop("status") == [1, 1, 1, 2, 1, 1]
    if not mark:
        reasons = [x if isinstance(x, str) else None for x in columns.pop("reason")]
        assert reasons == [None, None, None, "not an image", None, None]
    for layer, rows in expected.items():
        if mark:
            found = np.transpose([columns.pop(f"{layer}_{i}") for i in range(rows.shape[1])])
        else:
            assert columns[layer].pop(3) is None
            found, rows = np.array(columns.pop(layer)), np.delete(rows, 3, 0)
        assert found.dtype.kind == "f"
        np.testing.assert_array_equal(found.astype(np.float32), rows)
    assert not columns


def test_a_failed_parquet_row_is_no_match_for_duckdb_and_nan_for_us(demo, folder, tmp_path):
    need_module("duckdb")
    need_module("pyarrow")
    mxinspect.extract(demo, folder, "fc7", path := tmp_path / "x.parquet")
    with mxinspect.open_features(f"{path}.run.h5") as record, mxinspect.open_features(path) as file:
        np.testing.assert_array_equal(rows := file["fc7"], record["fc7"])
        wanted = file.ids[4]
    cosine = "array_cosine_similarity(fc7_output::float[64], ?::float[64])"
    query = f"select id from '{path}' order by {cosine} desc"
    assert import_module("duckdb").execute(query, [rows[4].tolist()]).fetchone() == (wanted,)


def test_no_cell_of_a_csv_is_a_formula(demo, folder, tmp_path):
    mxinspect.extract(demo, folder, "fc7", path := tmp_path / "x.csv")
    with path.open(encoding="utf-8", newline="") as file:
        cells = [cell for row in list(csv.reader(file))[1:] for cell in row[:2]]
    assert len(cells) == 12
    assert all(cell.startswith("'") for cell in cells if cell)


def test_a_table_is_continued_and_then_left_alone(demo, table, monkeypatch):
    with stop_after(monkeypatch, batches=2):
        mxinspect.extract(demo, SAMPLES, "fc7", table, batch_size=8)
    assert not table.exists()
    with mxinspect.open_features(table) as file:
        assert file.done.sum() == 16
    assert mxinspect.extract(demo, SAMPLES, "fc7", table).computed == 84
    written, when = table.read_bytes(), table.stat().st_mtime_ns
    assert mxinspect.extract(demo, SAMPLES, "fc7", table).computed == 0
    assert table.stat().st_mtime_ns == when
    table.unlink()
    assert mxinspect.extract(demo, SAMPLES, "fc7", table).computed == 0
    assert table.read_bytes() == written


def test_a_table_that_is_not_as_we_wrote_it_is_never_replaced(demo, folder, table):
    table.write_text("my thesis")
    with pytest.raises(mxinspect.MxinspectError, match="not written by mxinspect"):
        mxinspect.extract(demo, folder, "fc7", table, update=True)
    mxinspect.extract(demo, folder, "fc7", table, overwrite=True)
    table.write_bytes(edited := table.read_bytes() + b"my notes")
    shutil.copy(next(SAMPLES.glob("5/*")), folder)
    with pytest.raises(mxinspect.MxinspectError, match="was edited"):
        mxinspect.extract(demo, folder, "fc7", table, update=True)
    assert table.read_bytes() == edited


@pytest.mark.parametrize("options", [{}, {"every": 1, "dtype": "float16"}])
def test_our_commands_read_a_table_as_they_do_hdf5(cli, demo, table, tmp_path, options):
    mxinspect.extract(demo, SAMPLES, LAYERS, table, **options)
    plain = shutil.copy(f"{table}.run.h5", tmp_path / "plain.h5")
    if table.suffix == ".parquet":  # which stands alone
        table = table.rename(tmp_path / "alone.parquet")
    query = SAMPLES / "7/027.png"
    for command, *rest in (["info"], ["score"], ["search", query, "--all", "-l", "pool3"]):
        ours, theirs = (cli(command, path, *rest) for path in (table, plain))
        assert (ours.status, ours.out) == (0, theirs.out)
    with mxinspect.open_features(table) as ours, mxinspect.open_features(plain) as theirs:
        assert_close(ours["pool3"], theirs["pool3"], 0)
        assert (ours.classes, ours.labels.tolist()) == (theirs.classes, theirs.labels.tolist())
        assert str(ours.details) == str(theirs.details)
    need_module("matplotlib")
    assert cli("plot", table, "-l", "fc7", "--sample", 20, "-o", tmp_path / "map.png").status == 0


def test_a_parquet_file_may_be_filtered_and_sorted(demo, tmp_path):
    need_module("pyarrow")
    library, path = import_module("pyarrow.parquet"), tmp_path / "x.parquet"
    mxinspect.extract(demo, SAMPLES, "fc7", path)
    whole = library.read_table(path)
    assert str(whole.schema.field("fc7_output").type).endswith("float>[64]")
    library.write_table(whole.take([99, 5, 98]), tmp_path / "some.parquet")
    with mxinspect.open_features(tmp_path / "some.parquet") as file:
        assert file.search(ids=file.ids[0], top=1)[0].matches[0].id == file.ids[2]
    library.write_table(whole.replace_schema_metadata(), path)
    with pytest.raises(mxinspect.MxinspectError, match="has no recipe"):
        mxinspect.open_features(path)


def test_a_table_of_no_rows_has_its_columns(demo, table, tmp_path):
    need_module("av")
    (tmp_path / "a.mp4").write_text("no video")
    with pytest.raises(mxinspect.MxinspectError, match="1 of 1 input failed"):
        mxinspect.extract(demo, tmp_path / "a.mp4", "fc7", table, every=1)
    assert load("pandas", table)["id"] == []
    with mxinspect.open_features(table) as file:
        assert (file["fc7"].shape, file.details["times"].shape) == ((0, 64), (0, 2))
        assert file.search(every=True) == []


def test_without_pyarrow_nothing_is_computed(demo, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(mxinspect.MxinspectError, match="'parquet' extra"):
        mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "x.parquet")
    assert not list(tmp_path.iterdir())


def test_hdf5_that_an_earlier_release_named_csv_is_continued(demo, tmp_path):
    path = shutil.copy(SAMPLES.parents[1] / "tests/fixtures/5fe081c/plain.h5", tmp_path / "old.csv")
    assert mxinspect.extract(demo, SAMPLES / "0", "fc7", path).computed == 6
    assert [x.read_bytes()[:4] for x in tmp_path.iterdir()] == [b"\x89HDF"]


def test_overwriting_hdf5_that_is_named_csv_gives_csv(demo, tmp_path, monkeypatch):
    old = SAMPLES.parents[1] / "tests/fixtures/5fe081c/plain.h5"
    path = shutil.copy(old, tmp_path / "rows.csv")
    with stop_after(monkeypatch, batches=1):
        mxinspect.extract(demo, SAMPLES, "fc7", path, overwrite=True, batch_size=8)
    assert mxinspect.extract(demo, SAMPLES, "fc7", path).computed == 92
    assert len(load("pandas", path)["id"]) == 100
    with pytest.raises(mxinspect.UsageError, match="must be a regular file"):
        mxinspect.extract(
            demo, SAMPLES, "fc7", shutil.copy(old, tmp_path / "a.png"), overwrite=True
        )


def test_a_csv_has_quoted_text_and_plain_shortest_numbers(tmp_path):
    model = model_of(apply("_copy", "x", variable("data")))
    inputs = {"data": np.float32([[0.1, 2], [3, 1e-9], [np.nan, 1]]), "label": np.array([7, 8, 9])}
    mxinspect.extract(model, inputs, "x", tmp_path / "x.csv")
    assert (tmp_path / "x.csv").read_text().splitlines() == [
        '"id","label","status","x_output_0","x_output_1"',
        '"0",7,1,0.1,2.0',
        '"1",8,1,3.0,1e-09',
        '"2",9,2,NaN,NaN',
    ]
