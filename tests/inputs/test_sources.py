"""Folders, globs, archives, arrays, what is held in memory, and what they all have in common."""

import io
import itertools
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_inputs, open_source
from mxinspect.inputs.types import Reason
from tests.checkpoint.making import tar_bytes, zip_bytes
from tests.inputs.files import (
    framed,
    outcome,
    outcomes,
    picture,
    png,
    record,
    write_files,
    write_rec,
)
from tests.support import SAMPLES, assert_close, peak_memory

IMAGES = {"cat/a.png": png(0), "cat/old/B.JPG": png(1), "dog/no suffix": png(2), "猫.png": png(3)}
CLUTTER = dict.fromkeys(
    [
        *(".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "dog/Thumbs.db", "@eaDir/a.png"),
        *("$RECYCLE.BIN/a.png", ".git/a.png", "cat/a.png:Zone.Identifier", "desktop.ini"),
    ],
    png(9),
)


def write_tar(path, contents, compression=""):
    path.write_bytes(tar_bytes(contents, compression))
    return path


def write_zip(path, contents, method=zipfile.ZIP_DEFLATED):
    path.write_bytes(zip_bytes(contents, method))
    return path


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")
    return path


TREES = {
    "folder": write_files,
    "tar": write_tar,
    "tar.gz": lambda path, contents: write_tar(path, contents, "gz"),
    "tar.bz2": lambda path, contents: write_tar(path, contents, "bz2"),
    "tar.xz": lambda path, contents: write_tar(path, contents, "xz"),
    "zip": write_zip,
    "stored.zip": lambda path, contents: write_zip(path, contents, zipfile.ZIP_STORED),
}
ARRAY_FILES = {
    "npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "npz": np.savez,
    "small.npz": np.savez_compressed,
    "h5": lambda path, array: write_hdf5(path, **{"group/images": array}),
}
KINDS = [*TREES, *ARRAY_FILES, "rec", "bin", "txt"]


def write_kind(folder, kind, seeds):
    path = folder / f"data.{kind}"
    folder.mkdir(exist_ok=True)
    images = {f"{row}.png": png(seed) for row, seed in enumerate(seeds)}
    if kind in TREES:
        TREES[kind](path, images)
    elif kind in ARRAY_FILES:
        ARRAY_FILES[kind](path, np.stack([picture(seed) for seed in seeds]))
    elif kind == "rec":
        write_rec(path, {row: record(0, row, png(seed)) for row, seed in enumerate(seeds)})
    elif kind == "bin":
        path.write_bytes(pickle.dumps((list(images.values()), [True] * (len(seeds) // 2))))
    else:
        write_files(folder, images | {path.name: "\n".join(images).encode()})
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_used_source_pickles_and_reads_rows_from_anywhere(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    source = open_source(write_kind(Path("here"), kind, range(6)))
    assert outcomes(source) == [0, 1, 2, 3, 4, 5]
    pickled = pickle.dumps(source)
    monkeypatch.chdir("/")
    copy = pickle.loads(pickled)
    assert len(pickled) < 1500
    assert [outcomes(copy, rows) for rows in ([4, 5], [0, 3], [1])] == [[4, 5], [0, 3], [1]]
    assert [path.is_relative_to(tmp_path) for path in copy.paths()] == [True]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fingerprint_follows_containers_but_not_places_or_repairs(tmp_path, kind):
    path = write_kind(tmp_path / "a", kind, [0, 1])
    before = open_source(path).fingerprint()
    shutil.copytree(tmp_path / "a", tmp_path / "moved", copy_function=shutil.copy)
    assert open_source(tmp_path / "moved" / path.name).fingerprint() == before
    assert open_source(write_kind(tmp_path / "b", kind, range(4))).fingerprint() != before
    changed = open_source(write_kind(tmp_path / "c", kind, [0, 2])).fingerprint()
    assert (changed == before) == (kind in ("folder", "txt"))


def test_a_fingerprint_follows_labels_and_what_is_held_in_memory(tmp_path):
    write_files(tmp_path, {"a.png": png(0), "1.csv": b"a.png,1", "2.csv": b"a.png,2"})
    inputs = [tmp_path / "1.csv", tmp_path / "2.csv"]
    for image in map(picture, (0, 1)):
        inputs += [image[None], [image, png(0)], [Image.fromarray(image)], [{"data": image}] * 3]
    prints = [open_source(each).fingerprint() for each in inputs]
    assert len(set(prints)) == len(inputs)
    assert prints == [open_source(each).fingerprint() for each in inputs]


@pytest.mark.parametrize("kind", TREES)
def test_a_tree_gives_its_images_and_classes_despite_clutter(tmp_path, caplog, kind):
    contents = CLUTTER | IMAGES | {"notes.txt": b"BMW and P1 parts"}
    source = open_source(TREES[kind](tmp_path / "tree", contents))
    assert (list(source.ids), outcomes(source)) == (list(IMAGES), [0, 1, 2, 3])
    assert (source.labels.tolist(), source.classes) == ([0, 0, 1, -1], ["cat", "dog"])
    assert caplog.messages == [
        f"Skipped a file that is not an image in {tmp_path}/tree: 'notes.txt'."
    ]


def test_a_folder_is_sorted_by_path_and_survives_odd_names_and_links(tmp_path):
    names = ["a-b/1.png", "a.png", "a/1.png", "a/\n.png", "a/\udcff.png"]
    write_files(tmp_path, {name: png(seed) for seed, name in enumerate(names)})
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to("a-b")
    (tmp_path / "c.png").symlink_to("nowhere")
    source = open_source(tmp_path)
    assert source.ids[2:] == ["a/\n.png", "a/1.png", "a/\\xff.png", "b/1.png", "c.png"]
    assert outcomes(source) == [0, 1, 3, 2, 4, 0, Reason.MISSING]


def test_the_folder_that_wraps_an_archive_is_no_class(tmp_path):
    contents = {f"./photos/{name}": data for name, data in IMAGES.items()}
    source = open_source(write_tar(tmp_path / "a.tar", contents))
    assert (source.ids[0], source.classes) == ("photos/cat/a.png", ["cat", "dog"])


def test_links_in_a_tar_lead_to_their_images(tmp_path):
    folder = write_files(tmp_path / "in", {"b/real.png": png(4)})
    (folder / "a.png").symlink_to("b/real.png")
    (folder / "c.png").hardlink_to(folder / "b/real.png")
    (folder / "d.png").symlink_to("/elsewhere.png")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(folder, ".")
    assert outcomes(open_source(tmp_path / "a.tar")) == [4, 4, 4, Reason.MISSING]


def test_zip_names_from_other_systems_are_repaired(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"cat\\XX.png": png(0)})
    path.write_bytes(path.read_bytes().replace(b"XX.png", "é.png".encode()))
    assert list(open_source(path).ids) == ["cat/é.png"]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip64_with_a_comment_and_a_preamble_is_read(tmp_path, monkeypatch, method):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    path = write_zip(tmp_path / "a.zip", {"cat/": b""} | IMAGES, method)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"holiday"
    assert b"PK\6\6" in path.read_bytes()
    path.write_bytes(bytes(99) + path.read_bytes())
    source = open_source(path)
    assert (list(source.ids), outcomes(source)) == (list(IMAGES), [0, 1, 2, 3])


def test_a_zip_with_a_password_is_refused(tmp_path):
    data = bytearray(write_zip(tmp_path / "a.zip", IMAGES).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(InputError, match="protected by a password"):
        open_source(tmp_path / "a.zip")


def test_a_damaged_zip_member_fails_alone(tmp_path):
    path = write_zip(tmp_path / "a.zip", IMAGES, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(png(1), png(7)))
    assert outcomes(open_source(path))[1] is Reason.CORRUPT
    assert outcomes(open_source(path), [0, 2]) == [0, 2]


@pytest.mark.parametrize("kind", [*list(TREES)[1:], *ARRAY_FILES, "bin"])
def test_a_cut_container_is_refused_with_its_name(tmp_path, kind):
    path = write_kind(tmp_path, kind, range(6))
    data = path.read_bytes()
    for length in (9, 1536, 1600, 2500):  # the second is where a tar's member ends
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=rf"{path.name} is (cut off|damaged)"):
            open_source(path)


def test_a_glob_takes_the_images_that_it_matches(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, IMAGES | CLUTTER | {"cat/notes.txt": b"text"}))
    assert list(open_source("**/*").ids) == list(IMAGES)
    assert list(open_source("c?t/*.png").ids) == ["cat/a.png"]
    write_files(tmp_path, {"[1].png": png(5), "1.png": png(6)})
    assert outcomes(open_source("[1].png")) == [5]


def test_inputs_of_several_kinds_are_joined_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"f/dog/a.png": png(0), "one.png": png(1)}))
    write_zip(Path("b.zip"), {"cat/a.png": png(2), "dog/a.png": png(3)})
    inputs = ["f", "one.png", Path("gone.png"), "b.zip", png(4)]
    source = open_source(inputs)
    ids = ["f/dog/a.png", "one.png", "gone.png", "b.zip/cat/a.png", "b.zip/dog/a.png", "5"]
    assert (list(source.ids), outcomes(source)) == (ids, [0, 1, Reason.MISSING, 2, 3, 4])
    assert (source.labels.tolist(), source.classes) == ([1, -1, -1, 0, 1, -1], ["cat", "dog"])
    assert outcomes(source, [1, 4]) == [1, 3]
    assert [(item.position, item.id) for item in open_inputs(iter(inputs))] == list(enumerate(ids))


def test_shards_are_joined_with_their_labels_padded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rec(Path("a.rec"), {0: record(7, 0, png(0))}, index=False)
    write_rec(Path("b.rec"), {0: record([1, 2], 0, png(1))}, index=False)
    source = open_source("*.rec")
    assert list(source.ids) == ["a.rec/0", "b.rec/0"]
    np.testing.assert_equal(source.labels, [[7, np.nan], [1, 2]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("gone.png", "no file or folder gone.png"),
        ("", "no file or folder"),
        (["a.png", "gone.rec"], "no file or folder gone.rec"),
        ("*.gif", r"Nothing matches \*.gif"),
        ("empty", "no images in empty"),
        ("weights.params", "not an image or another known kind"),
        ("book.xlsx", "Save it as CSV"),
        ([], "no inputs"),
        ([None], "Cannot use this NoneType"),
    ],
)
def test_unusable_inputs_name_the_cause(tmp_path, monkeypatch, inputs, message):
    files = {"a.png": png(0), "empty/.keep": b"", "weights.params": bytes(9), "book.xlsx": b"PK"}
    monkeypatch.chdir(write_files(tmp_path, files))
    with pytest.raises(InputError, match=message):
        open_source(inputs)


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_named_arrays_give_inputs_and_labels_or_one_is_picked(tmp_path, suffix):
    path, write = tmp_path / f"a.{suffix}", np.savez if suffix == "npz" else write_hdf5
    tokens, lengths = np.arange(6000).reshape(3000, 2), np.arange(3000.0)
    write(path, tokens=tokens, lengths=lengths, labels=lengths % 2)
    source = open_source(path)
    rows = [0, 1, 1500, 2999]
    assert [(s["tokens"][0], s["lengths"]) for s in source.samples(rows)] == [
        (2 * r, r) for r in rows
    ]
    assert source.labels[:3].tolist() == [0, 1, 0]

    write(path, train=tokens, test=tokens[5:9])
    with pytest.raises(InputError, match=r"one row per input.*Pick one"):
        open_source(path)
    assert next(open_source(f"{path}:test").samples([1])).tolist() == [12, 13]
    with pytest.raises(InputError, match="Did you mean test"):
        open_source(f"{path}:tset")


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="never unpickles"):
        open_source(tmp_path / "a.npy")


def test_a_stream_takes_only_what_is_asked_for():
    endless = (form for s in itertools.count() for form in (png(s), Image.fromarray(picture(s))))
    items = list(itertools.islice(open_inputs(endless), 3))
    assert [(item.id, outcome(item.sample)) for item in items] == [("0", 0), ("1", 0), ("2", 1)]


@pytest.mark.parametrize("image", [picture(3), png(3), Image.fromarray(picture(3))])
def test_one_image_is_one_input(image):
    assert outcomes(open_source(image)) == [3]


def test_every_form_of_the_same_images_embeds_alike(demo, tmp_path):
    paths = sorted(SAMPLES.glob("3/*.png"))
    images = np.stack([Image.open(io.BytesIO(path.read_bytes())) for path in paths])
    np.savez(tmp_path / "a.npz", x=images, y=np.arange(len(images)))
    np.save(tmp_path / "floats.npy", images[:, None].astype(np.float64))
    forms = [
        *(paths, map(str, paths), map(Path.read_bytes, paths), map(Image.fromarray, images)),
        *(images, images[:, None], {"data": images}, images[:, None].astype(float).tolist()),
        *(tmp_path / "a.npz", tmp_path / "floats.npy"),
    ]
    with mxinspect.Extractor(demo, "fc7") as extractor:
        expected = extractor.forward({"data": images[:, None]})["fc7_output"]
        for form in forms:
            assert_close(extractor.embed(form)["fc7_output"], expected)


def count_inputs(path):
    return len(open_source(path))


@pytest.mark.parametrize(("kind", "most"), [("csv", 150), ("rec", 150), ("zip", 750)])
def test_opening_a_source_takes_little_memory_an_input(tmp_path, kind, most):
    rows, path = range(10_000), write_files(tmp_path, {"a.png": b""}) / f"a.{kind}"
    if kind == "csv":
        lines = (f"train/n{row % 99:08}/{row:09}.JPEG,{row % 99}\n" for row in rows)
        path.write_text("a.png,0\n" + "".join(lines))
    elif kind == "zip":
        write_zip(path, {f"train/n{r % 99:08}/{r:09}.JPEG": b"" for r in rows}, zipfile.ZIP_STORED)
    else:
        frames = [framed(record(0, row, b"\xff\xd8\xff")) for row in rows]
        path.write_bytes(b"".join(frames))
        path.with_suffix(".idx").write_text("".join(f"{r}\t{r * len(frames[0])}\n" for r in rows))
    peak, count = peak_memory(count_inputs, path)
    assert count >= len(rows)
    assert peak < most * len(rows)


def test_a_source_counts_the_files_that_it_skipped(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name in ("a.png", "notes.txt", "more.txt", ".hidden"):
        (folder / name).touch()
    archive = shutil.make_archive(tmp_path / "archives/one", "zip", folder)
    shutil.make_archive(tmp_path / "archives/two", "tar", folder)
    singles = [folder, archive, f"{folder}/*", tmp_path / "archives", f"{tmp_path}/archives/*"]
    assert [open_source(inputs).skipped for inputs in singles] == [2, 2, 2, 4, 4]
    assert open_source([*singles, folder / "a.png"]).skipped == 14
