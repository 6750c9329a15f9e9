"""Loading and linting generated source."""

import runpy
import subprocess
import sys

import mxinspect
from tests.support import ROOT, need_module


def exported(model, folder, layers=None, **options):
    """The names that the generated file defines, with its text under "text"."""
    need_module("safetensors")
    path, _ = mxinspect.export(model, folder / "net.py", layers, overwrite=True, **options)
    return runpy.run_path(str(path)) | {"text": path.read_text()}


def results_of(module, *arrays):
    import torch

    with torch.no_grad():
        results = module(*map(torch.tensor, arrays))
    return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


def assert_passes_ruff(*paths):
    """With ruff's own rules, and with this project's."""
    need_module("ruff")
    for rules in (["--isolated"], ["--config", ROOT / "pyproject.toml"]):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", *rules, *paths]
        outcome = subprocess.run(command, capture_output=True, text=True)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
