"""Members of an archive that have no extension are known by their content."""

import io
import tarfile

import pytest

import mxinspect
from tests.networks import dense, model_of, noise, variable


def tar_of(**members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def files(tmp_path):
    model = model_of(dense("fc", variable("data"), 2), fc_weight=noise(2, 3))
    symbol, params, _ = mxinspect.export(model, tmp_path / "source/net")
    return {"graph": symbol.read_bytes(), "weights": params.read_bytes(), "LICENSE": b"MIT"}


@pytest.mark.parametrize("name", ["model_algo-1", "best"])
def test_weights_alone(name, files, tmp_path):
    (path := tmp_path / "model.tar.gz").write_bytes(tar_of(**{name: files["weights"]}))
    assert [array.name for array in mxinspect.params(path).arrays] == ["fc_weight"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_graph_and_weights(is_nested, files, tmp_path):
    content = tar_of(payload=tar_of(**files)) if is_nested else tar_of(**files)
    (path := tmp_path / "model.tar.gz").write_bytes(content)
    assert list(mxinspect.load(path).get_params()[0]) == ["fc_weight"]
