"""Running a job in parts, and comparing what they merge into with a single run."""

import h5py

import mxinspect
from mxinspect.store.paths import OutputPaths
from tests.support import assert_close, assert_same_output

SUFFIXES = [".h5", ".npy", ".csv", ".parquet"]


def run_parts(run, inputs, total, suffix=".h5", **options):
    return [run(inputs, f"part{x}{suffix}", shard=(x, total), **options).path for x in range(total)]


def assert_same_as_single(merged, single):
    """Every dataset and attribute of the record, and what a reader gets from the file itself."""
    records = [OutputPaths.for_reading(path).record for path in (merged, single)]
    assert_same_output(*records, ignored=("companion_stats", "table", "old_table"))
    with h5py.File(records[0]) as one, h5py.File(records[1]) as two:
        assert dict(one.attrs) | {"shard_seed": 0} == dict(two.attrs) | {"shard_seed": 0}
    with mxinspect.open_features(merged) as one, mxinspect.open_features(single) as two:
        assert (one.ids, one.classes, one.info()) == (two.ids, two.classes, two.info())
        for layer in two.info().layers:
            assert_close(one[layer], two[layer], 1e-5)
