"""The operator and corpus tests compare its numbers with MXNet's."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import Net, seeded_weights
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines import openvino_engine
from mxinspect.errors import DeviceError
from mxinspect.graph.graph import Graph
from tests.networks import apply, variable
from tests.support import assert_close, need_module

IMAGES = np.random.default_rng(0).integers(0, 256, (21, 32, 32, 3), np.uint8)


@pytest.fixture(autouse=True)
def _installed():
    need_module("openvino")


def mobile(groups=16, last="relu"):
    net = Net()
    x = net.add("LeakyReLU", net.conv_norm(variable("data"), 16, 3), act_type="prelu")
    graph = Graph((apply(last, "out", net.conv_norm(x, 16, 3, 2, groups)),))
    return mxinspect.Model(Checkpoint(graph, seeded_weights(graph, (1, 3, 32, 32))))


def embedded(model, caplog, **options):
    """The rows, and the engine that was announced."""
    caplog.set_level("DEBUG", "mxinspect")
    with mxinspect.Extractor(model, "out", shape=(1, 3, 32, 32), **options) as extractor:
        rows = extractor.embed(IMAGES)["out"]
    return rows, caplog.text.rpartition("out_output with ")[2].split()[0]


def test_full_and_partial_batches_equal_the_plain_engines(caplog):
    rows, engine = embedded(mobile(), caplog, batch_size=4, engine="openvino")
    assert engine == "openvino"
    assert_close(rows, embedded(mobile(), caplog, engine="onnxruntime")[0], 1e-5)


def test_bf16_is_close_to_fp32_and_really_narrower(caplog):
    try:
        rows, _ = embedded(mobile(), caplog, engine="openvino", precision="bf16")
    except DeviceError as error:
        if "processor has no bf16" not in str(error):
            raise
        pytest.skip(str(error))
    exact, _ = embedded(mobile(), caplog, engine="openvino")
    assert rows.dtype == np.float32
    assert 1e-4 < np.abs(rows - exact).max() / np.abs(exact).max() < 3e-2


def test_it_is_the_default_only_where_it_wins_and_can(caplog, monkeypatch):
    monkeypatch.setattr(openvino_engine, "_suits_processor", lambda: True)
    assert embedded(mobile(), caplog)[1] == "openvino"
    assert embedded(mobile(groups=1), caplog)[1] == "onnxruntime"
    assert embedded(mobile(last="erf"), caplog)[1] == "onnxruntime"
    with pytest.raises(mxinspect.MxinspectError, match="does not support Erf"):
        embedded(mobile(last="erf"), caplog, engine="openvino")


@pytest.mark.parametrize(
    ("vendor", "flags", "suits"),
    [
        ("AuthenticAMD", "avx2", True),
        ("GenuineIntel", "avx512f", True),
        ("AuthenticAMD", "avx512f", False),
    ],
)
def test_it_is_not_the_default_on_amd_with_avx512(tmp_path, monkeypatch, vendor, flags, suits):
    (path := tmp_path / "cpuinfo").write_text(f"vendor_id\t: {vendor}\nflags\t: sse {flags}\n\n")
    monkeypatch.setattr(openvino_engine, "_CPU_INFO", path)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    assert openvino_engine._suits_processor.__wrapped__() == suits


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_without_it():
    context = multiprocessing.get_context("fork")
    with mxinspect.Extractor(mobile(), "out", shape=(1, 3, 32, 32)) as extractor:
        expected, results = extractor.embed(IMAGES)["out"], context.Queue()
        child = context.Process(
            target=lambda: results.put(extractor.embed(IMAGES)["out"]), daemon=True
        )
        child.start()
        assert_close(results.get(timeout=60), expected, 1e-5)
        child.join()


def test_its_telemetry_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('imported')")
    script = "from mxinspect.engines.openvino_engine import _start_openvino; _start_openvino()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
