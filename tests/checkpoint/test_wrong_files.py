"""A file that is not one model is described truthfully, with advice that can be followed."""

import re

import h5py
import pytest

import mxinspect
from mxinspect.errors import CheckpointError
from mxinspect.findings.role.classes import read_class_names
from mxinspect.model import view_of
from tests.checkpoint import making
from tests.checkpoint.making import DEMO
from tests.inputs.files import write_files
from tests.support import SAMPLES, need_module

IMAGE = SAMPLES / "7/027.png"
COMMANDS = {
    **dict.fromkeys(["layers", "arguments", "outputs", "internals", "attrs", "graph"], ()),
    **dict.fromkeys(["view", "verify"], ()),
    "export": ("-o", "never-written.onnx"),
    **dict.fromkeys(["extract", "predict", "probe"], (IMAGE,)),
}


@pytest.mark.parametrize("suffix", ["h5", "npy", "csv", "parquet"])
def test_a_feature_file_is_not_a_model(cli, demo, tmp_path, suffix):
    if suffix == "parquet":
        need_module("pyarrow")
    mxinspect.extract(demo, [IMAGE], "fc7", path := tmp_path / f"rows.{suffix}")
    commands = COMMANDS if suffix == "h5" else {"layers": ()}  # they all open a model alike
    runs = [[command, path, *inputs] for command, inputs in commands.items()]
    runs.append(["layers", "model-0000", "--params", path])
    runs += [["params", path]] if suffix != "npy" else []  # any .npy file can be listed
    for arguments in runs:
        assert f"{path} is a feature file" in cli(*arguments).err
    assert cli("info", path).status == 0


def test_safetensors_are_weights_without_a_graph(cli, demo, tmp_path):
    mxinspect.params(demo, output=(path := tmp_path / "w.safetensors"))
    for command, inputs in {"info": (), "extract": (IMAGE,), "diff": ("model-0000", IMAGE)}.items():
        assert f"{path} is a safetensors file" in cli(command, path, *inputs).err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cat.png", IMAGE.read_bytes(), "is an image, not a model"),
        ("table.parquet", b"PAR1\x15\x04\xff", "is a Parquet table, not a model"),
        ("table.csv", b"id,x\n", "is a table, not a model"),
        ("notes.bin", b"\x01\xff", "is not an MXNet model"),
        ("net-symbol.json", b"\x01\xff\xff", "it is not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_not_called_truncated(tmp_path, name, content, message):
    with pytest.raises(CheckpointError, match=message):
        mxinspect.load(write_files(tmp_path, {name: content}) / name)


def test_another_programs_hdf5_is_not_called_a_feature_file(tmp_path):
    h5py.File(tmp_path / "net.h5", "w").close()
    with pytest.raises(CheckpointError, match="it is an HDF5 file, not an MXNet file"):
        mxinspect.load(tmp_path / "net.h5")


def test_the_advice_for_a_two_host_sagemaker_archive_works(demo, tmp_path):
    hosts = dict.fromkeys(["model_algo-1", "model_algo-2"], making.zip_bytes(DEMO))
    (archive := tmp_path / "model.tar.gz").write_bytes(making.tar_bytes(hosts))
    with pytest.raises(CheckpointError) as caught:
        mxinspect.load(archive)
    names = re.search(r"Unpack it and name one of (.*)\.$", str(caught.value))[1].split(", ")
    assert names == list(hosts)
    folder = write_files(tmp_path / "unpacked", hosts)
    for model in (folder, *(folder / name for name in names)):
        assert mxinspect.load(model).layers() == demo.layers()


def test_a_sagemaker_archive_opens_from_the_folder_that_it_was_unpacked_in(demo, tmp_path):
    members = {"model_algo-1": making.zip_bytes(DEMO)}
    folder = write_files(tmp_path / "job", members | {"model.tar.gz": making.tar_bytes(members)})
    assert mxinspect.load(folder).layers() == demo.layers()


def test_a_folder_of_archives_lists_them(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.zip", "b.zip"], making.zip_bytes(DEMO)))
    with pytest.raises(CheckpointError, match=r"several archives\. Name one of .*a\.zip, .*b\.zip"):
        mxinspect.load(tmp_path)


def test_weights_and_class_names_can_be_in_the_home_folder(demo, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    mxinspect.params(demo, output="~/w.params")
    (tmp_path / "names.txt").write_text("\n".join("abcdefghij"))
    model = mxinspect.load(demo.path, params="~/w.params")
    assert mxinspect.params(demo.path, params="~/w.params") == mxinspect.params(demo)
    assert read_class_names(view_of(model).checkpoint, "~/names.txt") == list("abcdefghij")
