"""Parquet tables of paths, numbers, vectors and encoded images."""

import pickle
import sys
from decimal import Decimal

import numpy as np
import pytest

import mxinspect
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.types import Reason
from tests.inputs.files import outcomes, png, write_files
from tests.networks import dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close, datasets, need_module


@pytest.fixture
def pa():
    need_module("pyarrow")
    import pyarrow.parquet

    return pyarrow


@pytest.fixture
def table(pa, tmp_path):
    def open_table(columns, pick="", **options):
        pa.parquet.write_table(pa.table(columns), tmp_path / "a.parquet", **options)
        return pickle.loads(pickle.dumps(open_source(f"{tmp_path / 'a.parquet'}{pick}")))

    return open_table


def read_all(source):
    return list(source.samples(range(len(source))))


def test_text_may_be_stored_as_bytes(table, tmp_path):
    write_files(tmp_path, {f"{seed}.png": png(seed) for seed in range(2)})
    source = table({"path": [b"1.png", b"0.png"], "hash": [b"\xff", b""], "label": [b"b", b"a"]})
    assert (outcomes(source), source.classes, source.labels.tolist()) == (
        [1, 0],
        ["a", "b"],
        [1, 0],
    )


def test_paths_and_labels_from_pandas(table, tmp_path):
    need_module("pandas")
    import pandas as pd

    write_files(tmp_path, {f"{seed}.png": png(seed) for seed in range(3)})
    columns = {"path": ["2.png", "0.png", "1.png"], "animal": pd.Categorical(["b", None, "a"])}
    source = table(pd.DataFrame(columns | {"vector": list(noise(3, 64))}, index=[9, 4, 6]))
    assert outcomes(source) == [2, 0, 1]
    assert (source.classes, source.labels.tolist()) == (["a", "b"], [1, -1, 0])

    numbers = {"a": pd.array([1, None], "Int64"), "b": [True, False], "c": pd.Categorical([5, 6])}
    for name in (None, "customer"):
        source = table(pd.DataFrame(numbers, index=pd.Index([70, 3], name=name)))
        np.testing.assert_equal(read_all(source), [[1, 1, 5], [np.nan, 0, 6]])
        assert list(source.ids) == ["70", "3"]


def test_numbers_give_the_rows_of_the_same_csv(table, tmp_path):
    source = table({"id": ["p", "q"], "a": [Decimal("1.5"), None], "b": [2, 3], "label": [1, 0]})
    (tmp_path / "a.csv").write_text("id,a,b,label\np,1.5,2,1\nq,nan,3,0\n")
    text = open_source(tmp_path / "a.csv")
    np.testing.assert_equal(read_all(source), read_all(text))
    assert source.hash_listing() == text.hash_listing()


def test_a_null_vector_fails_its_input(table, tmp_path):
    data, weight = variable("data", __shape__="(1, 2)"), noise(3, 2)
    source = table(
        {"text": list("abcd"), "vector": [None, [1.0, 2], [3, None], []], "year": [1] * 4}
    )
    model = model_of(dense("fc", data, 3), fc_weight=weight)
    stored = datasets(mxinspect.extract(model, source, "fc", tmp_path / "f.h5", max_failed=3).path)
    assert stored["reason"].tolist() == [Reason.NOT_FINITE, 0, Reason.NOT_FINITE, Reason.NOT_FINITE]
    assert_close(stored["features/fc_output"][1], weight @ [1, 2])


def test_tensors_keep_their_shape_and_several_their_names(pa, table):
    values = noise(3, 2, 4)
    columns = {"a": pa.FixedShapeTensorArray.from_numpy_ndarray(values), "b": values.tolist()}
    for name in "ab":
        np.testing.assert_equal([sample[name] for sample in read_all(table(columns))], values)
        np.testing.assert_equal(read_all(table(columns, f":{name}")), values)


def test_rows_that_are_taken_a_few_at_a_time_are_read_once(table, monkeypatch):
    source, read = table({"x": np.arange(6000)}, row_group_size=2500), []
    read_batches = source._table.read_batches

    def count_rows(*arguments):
        for batch in read_batches(*arguments):
            read.append(len(batch))
            yield batch

    monkeypatch.setattr(source._table, "read_batches", count_rows)
    found = [x[0] for start in range(0, 6000, 50) for x in source.samples(range(start, start + 50))]
    assert (found, sum(read), max(read)) == (list(range(6000)), 6000, 1024)
    assert [
        x[0] for x in pickle.loads(pickle.dumps(open_source(source.path))).samples([7, 5999])
    ] == [7, 5999]
    assert [next(source.samples([row]))[0] for row in (5999, 2499, 3)] == [5999, 2499, 3]


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: {"bytes": data, "path": "1.png"}])
def test_images_may_be_held_as_bytes(table, wrap):
    images = [wrap(b"junk"), wrap(png(1)), None]
    source = table({"mask": [png(5)] * 3, "image": images, "label": [4, 5, 6]})
    assert outcomes(source) == [Reason.NOT_AN_IMAGE, 1, Reason.MISSING]
    assert source.labels.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("columns", "pick", "cause"),
    [
        ({"path": ["1.png", None]}, "", "row 2 has no path"),
        ({"a": [1], "town": ["Rome"]}, "", "hold no numbers: town"),
        ({"town": ["Rome"]}, "", "names no image files"),
        ({"a": [[[1], [2, 3]]]}, "", "not form a rectangular array"),
        ({"vector": [[1]]}, ":vectors", "Did you mean vector"),
        ({"a": np.empty(0)}, "", "has no rows"),
    ],
)
def test_an_unusable_table_is_refused_with_the_cause(table, columns, pick, cause):
    with pytest.raises(InputError, match=cause):
        table(columns, pick)


def test_a_cut_off_file_and_a_missing_extra_are_named(table, monkeypatch):
    path = table({"a": [1, 2]}).path
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut off"):
        open_source(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "mxinspect.inputs.tables.parquet_table")
    with pytest.raises(InputError, match="'parquet' extra"):
        open_source(path)


def test_an_output_feeds_a_head_as_its_hdf5_form_does(pa, demo, tmp_path):
    images, path = [*sorted((SAMPLES / "7").iterdir())[:2], "gone.png"], tmp_path / "maps.parquet"
    head, stored = demo.start_from("pool3"), []
    for maps in (path, tmp_path / "maps.h5"):
        mxinspect.extract(demo, images, "pool3", maps)
        stored.append(datasets(mxinspect.extract(head, maps, "fc7", f"{maps}.rows.h5").path))
    for name in ("features/fc7_output", "reason"):
        np.testing.assert_equal(stored[0][name], stored[1][name])
    assert stored[0]["ids"][2] == b"gone.png"

    mxinspect.extract(demo, images, "relu3_2", path, overwrite=True)
    with pytest.raises(InputError, match="needs the input pool3_output"):
        mxinspect.extract(head, path, "fc7", tmp_path / "f.h5")
    mxinspect.extract(demo, images, "pool3", path, overwrite=True, l2=True)
    with pytest.raises(InputError, match="made with `mxinspect extract --l2`"):
        mxinspect.extract(head, path, "fc7", tmp_path / "f.h5")
    assert (
        mxinspect.extract(head, f"{path}:features/pool3_output", "fc7", tmp_path / "f.h5").rows == 3
    )
