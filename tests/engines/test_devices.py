"""Discovery and placement, on a pretended machine."""

import json

import pynvml
import pytest

import mxinspect
from mxinspect.engines import devices, placement
from mxinspect.engines.base import make_cpu_memory_error, make_runtime_error
from mxinspect.engines.openvino_engine import OpenvinoEngine
from mxinspect.engines.placement import build_resources
from mxinspect.engines.resources import Resources
from mxinspect.errors import DeviceError, UsageError
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.spelling import running_command
from tests.networks import apply, model_of, variable

BOTH = ["cuda:0", "cuda:1"]


def choose_devices(gpus, names, soft):
    return list(build_resources(gpus, names, soft).devices)


def choose_engine(engine, network, names, precision):
    resources = Resources(engine=engine, devices=tuple(names))
    return placement.choose_engine(network, precision, resources).name


@pytest.fixture(scope="module")
def network(demo):
    return Cut(view_of(demo), ["fc7"]).bind()


def test_devices_lists_gpus_in_cuda_order_then_hidden_ones(machine, cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    lines = [" ".join(line.split()) for line in cli("devices").out.splitlines()]
    effect = "which hides 1 of 3 GPUs; the rest are numbered from 0"
    assert f"CUDA_VISIBLE_DEVICES: '2,0', {effect}" in lines
    table = lines.index("--gpus Name Free Total")
    assert lines[table + 1 : table + 4] == [
        "0 Large 1.5 GiB 3.0 GiB",
        "1 Small 0.5 GiB 1.0 GiB",
        "hidden Medium 1.0 GiB 2.0 GiB",
    ]
    assert "torch cpu it is built without CUDA" in lines


def test_a_long_limit_leaves_each_engine_on_one_line(machine, offer, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    offer("torch", limit="x" * 80)
    assert ["torch", "none", "x" * 80] in map(str.split, cli("devices").out.splitlines())


def test_devices_reports_a_failing_driver(machine, cli):
    machine.status = 803
    report = json.loads(cli("devices", "--json").out)
    assert report["driver_problem"] == "the NVIDIA driver fails with CUDA error 803"
    assert [gpu["index"] for gpu in report["gpus"]] == [None] * 3


def test_a_card_that_refuses_a_query_does_not_hide_the_others(machine):
    machine.visible = []
    machine.nvml_errors = {
        ("handle", 0): pynvml.NVML_ERROR_NO_PERMISSION,
        ("memory", 1): pynvml.NVML_ERROR_NOT_SUPPORTED,
    }
    found = [(gpu.name, gpu.total_bytes, gpu.free_bytes) for gpu in mxinspect.devices().gpus]
    assert found == [("Medium", None, None), ("Large", 3 << 30, 3 << 29)]


def test_devices_works_without_a_driver(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_DRIVER", str(tmp_path / "absent.so"))
    monkeypatch.setattr(placement.ENGINES["torch"], "is_installed", lambda: False)
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", lambda _: devices.ctypes.CDLL(devices._DRIVER))
    report = json.loads(cli("devices", "--json").out)
    assert (report["gpus"], report["driver_problem"]) == ([], "no NVIDIA driver is installed")
    assert report["engines"]["onnxruntime"]["devices"] == ["cpu"]
    assert "'torch' extra" in report["engines"]["torch"]["limit"]


@pytest.mark.parametrize(
    ("gpus", "names", "expected"),
    [
        (None, None, ["cpu"]),
        ("all", None, BOTH),
        ([1, 0], None, ["cuda:1", "cuda:0"]),
        (None, ["cuda", "GPU:0", "cpu"], ["cuda:0", "cuda:0", "cpu"]),
    ],
)
def test_each_requested_device_gets_a_worker(machine, gpus, names, expected):
    assert choose_devices(gpus, names, soft=False) == expected


@pytest.mark.parametrize(
    ("gpus", "names", "message"),
    [
        ([0], ["cpu"], "not both"),
        ([-1], None, "list of indices"),
        ("0,1", None, "list of indices"),
        (0, None, "list of indices"),
        (None, ["tpu"], "'tpu' is not a device"),
    ],
)
def test_a_malformed_request_is_refused(gpus, names, message):
    with pytest.raises(UsageError, match=message):
        choose_devices(gpus, names, soft=True)


def test_a_missing_gpu_is_an_error_that_lists_the_others(machine, demo):
    with pytest.raises(DeviceError, match=r"find cuda:2\..*cuda:0 \(Large\), cuda:1 \(Small\)"):
        mxinspect.Extractor(demo, "fc7", gpus=[0, 2])


def test_all_of_no_gpus_is_an_error_that_names_the_mask(machine, monkeypatch):
    machine.visible = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceError, match=r"no GPU here\. CUDA_VISIBLE_DEVICES is ''"):
        choose_devices("all", None, soft=False)


@pytest.mark.parametrize(
    ("names", "left"), [(["cuda:1", "cuda:5"], "cuda:1"), (["cuda:5", "mps"], "cpu")]
)
def test_soft_placement_goes_on_with_a_warning(machine, offer, caplog, names, left):
    offer("torch", "cpu", *BOTH)
    assert choose_devices(None, names, soft=True) == [left]
    assert f"Continuing with {left}." in caplog.text


def test_auto_prefers_torch_then_a_cuda_mxnet(machine, offer, network, torch):
    offer("mxnet", "cpu", *BOTH)
    assert choose_engine("auto", network, BOTH, "fp32") == "mxnet"
    offer("torch", "cpu", *BOTH)
    assert choose_engine("auto", network, BOTH, "fp32") == "torch"


def test_gpus_that_no_engine_can_use_are_an_error(machine, network):
    with pytest.raises(DeviceError, match=r"torch .* without CUDA\.\n.*mxnet .* not installed"):
        choose_engine("auto", network, BOTH, "fp32")
    with pytest.raises(DeviceError, match="onnxruntime engine cannot use cuda:0, cuda:1"):
        choose_engine("onnxruntime", network, BOTH, "fp32")


def test_an_unlowered_operator_does_not_move_a_gpu_run_to_the_cpu(machine, offer, monkeypatch):
    monkeypatch.setattr("mxinspect.engines.base.find_spec", lambda name: True)
    offer("torch", "cpu", *BOTH)
    offer("mxnet", "cpu", limit="it is built without CUDA")
    model = model_of(apply("Mystery", "odd", variable("data")))
    with pytest.raises(DeviceError, match=r"odd \(Mystery\).*mxnet engine cannot use cuda:0"):
        choose_engine("auto", Cut(view_of(model), None, (1, 3)).bind(), BOTH, "fp32")


def test_half_precision_on_the_cpu_takes_torch_or_says_so(offer, network, torch):
    assert choose_engine("auto", network, ["cpu"], "bf16") == "torch"
    offer("torch", limit="it is not installed")
    with pytest.raises(DeviceError, match=r"fp16 needs torch\..*not installed"):
        choose_engine("auto", network, ["cpu"], "fp16")


def test_the_error_for_bf16_names_every_engine_and_how_to_install_it(offer, network, monkeypatch):
    offer("torch", limit="it is not installed")
    monkeypatch.setattr(OpenvinoEngine, "is_installed", lambda: False)
    openvino = r"engine='openvino' \(.*'openvino' extra.*\)"
    with pytest.raises(DeviceError, match=rf"torch .*not installed\.\n.*also use {openvino}"):
        choose_engine("auto", network, ["cpu"], "bf16")
    with pytest.raises(UsageError, match=f"For bf16, use {openvino} or engine='torch'"):
        choose_engine("onnxruntime", network, ["cpu"], "bf16")
    with pytest.raises(UsageError, match="For bf16, use engine='torch'"):
        choose_engine("mxnet", network, BOTH, "bf16")


def test_a_command_is_advised_only_of_its_own_device_flags(cli, machine):
    error = cli("verify", "model-0000", "--device", "cuda:7").err
    assert error.endswith("`mxinspect devices` lists the devices.\n")
    with running_command(frozenset()):
        assert str(make_cpu_memory_error()) == "The CPU ran out of memory."
        assert str(make_runtime_error("OpenVINO", "a cause")) == "OpenVINO failed: a cause."
    with running_command(frozenset(["--engine"])):
        assert str(make_runtime_error("OpenVINO", "a cause")).endswith("Try another --engine.")


@pytest.mark.parametrize(
    ("engine", "names", "precision", "message"),
    [
        ("onnxruntime", ["cpu"], "fp16", "For fp16, use engine='torch'"),
        ("auto", BOTH, "int8", "only on the CPU"),
    ],
)
def test_an_impossible_choice_is_explained(network, engine, names, precision, message):
    with pytest.raises(UsageError, match=message):
        choose_engine(engine, network, names, precision)
