"""However a valid file is damaged, the only exception is MxinspectError."""

import json
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.checkpoint import read_checkpoint
from mxinspect.inspection.diff import compare_checkpoints
from mxinspect.inspection.health import check_weights
from tests.checkpoint import making
from tests.inputs.files import write_files
from tests.support import EXHAUSTIVE

ROUNDS = 100 if EXHAUSTIVE else 40
SYMBOL = making.symbol(
    ("centre", "_minus_scalar", "data", {"scalar": 127.5}),
    ("turn", "transpose", "centre", {"axes": (0, 3, 1, 2)}),
    making.conv("conv", "turn", 2, stride=(2, 2), pad=(1, 1), dilate=(1, 1), num_group=1),
    ("bn", "BatchNorm", "conv g b m v", {"axis": 1}),
    ("pool", "Pooling", "bn", {"kernel": (2, 2), "pool_type": "avg"}),
    ("both", "Concat", "pool pool", {"num_args": 2, "dim": 1}),
    ("flat", "Reshape", "both", {"shape": (0, -1)}),
    making.dense("fc", "flat", 2),
    ("softmax", "SoftmaxOutput", "fc label", {}),
)
KERNELS = np.ones((2, 1, 3, 3), np.float32)
FILES = {
    "net-symbol.json": SYMBOL.encode(),
    "net-shapes.json": b'[{"name": "data", "shape": [4, 6, 6, 1]}]',
    "net-0000.params": making.params_bytes(
        {
            "arg:conv_weight": KERNELS,
            "arg:fc_weight": making.sparse_record((2, 16), np.ones((1, 16)), [1]),
            "arg:other": making.sparse_record((2, 2), np.ones(1), [0, 1, 1], [1]),
            "aux:v": making.record(np.ones(2, np.float16), 0),
        }
    ),
}
NPZ = {"arg:conv_weight.npy": making.npy_bytes(KERNELS)}
ORIGINALS = [
    *FILES.items(),
    ("net-0000.params", making.zip_bytes(NPZ, zipfile.ZIP_STORED)),
    ("net-0000.params", making.zip_bytes(NPZ)),
    ("net.tar.gz", making.tar_bytes(FILES)),
    ("net.tar", making.tar_bytes(FILES, "")[:5120]),
    ("net.mar", making.zip_bytes(FILES)),
]
VALUES = [None, True, -1, 0, 1, 7, 2**70, 1.5, [], {}, [[0]], [[1, 5, 0]], "", "0", "-1", "nan"]
VALUES += [
    "()",
    "(0, 0)",
    "(-1,)",
    "(9, 9, 9)",
    "9" * 19,
    "null",
    "Mystery",
    "RNN",
    "\ud800",
    "data",
]


def survives(path):
    with suppress(mxinspect.MxinspectError):
        checkpoint = read_checkpoint(str(path))
        mxinspect.load(path)._repr_html_()
        if all(np.prod(shape, dtype=float) < 1e6 for shape in checkpoint.shapes.values()):
            check_weights(checkpoint)
            compare_checkpoints(checkpoint, checkpoint)
        return True
    return False


def replace_all(folder, files):
    for name in files:  # an earlier round may still have the old file mapped
        (folder / name).unlink(missing_ok=True)
    write_files(folder, files)


@pytest.mark.parametrize("index", range(len(ORIGINALS)))
def test_damaged_bytes(tmp_path, index):
    name, original = ORIGINALS[index]
    path = tmp_path / ("net" if name in FILES else name)
    chance = random.Random(index)
    replace_all(tmp_path, FILES | {name: original})
    assert survives(path)
    for _ in range(ROUNDS):
        start = chance.randrange(len(original))
        patch = chance.choice([chance.randbytes(1), b"\xff" * 4, b"\0" * 4, b"\x7f", b"\1"])
        end = chance.choice([start + len(patch)] * 6 + [start, len(original)])
        replace_all(tmp_path, {name: original[:start] + patch + original[end:]})
        survives(path)


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("sidecar", [True, False])
def test_damaged_structure(tmp_path, sidecar):
    chance = random.Random(sidecar)
    replace_all(tmp_path, {n: data for n, data in FILES.items() if sidecar or "shapes" not in n})
    outcomes = set()
    for _ in range(4 * ROUNDS):
        document = json.loads(SYMBOL)
        container, key = chance.choice(list(places(document)))
        if chance.random() < 0.15:
            del container[key]
        else:
            alike = [value for value in VALUES if type(value) is type(container[key])]
            container[key] = chance.choice(chance.choice([VALUES, alike, alike]))
        replace_all(tmp_path, {"net-symbol.json": json.dumps(document).encode()})
        outcomes.add(survives(tmp_path / "net"))
    assert outcomes == {True, False}
