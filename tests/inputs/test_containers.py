"""Shards, links and names: what it takes to find every row of a container."""

import gzip
import io
import pickle
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from mxinspect.errors import InputError, OutputError
from mxinspect.inputs.names import Names
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources.folders import ImageFiles
from mxinspect.inputs.sources.joined import Joined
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


def write_linked_tar(path, kind, links_first, count):
    """Writes images, plain ones among them, and a link to each of the rest in reverse order."""
    files, links = [], []
    for seed in range(count):
        for name in (f"{seed}.png", f"plain/{seed}.png"):
            files.append((tarfile.TarInfo(name), io.BytesIO(png(seed))))
            files[-1][0].size = len(png(seed))
        link = tarfile.TarInfo(f"link{seed}.png")
        link.type, link.linkname = kind, f"{seed}.png"
        links.insert(0, (link, None))
    with tarfile.open(path, "w:gz") as tar:
        for member in links + files if links_first else files + links:
            tar.addfile(*member)
    return path


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("links_first", [False, True])
def test_links_cost_a_compressed_tar_one_more_pass(tmp_path, monkeypatch, kind, links_first):
    path = write_linked_tar(tmp_path / "a.tgz", kind, links_first, 40)
    source = open_source(path)
    passed, seek = [], gzip.GzipFile.seek

    def counting_seek(self, offset, whence=0):
        now = seek(self, 0, io.SEEK_CUR)
        if whence == io.SEEK_SET:  # going back decompresses again from the start
            passed.append(offset if offset < now else offset - now)
        return seek(self, offset, whence)

    monkeypatch.setattr(gzip.GzipFile, "seek", counting_seek)
    found = [seed for row in range(0, 120, 8) for seed in outcomes(source, range(row, row + 8))]
    files, links = sorted([*range(40)] * 2), [*reversed(range(40))]
    assert found == (links + files if links_first else files + links)
    assert 0 < sum(passed) < 2 * len(gzip.decompress(path.read_bytes()))
    assert outcomes(pickle.loads(pickle.dumps(source))) == found


def test_no_room_for_the_targets_of_links_stops_the_run(tmp_path, monkeypatch):
    source = open_source(write_linked_tar(tmp_path / "a.tgz", tarfile.LNKTYPE, False, 1))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(OutputError, match=r"Cannot write .*gone"):
        outcomes(source)


class CountedRows(list):
    """Counts the rows that are looked at."""

    seen = 0

    def __getitem__(self, index):
        found = super().__getitem__(index)
        self.seen += len(found) if isinstance(index, slice) else 1
        return found

    def __iter__(self):
        self.seen += len(self)
        return super().__iter__()


@pytest.mark.parametrize("wanted", [range(0, 5000, 2), [2551]])
def test_finding_rows_among_shards_does_not_cost_shards_times_rows(tmp_path, wanted):
    shards = [ImageFiles(tmp_path, Names(map(str, range(s, s + 50)))) for s in range(0, 5000, 50)]
    joined, rows = Joined(shards, [""] * len(shards)), CountedRows(wanted)
    assert list(joined.files(rows)) == [(row, tmp_path / str(row)) for row in wanted]
    assert list(map(Path, joined.samples(rows))) == [tmp_path / str(row) for row in wanted]
    assert rows.seen < 10 * len(wanted)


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
    with pytest.raises(InputError, match=r"link is broken: data"):
        open_source(tmp_path / "a.h5")
