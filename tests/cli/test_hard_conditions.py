"""Signals, limits and odd file systems end in a plain message, or in no trouble at all."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.errors import UsageError
from mxinspect.store import record
from tests.networks import apply, model_of, noise, variable
from tests.support import ROOT, SAMPLES, need


def command(*arguments, first="", **options):
    """The real entry point in a process of its own, after the statements `first`."""
    script = (
        "import os, signal, sys, time\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"{first}\nfrom mxinspect.cli.main import main\nmain()"
    )
    line = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(line, cwd=ROOT, text=True, stderr=subprocess.PIPE, **options)


# As a compiled extension does, it turns an interrupt into an error of its own.
SIGNAL_IN_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                os.kill(os.getpid(), {number})
                time.sleep(0.01)
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize(("module", "number"), [("typer", signal.SIGINT), ("h5py", signal.SIGTERM)])
def test_signal_during_an_import(module, number, tmp_path):
    first = SIGNAL_IN_IMPORT.format(module=module, number=int(number))
    done = command("extract", "model-0000", SAMPLES, "-o", tmp_path / "f.h5", first=first)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)


def test_a_signal_waits_for_an_import_to_end(tmp_path):
    (tmp_path / "fragile.py").write_text(
        "import os, signal, sys, time\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(0.2)\n"
        "print('imported', file=sys.stderr)"
    )
    first = f"""
import mxinspect
sys.path.append({str(tmp_path)!r})
def load(*_, **__):
    import fragile
    time.sleep(30)
    print("not interrupted", file=sys.stderr)
mxinspect.load = load
"""
    done = command("layers", "model-0000", first=first)
    assert (done.returncode, done.stderr) == (130, "imported\n")


def test_a_signal_during_a_finaliser_is_not_lost():
    first = """
import mxinspect
class Garbage:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
def load(*_, **__):
    Garbage()
    time.sleep(30)
    print("not interrupted", file=sys.stderr)
mxinspect.load = load
"""
    done = command("layers", "model-0000", first=first)
    assert (done.returncode, done.stderr) == (130, "")


def test_second_interrupt_lets_the_first_tidy_up():
    first = """
import atexit, mxinspect
def load(*_, **__):
    try:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(5)
    finally:
        os.kill(os.getpid(), signal.SIGINT)
        print("tidied", file=sys.stderr)
mxinspect.load = load
atexit.register(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(5)))
"""
    done = command("layers", "model-0000", first=first)
    assert (done.returncode, done.stderr) == (130, "tidied\n")


def test_full_standard_output():
    need(Path("/dev/full").exists(), "/dev/full")
    with Path("/dev/full").open("w") as full:
        done = command("arguments", "model-0000", stdout=full)
    assert done.returncode == 1
    assert done.stderr == "Error: Cannot write the output: No space left on device.\n"


def test_limit_on_the_size_of_files(tmp_path):
    first = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_480, 20_480))"
    done = command("extract", "model-0000", SAMPLES, "-o", tmp_path / "f.h5", first=first)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert done.stderr.endswith("f.h5: File too large.\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("rows", "layers"), [(1, 1), (3000, 1), (2, 40)])
def test_room_that_is_proved_is_enough_and_is_not_kept(rows, layers, tmp_path, monkeypatch):
    proved, prove = [], record.reserve_disk_space
    monkeypatch.setattr(record, "reserve_disk_space", lambda p, n: proved.append(n) or prove(p, n))
    data = variable("data")
    model = model_of(*(apply("relu", f"a{i}/b/c", data) for i in range(layers)))
    mxinspect.extract(model, noise(rows, 2), model.list_outputs(), tmp_path / "f.h5")
    assert (tmp_path / "f.h5").stat().st_size < proved[0]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_mount_without_locks(code, demo, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    opened = h5py.File.__init__

    def open_unless_locking(self, name, *mode, locking=True, **options):
        if locking and isinstance(name, Path):
            refuse()
        opened(self, name, *mode, **options)

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(h5py.File, "__init__", open_unless_locking)
    images, output = np.zeros((2, 28, 28), np.uint8), tmp_path / "f.h5"
    assert [mxinspect.extract(demo, images, "fc7", output).computed for _ in "12"] == [2, 0]
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("names", [("a", "a_output/b"), ("/a/b", "a//b")])
def test_layers_whose_names_clash_as_paths(names, tmp_path):
    data = variable("data")
    model = model_of(*(apply("relu", name, data) for name in names))
    with pytest.raises(UsageError, match="separate files"):
        mxinspect.extract(model, noise(2, 2), names, tmp_path / "f.h5")


@pytest.mark.parametrize(
    "line", ["evaluate model-0000 pairs.bin", "activations model-0000 a.png", "plot f.h5"]
)
def test_second_layer_is_refused_where_one_is_taken(cli, line):
    outcome = cli(*line.split(), "-lfc7", "--layer=pool1")
    assert (outcome.status, "takes one --layer" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        ("--mean 1 --mean=2", "--mean"),
        ("--bgr --rgb", "--bgr/--rgb"),
        ("--std 2 --std=2", None),
        ("--rgb --preset --bgr", None),
        ("--rgb -- --bgr", None),
    ],
)
def test_any_other_repeated_flag_is_reported(cli, flags, notice):
    said = cli("verify", "absent", "-l", "a", "-l", "b", *flags.split()).err
    warned = [line.split()[0] for line in said.splitlines() if "only the last counts" in line]
    assert warned == ([notice] if notice else [])
