"""What needs a CUDA device, and nothing else: no corpus, MXNet or network."""

import numpy as np
import pytest

import mxinspect
from benchmarks.networks import NETWORKS, checkpoint
from mxinspect.errors import DeviceError
from tests.engines.onnx_cases import CASES, assert_torch_agrees
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import SAMPLES, assert_close

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]


@pytest.fixture(scope="module")
def cuda():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.cuda


def embed(model, layer, inputs, **options):
    with mxinspect.Extractor(model, layer, **options) as extractor:
        (rows,) = extractor.embed(inputs).values()
    return rows


def test_discovery_agrees_with_torch(cuda):
    names = [gpu.name for gpu in mxinspect.devices().gpus if gpu.index is not None]
    assert names == [cuda.get_device_name(index) for index in range(cuda.device_count())]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator_equals_onnx_runtime(case):
    assert_torch_agrees(case, "cuda")


@pytest.mark.parametrize("name", ["resnet50", "arcface50"])
def test_each_precision_is_near_the_cpu(name, tmp_path):
    model, spec = mxinspect.load(checkpoint(name, tmp_path)), NETWORKS[name]
    # Each lane takes several full batches, and the last batch is not full.
    images = list(np.random.default_rng(0).integers(0, 256, (27, 120, 140, 3), np.uint8))
    expected = embed(model, spec.layer, images, preset=spec.preset)
    for precision, tolerance in {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}.items():
        options = {"gpus": [0], "batch_size": 4, "precision": precision, "preset": spec.preset}
        assert_close(embed(model, spec.layer, images, **options), expected, tolerance)


@pytest.mark.parametrize("op", ["FullyConnected", "Convolution"])
def test_tf32_takes_effect_and_only_when_asked_for(cuda, op):
    if cuda.get_device_capability(0) < (8, 0):
        pytest.skip("needs a card with tf32")
    is_dense = op == "FullyConnected"
    settings = {"num_hidden": 256} if is_dense else {"num_filter": 256, "kernel": (3, 3)}
    weight = noise(256, 256) if is_dense else noise(256, 256, 3, 3)
    layer = apply(op, "layer", variable("data"), variable("weight"), no_bias=True, **settings)
    model = model_of(layer, weight=weight)
    rows = list(noise(256, 256) if is_dense else noise(256, 256, 10, 10))
    exact = embed(model, "layer", rows, winograd=False)
    fp32, tf32 = (
        np.abs(embed(model, "layer", rows, gpus=[0], precision=name) - exact).max() / exact.max()
        for name in ("fp32", "tf32")
    )
    assert fp32 < 3e-5 < tf32 < 1e-2


def test_an_overflow_names_its_layer():
    model = model_of(dense("loud", variable("data"), 2), loud_weight=np.eye(2, dtype="f") * 1000)
    with pytest.raises(DeviceError, match="layer loud overflows"):
        forward(model, {"data": [[100.0, 3.0]]}, gpus=[0], precision="fp16")


@pytest.mark.parametrize("where", [{"devices": ["cuda:0"] * 2}, {"gpus": "all"}], ids=str)
def test_several_workers_keep_the_order(demo, where):
    options = {"batch_size": 3, "pool": "avg", "flip": True}
    expected = embed(demo, "relu3_2", SAMPLES, **options)
    assert_close(embed(demo, "relu3_2", SAMPLES, **options, **where), expected)


def test_the_memory_cap_halves_the_batch_and_is_lifted_afterwards(cuda, caplog):
    cap, width = 512 << 20, 1 << 20  # each row needs 4 MiB, so 256 of them cannot fit
    wide = apply("Activation", "relu", dense("up", variable("data"), width), act_type="relu")
    model = model_of(dense("down", wide, 4), up_weight=noise(width, 4), down_weight=noise(4, width))
    rows = list(noise(512, 4))
    fraction = cap / cuda.get_device_properties(0).total_memory
    cuda.empty_cache()
    cuda.reset_peak_memory_stats(0)
    capped = embed(model, "down", rows, gpus=[0], batch_size=256, gpu_memory_fraction=fraction)
    assert "out of memory, so its batch size is now" in caplog.text
    assert cuda.max_memory_allocated(0) <= cap
    caplog.clear()
    assert_close(capped, embed(model, "down", rows, gpus=[0], batch_size=256), 1e-3)
    assert "out of memory" not in caplog.text


def test_closed_extractors_leave_no_memory_behind(demo, cuda):
    reserved = []
    for _ in range(20):  # more lanes than torch has streams
        embed(demo, "fc7", SAMPLES, gpus=[0], batch_size=4)
        reserved.append(cuda.memory_reserved(0))
    assert reserved[-1] <= max(reserved[:3])


def test_a_module_trains_on_the_gpu(demo):
    import torch

    module, digits = demo["fc7"].to_torch().double(), torch.from_numpy(noise(3, 1, 28, 28) * 80)
    expected = module(digits).detach().numpy()
    rows = module.to("cuda")(digits.to("cuda"))
    rows.square().sum().backward()
    assert_close(rows.detach().cpu().numpy(), expected)
    assert all(parameter.grad.abs().sum() > 0 for parameter in module.parameters())
