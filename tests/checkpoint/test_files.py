"""Finding and reading a model's files, sound or not."""

import gzip
import json
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import mxinspect
from mxinspect.checkpoint.locate import find_only_checkpoint
from mxinspect.checkpoint.params import read_params
from mxinspect.errors import CheckpointError
from mxinspect.model import view_of
from mxinspect.ndarrays.contents import File
from tests.checkpoint import making
from tests.checkpoint.making import DEMO, FLAGS, V1, V2, V3, params_bytes, record, sparse_record
from tests.findings.test_corpus import assert_same_listings
from tests.inputs.files import write_files

SYMBOL, PARAMS = DEMO["model-symbol.json"], DEMO["model-0000.params"]
MATRIX = np.float32([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])


@pytest.fixture
def read(tmp_path):
    def arrays(content):
        (tmp_path / "a.params").write_bytes(content)
        return {name: each.array for name, each in read_params(File(tmp_path / "a.params")).items()}

    return arrays


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_files(tmp_path / "models", DEMO)


@pytest.mark.parametrize("dtype", FLAGS)
def test_every_record_version_and_dtype_is_read(read, dtype):
    array = MATRIX.astype(dtype)
    found = read(
        params_bytes({str(version): record(array, version) for version in (0, V1, V2, V3)})
    )
    assert len(found) == 4
    for each in found.values():
        np.testing.assert_array_equal(each, array, strict=True)


def test_unusual_records_are_read(read):
    records = {
        "bfloat16": record((MATRIX.view(np.uint32) >> 16).astype(np.uint16), flag=12),
        "rows": sparse_record((4, 3), MATRIX[[1, 3]], [1, 3]),
        "stale": sparse_record((4, 3), MATRIX[[1, 3]], [1, 3], values_shape=(0, 3)),
        "csr": sparse_record((4, 3), np.float32([1, 2, 3]), [0, 0, 2, 2, 3], [0, 2, 1]),
        "absent": struct.pack("<Iii", V2, 0, 0),
        "scalar": record(np.array(7, np.float32), V3),
        "hollow": record(np.zeros((0, 3), np.float32)),
    }
    found = read(params_bytes(records) + b"trailing")
    assert (found.pop("scalar").tolist(), found.pop("hollow").shape) == (7, (0, 3))
    assert list(found) == ["bfloat16", "rows", "stale", "csr"]
    for each in found.values():
        np.testing.assert_array_equal(each, MATRIX, strict=True)


def test_sparse_arrays_saved_by_mxnet_are_read(mx, read, tmp_path):
    dense = {"some": MATRIX, "none": MATRIX * 0}
    saved = {
        f"{k} {t}": mx.nd.array(v).tostype(t)
        for k, v in dense.items()
        for t in ("csr", "row_sparse")
    }
    mx.nd.save(str(tmp_path / "saved"), saved)
    found = read((tmp_path / "saved").read_bytes())
    for name in saved:
        np.testing.assert_array_equal(found[name], dense[name.split()[0]], strict=True)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_mxnet_2_files_are_read(read, compression):
    halves = making.npy_bytes((MATRIX.view(np.uint32) >> 16).astype(np.uint16))
    parts = {
        "data": np.float32([1, 2, 3]),
        "indices": [0, 2, 1],
        "indptr": [0, 0, 2, 2, 3],
        "shape": [4, 3],
    }
    members = {
        "arg:plain.npy": making.npy_bytes(MATRIX),
        "fortran.npy": making.npy_bytes(np.asfortranarray(MATRIX)),
        "bfloat16.npy": halves.replace(b"<u2", b"<b2"),
        "sparse/format.npy": b"\x93NUMPY malformed\ncsr",
        **{f"sparse/{name}.npy": making.npy_bytes(part) for name, part in parts.items()},
    }
    found = read(making.zip_bytes(members, compression))
    assert list(found) == ["arg:plain", "fortran", "bfloat16", "sparse"]
    for each in found.values():
        np.testing.assert_array_equal(each, MATRIX, strict=True)


def test_a_huge_sparse_array_is_listed_but_never_expanded(tmp_path):
    huge = sparse_record((2**40, 3), MATRIX[[1]], [1])
    layer = "e", "Embedding", "data e_weight", {"input_dim": 2**40, "output_dim": 3}
    model = mxinspect.load(making.save(tmp_path, making.symbol(layer), e_weight=huge))
    assert model.layers()[0].parameters == 3 * 2**40
    with pytest.raises(CheckpointError, match=r"e_weight .* larger than the limit"):
        model.get_params()


@pytest.mark.parametrize("version", [None, 903, 904, 1200, 10901])
def test_upgrades_equal_mxnet(mx, tmp_path, version):
    hints = {"lr_mult": 2, "weight_wd_mult": 3} if version != 10901 else {"__lr_mult__": 2}
    text = making.symbol(
        making.conv("conv", "data", 4, **hints),
        ("bn", "BatchNorm", "conv g b" + (" m v" if version else ""), {"eps": 0.1}),
        ("prelu", "LeakyReLU", "bn slope", {"act_type": "prelu"}),
        ("best", "argmax", "prelu", {"axis": -1}),
        version=version,
    )
    model, expected = mxinspect.load(making.save(tmp_path, text)), mx.sym.load_json(text)
    assert_same_listings(model, expected)
    assert model.infer_shape(data=(2, 3, 8, 8)) == tuple(expected.infer_shape(data=(2, 3, 8, 8)))
    assert model.infer_shape(data=(0, 3, 8, 8)) == (None, None, None)


def test_the_order_of_nodes_in_the_file_plays_no_part(demo, folder):
    document = json.loads(SYMBOL)
    document["nodes"].reverse()
    for entries in (document["heads"], *(node["inputs"] for node in document["nodes"])):
        for entry in entries:
            entry[0] = len(document["nodes"]) - 1 - entry[0]
    (folder / "model-symbol.json").write_text(json.dumps(document))
    assert mxinspect.load("model").layers() == demo.layers()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_encoding_and_path_opens_like_a_clean_file(demo, tmp_path, encoding):
    files = {
        name: data.decode().replace("\n", "\r\n").encode(encoding) if "json" in name else data
        for name, data in DEMO.items()
    }
    assert mxinspect.load(write_files(tmp_path / "模型 [é]", files)).layers() == demo.layers()


@pytest.mark.parametrize(
    ("name", "epoch"),
    [
        ("model-0000", 0),
        ("model,0", 0),
        ("models/model-0000.params", 0),
        ("model-0000.params", 0),
        ("model", 12),
        ("models", 12),
        ("models,0", 0),
        ("models/model-symbol.json", 12),
    ],
)
def test_every_way_to_name_a_model(folder, name, epoch):
    (folder / "model-0012.params").write_bytes(PARAMS)
    assert view_of(mxinspect.load(name)).checkpoint.params_path.name == f"model-{epoch:04}.params"


def test_a_prefix_may_end_in_a_number(folder):
    write_files(folder, {"model-50-symbol.json": SYMBOL, "model-50-0003.params": PARAMS})
    assert view_of(mxinspect.load("model-50")).checkpoint.params_path.name == "model-50-0003.params"


def test_the_only_checkpoint_must_be_alone(folder):
    assert find_only_checkpoint() == "models/model"
    (folder / "other-symbol.json").write_bytes(SYMBOL)
    with pytest.raises(CheckpointError, match="models/model, models/other"):
        find_only_checkpoint()


def test_a_missing_epoch_lists_those_that_exist(folder):
    write_files(folder, {f"model-{epoch:04}.params": b"" for epoch in (1, 2, 7)})
    with pytest.raises(CheckpointError, match=r"epoch 5\. It has these epochs: 0 to 2, 7"):
        mxinspect.load("model-0005")


@pytest.mark.parametrize("stripped", ["", "net0_"])
def test_names_without_a_kind_are_matched_to_the_graph(tmp_path, stripped):
    names = ["net0_g", "net0_b", "net0_mean", "net0_var"]
    prefix = making.save(
        tmp_path, making.symbol(("bn", "BatchNorm", f"data {' '.join(names)}", {}))
    )
    arrays = {name.removeprefix(stripped): np.ones(3, np.float32) for name in names}
    (tmp_path / "weights.bin").write_bytes(params_bytes(arrays))
    arguments, auxiliary = mxinspect.load(prefix, params=tmp_path / "weights.bin").get_params()
    assert (list(arguments), list(auxiliary)) == (names[:2], names[2:])


SIGNATURE = b'{"inputs": [{"data_name": "data", "data_shape": [0, 1, 28, 28]}]}'
ARCHIVES = {
    "model.tar.gz": lambda: making.tar_bytes({"._model-symbol.json": b"fork", **DEMO}),
    "model.tar.bz2": lambda: making.tar_bytes(DEMO, "bz2"),
    "model.tar.xz": lambda: making.tar_bytes(DEMO, "xz"),
    "escaping.tar": lambda: making.tar_bytes({f"../{n}": data for n, data in DEMO.items()}, ""),
    "nested.tar.gz": lambda: making.tar_bytes({"model_algo-1": making.zip_bytes(DEMO)}),
    "served.mar": lambda: making.zip_bytes(
        {"m-symbol.json": SYMBOL, "m-0003.params": PARAMS, "signature.json": SIGNATURE, "a.py": b""}
    ),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives_open_with_their_sidecar_and_leave_nothing(demo, tmp_path, monkeypatch, name):
    monkeypatch.chdir(write_files(tmp_path / "here", {name: ARCHIVES[name]()}))
    model = mxinspect.load(name)
    assert view_of(model).checkpoint.sidecar_shapes["data"][1:] == (1, 28, 28)
    np.testing.assert_equal(model.get_params(), demo.get_params())
    assert [path.name for path in tmp_path.rglob("*")] == ["here", name]


def claiming(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("model-0000.params")
    member.size, member.type = size, kind
    return gzip.compress(member.tobuf(tarfile.GNU_FORMAT))


def edited(old, new):
    assert old in SYMBOL
    return SYMBOL.replace(old, new, 1)


def nested(content, depth):
    return nested(making.zip_bytes({"inner.zip": content}), depth - 1) if depth else content


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
LOOP = b'{"nodes": [{"op": "relu", "name": "a", "inputs": [[0, 0]]}], "heads": [[0, 0]]}'
BAD_FILES = {
    "model-symbol.json": {
        "it is empty": b"",
        "truncated": SYMBOL[:1000],
        "damaged at line": edited(b'"op"', b"op"),
        "git lfs pull": LFS,
        "saved web page": b"\n\n<!DOCTYPE html><html>",
        "a Keras model": b'{"class_name": "Sequential"}',
        "not an MXNet symbol": b'{"layers": []}',
        "nested deeper": b"[" * 100_000,
        "node a: it depends on itself": LOOP,
        "does not exist": LOOP.replace(b"[[0, 0]]", b"[[-1, 0]]"),
        "node conv1_1: Convolution: kernel": making.symbol(
            making.conv("conv1_1", "x", 1, "3 3")
        ).encode(),
        "takes 1 input here, not 2": making.symbol(("a", "relu", "x y", {})).encode(),
        "num_args=.*expected a count": making.symbol(
            ("a", "Concat", "x", {"num_args": 10**12})
        ).encode(),
    },
    "model-0000.params": {
        "it is empty": b"",
        "truncated": PARAMS[:-1],
        "git lfs pull": LFS,
        "PyTorch checkpoint": making.zip_bytes({"archive/data.pkl": b""}),
        "its type is not a number": making.npy_bytes(np.array([None])),
        "claims 1,099,511,627,776 arrays": struct.pack("<3Q", 0x112, 0, 2**40),
        "another model's weights": params_bytes({"arg:other_weight": MATRIX}),
        "save_parameters": params_bytes({"features.0.weight": MATRIX}),
    },
    "lonely.params": {r"no graph.*net\.export": PARAMS},
    "model.tar.gz": {
        "truncated": making.tar_bytes({"model-symbol.json": SYMBOL})[:-20],
        "more than the limit": claiming(2**40),
        "damaged header": claiming(2**32, tarfile.XHDTYPE),
        "nested at most": nested(making.zip_bytes({}), 4),
        "holds no MXNet model": making.tar_bytes({"model.pth": b"."}),
    },
}


@pytest.mark.parametrize(("name", "message"), [(n, m) for n in BAD_FILES for m in BAD_FILES[n]])
def test_each_kind_of_bad_file_has_its_own_message(folder, name, message):
    (folder / name).write_bytes(BAD_FILES[name][message])
    with pytest.raises(CheckpointError, match=message) as caught:
        mxinspect.load(folder / name)
    assert name in str(caught.value)


def test_oversized_json_is_refused_unread(folder):
    with (folder / "model-symbol.json").open("r+b") as file:
        file.truncate(2**27 + 1)
    with pytest.raises(CheckpointError, match="limit for JSON, 128 MiB"):
        mxinspect.load("model")


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("data", "1,1,28,28", "model-shapes.json: it must list inputs"),
        ("image", [1, 1, 28, 28], "model-shapes.json: the model has no image"),
        ("data", [1, 3, 224, 224], "(1, 3, 224, 224) from the sidecar file, because it does not"),
    ],
)
def test_a_bad_sidecar_is_reported_and_done_without(demo, folder, caplog, name, shape, message):
    (folder / "model-shapes.json").write_text(json.dumps([{"name": name, "shape": shape}]))
    assert mxinspect.load("model").layers() == demo.layers()
    assert message in caplog.text
