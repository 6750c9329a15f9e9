"""Format 2, in which an input gives any number of rows."""

import math

import h5py
import numpy as np
import pytest

from mxinspect.inputs.batches import RowBatch, Span
from mxinspect.inputs.names import Names
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.types import Reason
from mxinspect.store.format2 import Format2Reader
from mxinspect.store.formats import choose_writer, read_record
from mxinspect.store.paths import OutputPaths
from mxinspect.store.run_info import RunInfo

NAMES = ["a", "b", "c", "d"]


def begin(path, weights="w"):
    source = ImageFiles(path.parent, Names(NAMES))
    source.labels = np.array([5, 6, 7, 8])
    paths = OutputPaths.for_reading(path)
    writer = choose_writer(paths, len(NAMES), {"x/y": (2,)}, "float32", ("times",))
    hashes = {"symbol_sha256": "s", "params_sha256": weights}
    settings = {"preprocessing": {}, "postprocessing": {}, "video": {"every": 1}}
    info = RunInfo(layers=["x/y"], **hashes, **settings, precision="fp32")
    writer.create(source, info)
    return writer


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


def append(writer, *batches):
    with writer.open():
        for batch in batches:
            writer.write(batch)


def read(writer):
    with read_record(writer.paths) as file:
        features = file.open_layer("x/y")[:]
        assert features[:, 0].tolist() == file.owners.tolist() == (file.labels - 5).tolist()
        assert features[:, 1].tolist() == file.details["times"][:, 0].tolist()
        ids = file.read_ids(np.arange(len(features)))
        return dict(zip(ids, features[:, 1].tolist(), strict=True)), file.input_status.tolist()


@pytest.fixture(params=["out.h5", "out.npy"])
def writer(request, tmp_path):
    return begin(tmp_path / request.param)


def test_rows_are_in_input_order_before_and_after_compacting(writer):
    append(writer, rows(3, 0), rows(1), rows(2, reason=Reason.MISSING), rows(0, 0, 1))
    expected = {"a#0": 0, "a#1": 1, "d#0": 0}, [1, 1, 2, 1]
    assert read(writer) == expected
    writer.finish()
    assert read(writer) == expected
    assert sorted(writer.paths.path.parent.iterdir()) == sorted(writer.paths.created)
    with h5py.File(writer.paths.record) as file:
        assert file.attrs["format_version"] == 2
        assert list(file["ids"].asstr()) == ["a#0", "a#1", "d#0"]
        assert [file[name][:].tolist() for name in ("input", "labels", "status")] == [
            [0, 0, 3],
            [5, 5, 8],
            [1, 1, 1],
        ]
        assert file["inputs/reason"][:].tolist() == [0, 0, Reason.MISSING, 0]
    if writer.paths.is_npy:
        assert np.load(writer.paths.path).tolist() == [[0, 0], [0, 1], [3, 0]]
        assert writer.paths.created[2].read_text().split() == ["a#0", "a#1", "d#0"]


def test_inputs_may_all_be_done_with_no_row(writer):
    append(writer, *map(rows, range(4)))
    writer.finish()
    assert read(writer) == ({}, [1, 1, 1, 1])


def test_a_shard_that_is_cut_anywhere_is_dropped_whole_and_written_over(tmp_path):
    writer = begin(tmp_path / "out.h5")
    append(writer, rows(0, 0))
    whole = writer.paths.shards.stat().st_size
    append(writer, rows(1, 0, 1))
    data = writer.paths.shards.read_bytes()
    for size in range(whole, len(data), 7):
        for padding in (b"", bytes(len(data) - size + 40)):  # a power cut can leave zeros
            writer.paths.shards.write_bytes(data[:size] + padding)
            assert read(writer) == ({"a#0": 0}, [1, 0, 0, 0])
    append(writer, rows(1, 0, 1))
    assert writer.paths.shards.read_bytes() == data


def test_a_video_goes_on_from_its_last_span(writer):
    append(writer, rows(1, 0, 1, until=2), rows(1, 2, since=2, until=2.5))
    with read_record(writer.paths) as file:
        assert (file.begun, list(file.list_unfinished())) == ({1: 2.5}, [0, 1, 2, 3])
    append(writer, rows(1, 3, since=2.5))
    assert read(writer) == ({"b#0": 0, "b#1": 1, "b#2": 2, "b#3": 3}, [0, 1, 0, 0])


def test_a_retried_input_replaces_its_rows(writer):
    append(writer, rows(0, 0), rows(1, 0, until=1), rows(1, since=1, reason=Reason.TRUNCATED))
    append(writer, rows(2, 7))
    writer.finish()
    assert read(writer) == ({"a#0": 0, "b#0": 0, "c#0": 7}, [1, 2, 1, 0])
    append(writer, rows(1, 4, 5))
    writer.finish()
    assert read(writer) == ({"a#0": 0, "b#0": 4, "b#1": 5, "c#0": 7}, [1, 1, 1, 0])


def test_shards_that_outlive_their_compacting_double_nothing(writer):
    append(writer, rows(0, 0, until=1), rows(0, 1, since=1), rows(2, 3))
    shards, expected = writer.paths.shards.read_bytes(), read(writer)
    writer.finish()
    writer.paths.shards.write_bytes(shards)
    assert read(writer) == expected
    writer.finish()
    assert read(writer) == expected


def test_another_runs_shards_are_not_read(tmp_path):
    ours, theirs = begin(tmp_path / "ours.h5"), begin(tmp_path / "theirs.h5", weights="other")
    append(theirs, rows(0, 0))
    theirs.paths.shards.rename(ours.paths.shards)
    assert read(ours) == ({}, [0, 0, 0, 0])


def test_two_runs_that_write_one_video_double_none_of_its_rows(writer):
    first, second, last = rows(0, 0, until=1), rows(0, 1, since=1, until=2), rows(0, 2, since=2)
    append(writer, first, second, second, last, last)
    assert read(writer) == ({"a#0": 0, "a#1": 1, "a#2": 2}, [1, 0, 0, 0])
    append(writer, first, last)  # one begins again, which leaves a gap before the other's rows
    assert read(writer) == ({"a#0": 0}, [0, 0, 0, 0])


def test_finishing_reads_the_ids_in_blocks_and_not_row_by_row(tmp_path, monkeypatch):
    writer, read_ids, calls = begin(tmp_path / "f.h5"), Format2Reader.read_ids, []
    with writer.open():
        writer.write(rows(0, *range(500)))
    monkeypatch.setattr(Format2Reader, "read_ids", lambda *x: calls.append(x) or read_ids(*x))
    writer.finish()
    assert 0 < len(calls) < 10
    with h5py.File(tmp_path / "f.h5") as file:
        assert list(file["ids"].asstr()) == [f"a#{row}" for row in range(500)]
