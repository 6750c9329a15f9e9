"""`params -o`, and the files that it writes as `--params` and as MODEL."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import mxinspect
from mxinspect.checkpoint.checkpoint import read_checkpoint
from mxinspect.checkpoint.params import read_params
from mxinspect.exports.array_files import write_arrays
from mxinspect.inspection.health import check_weights
from mxinspect.ndarrays.contents import File
from mxinspect.ndarrays.stored import StoredArrays
from tests.checkpoint.making import FLAGS, V3, params_bytes, record, sparse_record, tar_bytes
from tests.networks import dense, model_of, noise, variable
from tests.support import CORPUS, EXHAUSTIVE, ROOT

DEMO = ROOT / "models/model-0000"
REAL = sorted(x for kind in ("params", "nd") for x in CORPUS.rglob(f"*.{kind}")) if CORPUS else []


def bits(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def stored(path):
    """A file's arrays by their stored keys, prefixes included."""
    return bits(StoredArrays(read_params(File(path))))


def load_in_mxnet(mx, path, is_np_shape=False):
    with mx.np_shape(is_np_shape):
        return bits({key: x.asnumpy() for key, x in mx.nd.load(str(path)).items()})


@pytest.mark.parametrize("path", REAL, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_corpus_file_looks_sound_and_survives_safetensors(mx, path, tmp_path):
    alone, out = tmp_path / "alone.nd", tmp_path / "w.safetensors"
    alone.symlink_to(path)
    checkpoint = read_checkpoint(str(alone))
    assert "huge" not in {each.kind for each in check_weights(checkpoint).warnings}
    write_arrays(checkpoint, None, out, overwrite=False)
    original = stored(path)
    assert bits(load_file(out)) == {key.split(":")[-1]: x for key, x in original.items()}
    write_arrays(read_checkpoint(str(out)), None, tmp_path / "back.params", overwrite=False)
    assert load_in_mxnet(mx, tmp_path / "back.params") == original


@pytest.mark.parametrize("path", REAL[:: 1 if EXHAUSTIVE else 12], ids=lambda path: path.name)
def test_mxnet_loads_the_checkpoint_that_is_written_back(mx, cli, path, tmp_path):
    out = tmp_path / "w.safetensors"
    assert cli("params", path, "-o", out).status == 0
    outcome = cli("export", path, "--params", out, "-o", tmp_path / "back")
    if "has weights but no graph" in outcome.err:
        assert not read_checkpoint(str(path)).graph.heads
        return
    assert outcome.status == 0, outcome.err
    source = read_checkpoint(str(path))
    found = load_in_mxnet(mx, tmp_path / "back-0000.params", source.graph.is_np_shape)
    assert {key[4:]: x for key, x in found.items()} == bits(source.weights)

    if source.symbol_path:
        try:
            mx.sym.load(str(source.symbol_path))
        except mx.MXNetError:  # the source's own graph needs a plug-in, or NVIDIA's build
            return
    symbol = mx.sym.load(str(tmp_path / "back-symbol.json"))
    assert {key[4:] for key in found if key[:4] == "aux:"} == {*symbol.list_auxiliary_states()}


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_every_type_shape_and_prefix_survives_with_no_graph(tmp_path, suffix):
    arrays = {f"arg:{name}": np.arange(6).reshape(2, 3).astype(name) for name in FLAGS}
    arrays |= {
        "arg:scalar": record(np.array(2.5, np.float32), V3),
        "arg:empty": record(np.empty((0, 3), np.float32), V3),
        "arg:odd": np.array([0x7FC12345, 0x80000000, 1], np.uint32).view(np.float32),
        "arg:brain": record(np.array([0x3FC0, 0xC000], np.uint16), flag=12),
        "arg:sparse": sparse_record((3, 2), np.ones((1, 2)), [1]),
        "arg:file": noise(2),
        "arg:twice": noise(3),
        "aux:twice": noise(4),
        "aux:a/b é": noise(5),
    }
    (source := tmp_path / "w.params").write_bytes(params_bytes(arrays))
    listed = mxinspect.params(source, output=(out := tmp_path / f"out{suffix}")).arrays
    assert len(listed) == len(arrays)
    assert stored(out) == stored(source)
    plain = load_file(out) if suffix == ".safetensors" else dict(np.load(out))
    assert plain.keys() == {each.name for each in listed}
    assert plain["brain"].tolist() == [1.5, -2]
    assert plain["sparse"].tolist() == [[0, 0], [1, 1], [0, 0]]
    assert (plain["arg:twice"].size, plain["twice"].size, plain["scalar"].shape) == (3, 4, ())


def test_nameless_arrays_come_out_of_an_archive_and_go_back_as_a_list(mx, cli, tmp_path):
    arrays = [noise(2, 3, seed=seed) for seed in range(12)]
    mx.nd.save(str(tmp_path / "list"), [mx.nd.array(x) for x in arrays])
    archive = tmp_path / "model.tar.gz"
    archive.write_bytes(tar_bytes({"model_algo-1": (tmp_path / "list").read_bytes()}))
    outcome = cli("params", archive, "--match", "arr_3", "-o", tmp_path / "one.npy")
    assert outcome.status == 0
    assert "Gluon" not in outcome.err
    assert np.array_equal(np.load(tmp_path / "one.npy"), arrays[3])
    mxinspect.params(archive, output=tmp_path / "w.safetensors")
    mxinspect.params(tmp_path / "w.safetensors", output=tmp_path / "back.params")
    assert (tmp_path / "back.params").read_bytes() == (tmp_path / "list").read_bytes()


def test_the_listing_is_in_graph_order_and_match_filters_it(cli, demo):
    names = [each.name for each in mxinspect.params(demo).arrays]
    assert names[:6] == [
        "conv1_1_weight",
        *(f"bn1_1_{x}" for x in ("gamma", "beta", "moving_mean", "moving_var")),
        "conv1_2_weight",
    ]
    listed = json.loads(cli("params", DEMO, "--match", "fc8*", "--json").out)
    assert [each["name"] for each in listed["arrays"]] == ["fc8_weight", "fc8_bias"]


def test_absurd_magnitudes_draw_a_warning(demo):
    planted = {"fc8_bias": np.full(10, -3e38), "bn1_1_moving_var": np.full(16, 1e30)}
    model = demo.with_params(planted | {"bn1_2_moving_var": np.full(16, 1e11)})
    assert {x.name for x in mxinspect.params(model).warnings if x.kind == "huge"} == {*planted}
    assert [x.name for x in mxinspect.params(model, match="fc*").warnings] == ["fc8_bias"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "w.npy"], "holds one array, not 36"),
        (["-o", "w.h5"], "must end in one of .safetensors"),
        (["-o", "w.npz", "--match", "fc8_wieght"], "Did you mean fc8_weight"),
    ],
)
def test_bad_flags_write_nothing(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    outcome = cli("params", DEMO, *flags)
    assert outcome.status
    assert words in outcome.err
    assert not [*tmp_path.iterdir()]


def test_a_name_that_the_format_reserves_is_refused(tmp_path):
    model = model_of(dense("fc", variable("data"), 2), fc_weight=noise(2, 3), __metadata__=noise(1))
    with pytest.raises(mxinspect.OutputError, match="cannot hold"):
        mxinspect.params(model, output=tmp_path / "w.safetensors")
    assert not [*tmp_path.iterdir()]


def test_no_file_is_replaced_by_accident_and_no_input_at_all(demo, tmp_path):
    _, own, _ = mxinspect.export(demo, tmp_path / "net")
    mxinspect.params(demo, match="fc*", output=(out := tmp_path / "w.safetensors"))
    assert out.stat().st_mode == own.stat().st_mode
    with pytest.raises(mxinspect.OutputError, match="overwrite=True"):
        mxinspect.params(demo, output=out)
    for read in (out, own):
        with pytest.raises(mxinspect.UsageError, match="one of the inputs"):
            mxinspect.params(tmp_path / "net", params=out, output=read, overwrite=True)


def test_safetensors_is_a_model_for_params_and_names_the_fix_for_other_commands(cli, tmp_path):
    # A header of 640 bytes makes the file start as a pickle does.
    header = json.dumps({"fc.weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})
    path = tmp_path / "w.safetensors"
    path.write_bytes(struct.pack("<Q", 640) + header.ljust(640).encode() + noise(2).tobytes())
    listed = cli("params", path)
    assert listed.status == 0
    assert "fc.weight" in listed.out
    assert "Gluon" not in listed.err
    assert "this file with --params" in cli("info", path).err


def test_safetensors_that_resemble_a_zoo_network_are_not_called_one(cli, corpus, tmp_path):
    path = tmp_path / "w.safetensors"
    mxinspect.params(corpus / "gluon/cifar_resnet20_v1.params", match="features*", output=path)
    assert "this file with --params" in cli("info", path).err


def test_a_damaged_safetensors_file_is_an_error(tmp_path):
    save_file({"w": noise(4)}, path := tmp_path / "w.safetensors")
    content = path.read_bytes()
    edits = [(b"F32", b"C64"), (b"[4]", b"[5]"), (b"shape", b"shapo"), (b"[0,16]", b"[-1,3]")]
    for damaged in (content[:-1], content[:20], *(content.replace(*edit) for edit in edits)):
        path.write_bytes(damaged)
        with pytest.raises(mxinspect.CheckpointError, match="Cannot read"):
            mxinspect.params(path)


@pytest.mark.parametrize(("offsets", "size"), [([4, 12], 12), ([12, 20], 20), ([8, 16], 20)])
def test_safetensors_arrays_must_fill_the_file_exactly(tmp_path, offsets, size):
    spans = {"a": [0, 8], "b": offsets}
    entries = {name: {"dtype": "F32", "shape": [2], "data_offsets": x} for name, x in spans.items()}
    header, path = json.dumps(entries).encode(), tmp_path / "w.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    with pytest.raises(mxinspect.CheckpointError, match="damaged"):
        mxinspect.params(path)
