"""Shards, links and names: what it takes to find every row of a container."""

import h5py
import numpy as np
import pytest

from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from tests.checkpoint.making import tar_bytes, zip_bytes
from tests.inputs.files import outcomes, picture, png, record, write_files, write_rec

IMAGES = np.stack([picture(0), picture(1)])


@pytest.mark.parametrize("pattern", ["", "*.tar"])
def test_shards_are_joined_with_one_notice(tmp_path, caplog, pattern):
    for seed in range(3):
        shard = tar_bytes({f"{seed}.png": png(seed), f"{seed}.txt": b"a caption"}, "")
        write_files(tmp_path, {f"{seed}.tar": shard, f"{seed}_stats.json": b"{}"})
    source = open_source(tmp_path / pattern)
    assert (outcomes(source), source.ids[1].endswith("1.tar/1.png")) == ([0, 1, 2], True)
    assert [message[-26:] for message in caplog.messages] == ["'0.txt', '1.txt', '2.txt'."]


def test_identity_records_are_counted(tmp_path, caplog):
    ranges = {key: record([1, 2], key, b"") for key in (0, 2, 3)}
    assert len(open_source(write_rec(tmp_path / "a.rec", {1: record(0, 1, png(0))} | ranges))) == 1
    assert "Left out 3 records" in caplog.text


def test_a_zips_names_may_be_in_the_code_page_of_dos(tmp_path):
    data = zip_bytes({"cafX/niYo.png": png(0), "猫/a.png": png(1)}, 0)
    write_files(tmp_path, {"a.zip": data.replace(b"cafX/niYo", "café/niño".encode("cp437"))})
    assert list(open_source(tmp_path / "a.zip").ids) == ["café/niño.png", "猫/a.png"]


@pytest.mark.parametrize("suffix", ["", ":x"])
def test_hdf5_is_found_behind_a_user_block(tmp_path, suffix):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=1024) as file:
        file["x"] = IMAGES
    assert outcomes(open_source(f"{tmp_path}/a.mat{suffix}")) == [0, 1]


def test_hdf5_links_are_followed_once(tmp_path):
    with h5py.File(tmp_path / "far.h5", "w") as far, h5py.File(tmp_path / "a.h5", "w") as file:
        far["images"], file["raw/answers"] = IMAGES, [7, 8]
        file["data"] = h5py.ExternalLink("far.h5", "/images")
        for name, target in {"label": "/raw/answers", "raw/up": "/", "loop": "/loop"}.items():
            file[name] = h5py.SoftLink(target)
    source = open_source(tmp_path / "a.h5")
    assert (outcomes(source), source.labels.tolist()) == ([0, 1], [7, 8])
    assert outcomes(open_source(f"{tmp_path}/a.h5:data")) == [0, 1]

    before = source.fingerprint()
    with h5py.File(tmp_path / "far.h5", "a") as far:
        far["images"][0] = 0
    assert open_source(tmp_path / "a.h5").fingerprint() != before
    (tmp_path / "far.h5").unlink()
    with pytest.raises(InputError, match=r"link data.* leads nowhere"):
        open_source(tmp_path / "a.h5")
