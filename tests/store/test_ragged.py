"""Format 2, in which an input gives any number of rows."""

import json
import math

import h5py
import numpy as np
import pytest

from mxinspect.inputs.batches import RowBatch, Span
from mxinspect.inputs.names import Names
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.types import Reason
from mxinspect.store.appending import Appender, compact
from mxinspect.store.create import create_output
from mxinspect.store.layout import Layout
from mxinspect.store.reader import OutputFile

NAMES = ["a", "b", "c", "d"]


def begin(path, weights="w"):
    source = ImageFiles(path.parent, Names(NAMES))
    source.labels = np.array([5, 6, 7, 8])
    layout = Layout(path, len(NAMES), {"x/y": (2,)}, np.dtype("float32"), ("times",))
    attrs = {"layers": json.dumps(["x/y"]), "dtype": "float32", "params_sha256": weights}
    create_output(layout, source, attrs)
    return layout


def rows(position, *seconds, since=0, until=math.nan, reason=None):
    """Each row's features are its input and its second."""
    return RowBatch(
        {position: NAMES[position]},
        {position: reason} if reason else {},
        owners=[position] * len(seconds),
        features={"x/y": np.array([[position, s] for s in seconds], np.float32).reshape(-1, 2)},
        details={"times": np.array([(s, s + 1) for s in seconds]).reshape(-1, 2)},
        spans={position: Span(since, until)},
    )


def append(layout, *batches):
    with Appender(layout) as appender:
        for batch in batches:
            appender.write(batch)


def read(layout):
    with OutputFile(layout.path) as file:
        features = file.features("x/y")[:]
        assert features[:, 0].tolist() == file.owners.tolist() == (file.labels - 5).tolist()
        assert features[:, 1].tolist() == file.details["times"][:, 0].tolist()
        ids = file.ids(np.arange(len(features)))
        return dict(zip(ids, features[:, 1].tolist(), strict=True)), file.input_status.tolist()


@pytest.fixture(params=["out.h5", "out.npy"])
def layout(request, tmp_path):
    return begin(tmp_path / request.param)


def test_rows_are_in_input_order_before_and_after_compacting(layout):
    append(layout, rows(3, 0), rows(1), rows(2, reason=Reason.MISSING), rows(0, 0, 1))
    expected = {"a#0": 0, "a#1": 1, "d#0": 0}, [1, 1, 2, 1]
    assert read(layout) == expected
    compact(layout)
    assert read(layout) == expected
    assert sorted(layout.path.parent.iterdir()) == sorted(layout.paths)
    with h5py.File(layout.record_path) as file:
        assert file.attrs["format_version"] == 2
        assert list(file["ids"].asstr()) == ["a#0", "a#1", "d#0"]
        assert [file[name][:].tolist() for name in ("input", "labels", "status")] == [
            [0, 0, 3],
            [5, 5, 8],
            [1, 1, 1],
        ]
        assert file["inputs/reason"][:].tolist() == [0, 0, Reason.MISSING, 0]
    if layout.is_npy:
        assert np.load(layout.path).tolist() == [[0, 0], [0, 1], [3, 0]]
        assert layout.ids_path.read_text().split() == ["a#0", "a#1", "d#0"]


def test_inputs_may_all_be_done_with_no_row(layout):
    append(layout, *map(rows, range(4)))
    compact(layout)
    assert read(layout) == ({}, [1, 1, 1, 1])


def test_a_shard_that_is_cut_anywhere_is_dropped_whole_and_written_over(tmp_path):
    layout = begin(tmp_path / "out.h5")
    append(layout, rows(0, 0))
    whole = layout.shards_path.stat().st_size
    append(layout, rows(1, 0, 1))
    data = layout.shards_path.read_bytes()
    for size in range(whole, len(data), 7):
        for padding in (b"", bytes(len(data) - size + 40)):  # a power cut can leave zeros
            layout.shards_path.write_bytes(data[:size] + padding)
            assert read(layout) == ({"a#0": 0}, [1, 0, 0, 0])
    append(layout, rows(1, 0, 1))
    assert layout.shards_path.read_bytes() == data


def test_a_video_goes_on_from_its_last_span(layout):
    append(layout, rows(1, 0, 1, until=2), rows(1, 2, since=2, until=2.5))
    with OutputFile(layout.path) as file:
        assert (file.begun(), list(file.unfinished())) == ({1: 2.5}, [0, 1, 2, 3])
    append(layout, rows(1, 3, since=2.5))
    assert read(layout) == ({"b#0": 0, "b#1": 1, "b#2": 2, "b#3": 3}, [0, 1, 0, 0])


def test_a_retried_input_replaces_its_rows(layout):
    append(layout, rows(0, 0), rows(1, 0, until=1), rows(1, since=1, reason=Reason.TRUNCATED))
    append(layout, rows(2, 7))
    compact(layout)
    assert read(layout) == ({"a#0": 0, "b#0": 0, "c#0": 7}, [1, 2, 1, 0])
    append(layout, rows(1, 4, 5))
    compact(layout)
    assert read(layout) == ({"a#0": 0, "b#0": 4, "b#1": 5, "c#0": 7}, [1, 1, 1, 0])


def test_shards_that_outlive_their_compacting_double_nothing(layout):
    append(layout, rows(0, 0, until=1), rows(0, 1, since=1), rows(2, 3))
    shards, expected = layout.shards_path.read_bytes(), read(layout)
    compact(layout)
    layout.shards_path.write_bytes(shards)
    assert read(layout) == expected
    compact(layout)
    assert read(layout) == expected


def test_another_runs_shards_are_not_read(tmp_path):
    ours, theirs = begin(tmp_path / "ours.h5"), begin(tmp_path / "theirs.h5", weights="other")
    append(theirs, rows(0, 0))
    theirs.shards_path.rename(ours.shards_path)
    assert read(ours) == ({}, [0, 0, 0, 0])
