"""Whatever happens to the files of an interrupted run, no stale row is read as a current one."""

import csv
import random
import shutil
from contextlib import suppress
from importlib import import_module

import cv2
import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.planning.plan import Plan
from tests.faces import toys
from tests.store.snapshots import snapshots_of
from tests.support import EXHAUSTIVE, need_module

LAYER = "pre_fc1_output"
PICTURES = [toys.face(seed) for seed in range(16)]


@pytest.fixture(scope="module")
def rows():
    return toys.rows_for(PICTURES)


class Library:
    """A folder of photos, which knows the row that each of them should have today."""

    def __init__(self, folder, rows, chance):
        self.folder, self.truth, self._chance = folder, {}, chance
        self._unused = iter(zip(PICTURES, rows, strict=True))
        folder.mkdir()
        for number in range(6):
            self.put(f"{number}.bmp")

    def put(self, name):
        pixels, self.truth[name] = next(self._unused)
        cv2.imwrite(str(self.folder / name), pixels[..., ::-1])

    def change(self, with_other_names):
        edited, removed = self._chance.sample(sorted(self.truth), 2)
        self.put(edited)
        if with_other_names:
            (self.folder / removed).unlink()
            del self.truth[removed]
            self.put(f"{self._chance.randrange(6)}-new.bmp")

    def list_stale(self, found):
        names = [(name.partition("#")[0], row) for name, row in found]
        return [x for x, row in names if not np.allclose(row, self.truth.get(x, np.nan), atol=1e-2)]


def read_with_mxinspect(path):
    with mxinspect.open_features(path) as file:
        return [x[:2] for x in zip(file.ids, file[LAYER], file.done, strict=True) if x[2]]


def read_without_mxinspect(path):
    """The ids and rows that a file presents as computed, to a program that follows the docs."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            if "features" not in file:
                return []
            ids, values = file["ids"].asstr()[:], file["features"][LAYER][:]
    elif path.suffix == ".npy":
        ids, values = path.with_suffix(".ids.txt").read_text().split(), np.load(path)
    elif path.suffix == ".csv":
        _, *lines = csv.reader(path.read_text().splitlines())
        ids, values = [line[0] for line in lines], np.float32([line[-4:] for line in lines])
    else:
        table = import_module("pyarrow.parquet").read_table(path).to_pydict()
        ids, values = table["id"], table[LAYER]
    return [(name, row) for name, row in zip(ids, values, strict=True) if np.isfinite(row).all()]


def run_with_snapshots(extract, folder, monkeypatch, keep):
    """Run, and return what a kill could leave: at any step, and once a row has been computed."""
    compute, early = Plan.compute_rows, []
    with snapshots_of(folder, range(1000)) as taken, monkeypatch.context() as patch:
        patch.setattr(Plan, "compute_rows", lambda *x: early.append(len(taken)) or compute(*x))
        extract(folder)
    keep.mkdir()
    moments = [each.rename(keep / each.name) for each in taken]
    moments.append(shutil.copytree(folder, keep / "finished"))
    return moments, moments[early[0] :]


def mix_files(base, others, record, folder, chance):
    """Copy a snapshot, delete some companions, and take some from other moments."""
    shutil.rmtree(folder)
    shutil.copytree(base, folder)
    for name in sorted({path.name for each in others for path in each.iterdir()} - {record}):
        fate = chance.choice(["keep", "delete", "copy"])
        if fate != "keep" and (path := folder / name).exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        copies = [each / name for each in others if (each / name).is_file()]
        if fate == "copy" and copies:
            shutil.copy(chance.choice(copies), folder)


@pytest.mark.parametrize("seed", range(20 if EXHAUSTIVE else 1))
@pytest.mark.parametrize("options", [{}, {"every": 1}], ids=["format 1", "format 2"])
@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.csv", "f.parquet"])
def test_no_stale_row_passes_for_current(rows, tmp_path, monkeypatch, caplog, name, options, seed):
    need_module("pyarrow" if "parquet" in name else "h5py")
    chance, model, out = random.Random(f"{name}{options}{seed}"), toys.embedder(), tmp_path / "out"
    library, output = Library(tmp_path / "photos", rows, chance), out / name
    record = {"f.h5": name, "f.npy": "f.run.h5"}.get(name, f"{name}.run.h5")

    def extract(folder):
        given = model, library.folder, LAYER, folder / name
        mxinspect.extract(*given, update=True, batch_size=2, **options)

    def assert_complete():
        for found in (read_with_mxinspect(output), read_without_mxinspect(output)):
            assert (len(found), library.list_stale(found)) == (len(library.truth), [])

    out.mkdir()
    history, _ = run_with_snapshots(extract, out, monkeypatch, tmp_path / "first")
    for number, with_other_names in enumerate([False, True]):
        library.change(with_other_names)
        moments, late = run_with_snapshots(extract, out, monkeypatch, tmp_path / str(number))
        assert_complete()
        history += moments

        # Each file by itself.
        for path in (path for each in late for path in each.glob("f.*")):
            if path.suffix in (".h5", output.suffix):
                with suppress(FileNotFoundError):  # an array may lack its ids
                    assert not library.list_stale(read_without_mxinspect(path)), path

        # The record, with companions from any moment. Only a Parquet file needs no record.
        read = 0
        for _ in range(40):
            mix_files(chance.choice(late), history, record, out, chance)
            caplog.clear()
            with suppress(mxinspect.MxinspectError):
                stale = library.list_stale(read_with_mxinspect(output))
                assert not stale or ("parquet" in name and "another run" in caplog.text)
                read += 1
        assert read > 5

        # A run on any such mixture either makes it right, or says what to do.
        for moment in chance.sample(history, 2) + chance.sample(late, 2):
            mix_files(moment, history, record, out, chance)
            try:
                extract(out)
            except mxinspect.MxinspectError as error:
                advice = str(error)
            else:
                assert_complete()
                continue
            assert name != "f.h5"
            assert "Move it away" in advice or "overwrite=True" in advice

        shutil.rmtree(out)
        shutil.copytree(chance.choice(late), out)  # the next round begins with an interrupted run
