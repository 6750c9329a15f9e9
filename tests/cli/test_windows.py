"""What Windows does differently, as far as another system can stand in for it."""

import errno
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import h5py
import pytest
import typer.core

from mxinspect import files
from mxinspect.cli import interrupts
from mxinspect.cli.app import run_command
from mxinspect.errors import OutputError
from mxinspect.inputs import hdf5_access
from tests.checkpoint.making import save, symbol
from tests.support import ROOT

WINDOWS = SimpleNamespace(platform="win32")


def test_a_layer_pattern_is_not_taken_for_files(tmp_path, monkeypatch, capsys):
    (tmp_path / "fc.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    line = ["mxinspect", "layers", str(ROOT / "models/model-0000"), "--match", "fc*"]
    monkeypatch.setattr(sys, "argv", line)
    with pytest.raises(SystemExit, match="0"):
        run_command(None)
    assert "fc7_output" in capsys.readouterr().out


def test_a_name_beyond_the_code_page_of_a_pipe_is_escaped(tmp_path):
    model = save(tmp_path, symbol(("层", "relu", "data", {})))
    line = [sys.executable, "-m", "mxinspect", "outputs", model]
    printed = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printed.split() == [rb"\u5c42_output"]


def test_a_reader_takes_no_lock(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(hdf5_access, "sys", WINDOWS)
    path = tmp_path / "f.h5"
    h5py.File(path, "w").close()
    with hdf5_access.open_hdf5(path), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the reader holds one


def test_a_refusal_to_write_points_to_other_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "sys", WINDOWS)
    with pytest.raises(OutputError, match="program has the file open"), files.writing(tmp_path):
        raise PermissionError(errno.EACCES, "in use")


def test_a_postponed_interrupt_does_not_kill_the_process(monkeypatch):
    monkeypatch.setattr(interrupts, "sys", WINDOWS)
    monkeypatch.setattr(interrupts, "os", None)
    received = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        interrupts._Handler()._resend_signal()
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert received == [signal.SIGTERM]
