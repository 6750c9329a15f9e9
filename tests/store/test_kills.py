"""A run of format 2 that is killed at random moments ends as an unbroken one does."""

import random
import subprocess
import sys
import time

import numpy as np
import pytest

from mxinspect.store.formats import open_output
from tests.faces import toys
from tests.media.videos import write_lossless
from tests.support import EXHAUSTIVE, ROOT, assert_close, assert_same_output

KILLS = 50 if EXHAUSTIVE else 2

# Slowed, also around each rename, so that kills land within every step. It says when it starts.
SLOWED = """
import pathlib, time
from mxinspect.cli.main import main
from mxinspect.store.format2 import Format2Writer
import mxinspect.running.to_file as run
write, replace, exclusive = Format2Writer.write, pathlib.Path.replace, run.lock_output
Format2Writer.write = lambda *given: time.sleep(0.02) or write(*given)
pathlib.Path.replace = lambda *given: (time.sleep(0.08), replace(*given), time.sleep(0.08))[1]
run.lock_output = lambda path: print(flush=True) or exclusive(path)
main()
"""


def films(folder):
    folder.mkdir()
    for name in ("a.mp4", "b.ts", "c.mkv"):
        shots = ([(toys.face(n + k), 32 * k, 0) for k in range(n % 3)] for n in range(100))
        write_lossless(folder / name, (toys.photo(*faces) for faces in shots))
    torn = folder / "c.mkv"
    torn.write_bytes(torn.read_bytes()[: torn.stat().st_size // 2])
    return folder, "--every", 0.16


def photos(folder):
    return (toys.album(folder, 60),)


def rows_so_far(path):
    if not path.exists():
        return {}
    with open_output(path) as file:
        rows = file.open_layer(file.find_layer(None))[:]
        return dict(zip(file.read_ids(np.arange(len(rows))), rows, strict=True))


@pytest.mark.parametrize("inputs", [photos, films])
def test_no_row_is_lost_or_doubled(cli, tmp_path, inputs):
    model = toys.saved(toys.embedder(), tmp_path / "model")
    detector = toys.saved(toys.detector(), tmp_path / "detector")
    given = "extract", model, *inputs(tmp_path / "in"), "-l", "pre_fc1", "--faces", detector
    assert cli(*given, "-o", tmp_path / "whole.h5").status == 0
    expected = rows_so_far(tmp_path / "whole.h5")
    output, moments, kills = tmp_path / "out/f.h5", random.Random(0), 0

    def check_and_clear():
        assert list(output.parent.iterdir()) == [output]
        assert_same_output(output, tmp_path / "whole.h5")
        output.unlink()

    while kills < KILLS:
        command = [
            sys.executable,
            "-c",
            SLOWED,
            *map(str, given),
            "--batch-size",
            "2",
            "-o",
            output,
        ]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            time.sleep(moments.uniform(0, 0.7))
            process.kill()
        if process.returncode:
            kills += 1
            for name, row in rows_so_far(output).items():
                assert_close(row, expected[name], 1e-5)
        if not process.returncode or kills % 5 == 0 or kills == KILLS:
            assert cli(*given, "-o", output).status == 0
            check_and_clear()
