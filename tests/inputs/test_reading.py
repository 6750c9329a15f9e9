"""Reading images with few system calls."""

import builtins
import io
import os
import tarfile
from collections import Counter

import pytest

import mxinspect
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.reading import read_file
from tests.inputs.files import outcomes, png, record, write_files, write_rec
from tests.media.test_video import seeing


def count_calls(monkeypatch, owner, name):
    """Count the calls of a function by their first argument."""
    counts, function = Counter(), getattr(owner, name)

    def counted(first, *arguments, **options):
        counts[str(first)] += 1
        return function(first, *arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return counts


def test_each_image_of_a_folder_is_opened_once_and_not_looked_up_otherwise(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "images", {f"{n}.png": png(n) for n in range(10)})
    opened, looked_up = (count_calls(monkeypatch, os, name) for name in ("open", "stat"))
    mxinspect.extract(seeing(3, 12, 16), folder, "seen", tmp_path / "f.h5")
    others = [str(folder / f"{n}.png") for n in range(1, 10)]  # the plan looks at the first
    assert [(opened[path], looked_up[path]) for path in others] == [(1, 0)] * 9


def test_a_container_is_opened_once_for_a_batch(tmp_path, monkeypatch):
    path = write_rec(tmp_path / "a.rec", {n: record(0, n, png(n)) for n in range(60)})
    with mxinspect.Extractor(seeing(3, 12, 16), "seen", batch_size=20) as extractor:
        opened = count_calls(monkeypatch, builtins, "open")
        assert not extractor.embed(path).failures
    assert opened[str(path)] == 3


def test_a_file_system_may_read_in_parts(tmp_path, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(png(0))
    read = os.read
    monkeypatch.setattr(os, "read", lambda file, _: read(file, 100))
    assert read_file(str(path))[0] == png(0)


def write_tar(path, names, kind):
    with tarfile.open(path, "w", format=kind) as tar:
        for seed, name in enumerate(names):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(png(seed)), 1.5 if kind == tarfile.PAX_FORMAT else 1
            tar.addfile(member, io.BytesIO(png(seed)))
    return path


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_is_listed_as_tarfile_lists_it(tmp_path, kind):
    names = ["a.png", "x" * 96 + ".png", "y" * 90 + "/" + "z" * 60 + ".png", "猫/é\n.png"]
    source = open_source(write_tar(tmp_path / "a.tar", names, kind))
    assert (list(source.ids), outcomes(source)) == (names, [0, 1, 2, 3])


def test_a_tar_header_with_a_wrong_checksum_is_damage(tmp_path):
    path = write_tar(tmp_path / "a.tar", ["a.png", "b.png"], tarfile.USTAR_FORMAT)
    path.write_bytes(path.read_bytes().replace(b"b.png", b"c.png"))
    with pytest.raises(InputError, match="ends after 1 image\\)"):
        open_source(path)
