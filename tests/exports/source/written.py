"""Loading and linting generated source."""

import runpy
import subprocess
import sys

import mxinspect
from benchmarks.networks import seeded_weights
from mxinspect.graph.graph import Graph
from tests.networks import forward, model_of, noise
from tests.support import ROOT, assert_close, need_module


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


def seeded(head, shape):
    return model_of(head, **seeded_weights(Graph((head,)), shape))


def assert_equals_engine(net, model, *shapes):
    for shape in shapes:
        data = noise(*shape)
        for ours, theirs in zip(results_of(net, data), forward(model, {"data": data}), strict=True):
            assert_close(ours, theirs)


def assert_passes_ruff(*paths):
    """With ruff's own rules, and with this project's."""
    need_module("ruff")
    for rules in (["--isolated"], ["--config", ROOT / "pyproject.toml"]):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", *rules, *paths]
        outcome = subprocess.run(command, capture_output=True, text=True)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
