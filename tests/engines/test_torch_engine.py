"""The torch engine on the CPU. Its comparisons with MXNet are among the operator tests."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import mxinspect
from mxinspect.errors import DeviceError, DeviceMemoryError
from mxinspect.model import view_of
from mxinspect.planning.cut import Cut
from mxinspect.program.program import OPERATORS
from tests.engines.onnx_cases import CASES, assert_torch_agrees
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import SAMPLES, assert_close

pytestmark = pytest.mark.usefixtures("torch")

DIGITS = {"data": np.abs(noise(3, 1, 28, 28)) * 80}
SYNCHRONISING_OPS = {"MaxRoiPool", "NonMaxSuppression", "RoiAlign", "Unique"}


def test_the_engine_and_its_cases_cover_exactly_the_operators_of_a_program():
    from mxinspect.engines.pytorch.operators import FUNCTIONS

    assert FUNCTIONS.keys() == OPERATORS == {case[0] for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator_equals_onnx_runtime_and_stays_on_its_device(case):
    assert_torch_agrees(case, "cpu")
    if case[0] not in SYNCHRONISING_OPS:  # which read values, and this device has none
        assert_torch_agrees(case, "meta")


def test_intermediates_are_freed_after_their_last_use(demo, functions):
    seen, alive = [], []
    functions("Conv", lambda x, *_: seen.append(weakref.ref(x)))
    functions("Gemm", lambda *_: alive.extend(ref for ref in seen if ref() is not None))
    forward(demo["fc7"], DIGITS, engine="torch")
    assert (len(seen), alive) == (6, [])


def test_constant_steps_run_once(functions):
    calls = []
    functions("Tanh", calls.append)
    weight = apply("Activation", "squash", variable("fc_weight"), act_type="tanh")
    head = apply("FullyConnected", "fc", variable("data"), weight, num_hidden=2, no_bias=True)
    with mxinspect.Extractor(model_of(head, fc_weight=noise(2, 3)), "fc", engine="torch") as opened:
        for _ in range(3):
            result = opened.forward({"data": noise(4, 3)})["fc_output"]
    assert len(calls) == 1
    assert_close(result, noise(4, 3) @ np.tanh(noise(2, 3)).T)


def test_results_share_no_memory_with_the_inputs():
    data = noise(2, 3)
    (result,) = forward(
        model_of(apply("Flatten", "f", variable("data"))), {"data": data}, engine="torch"
    )
    assert not np.shares_memory(result, data)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("bf16", 3e-2)])
def test_half_precision_gives_nearby_float32_rows(demo, precision, tolerance):
    paths = sorted(SAMPLES.glob("*/*.png"))[::10]
    with mxinspect.Extractor(demo, "fc7") as extractor:
        expected = extractor.embed(paths)["fc7_output"]
    with mxinspect.Extractor(demo, "fc7", precision=precision) as extractor:
        rows = extractor.embed(paths)["fc7_output"]
    assert rows.dtype == np.float32
    assert_close(rows, expected, tolerance)
    assert np.abs(rows - expected).max() > tolerance / 100 * np.abs(expected).max()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_leaves_token_ids_exact(precision):
    ids, table = np.float32([[2049], [4099]]), noise(5000, 4)
    # Even ids that a product calculates must stay exact.
    found = dense("same", variable("data"), 1), variable("words_weight")
    head = dense("fc", apply("Embedding", "words", *found, input_dim=5000, output_dim=4), 4)
    eyes = {"same_weight": np.eye(1, dtype="f"), "fc_weight": np.eye(4, dtype="f")}
    (rows,) = forward(
        model_of(head, words_weight=table, **eyes), {"data": ids}, precision=precision
    )
    assert_close(rows, table[[2049, 4099]], 1e-2)


def test_fp16_normalises_rows_whose_squares_it_cannot_hold():
    head = apply("L2Normalization", "unit", dense("fc", variable("data"), 2))
    model = model_of(head, fc_weight=np.eye(2, dtype="f"))
    (rows,) = forward(model, {"data": [[3000.0, 4000.0]]}, precision="fp16")
    assert_close(rows, np.float32([[0.6, 0.8]]))


def test_an_overflow_names_its_layer_and_a_wider_precision():
    head = dense("last", dense("loud", dense("first", variable("data"), 2), 2), 2)
    eye = np.eye(2, dtype="f")
    model = model_of(head, first_weight=eye, loud_weight=eye * 1000, last_weight=eye / 1000)
    inputs = {"data": np.float32([[1, 2], [100, 3]])}
    with pytest.raises(
        DeviceError, match=r"layer loud overflows.*precision='bf16' or precision='fp32'"
    ):
        forward(model, inputs, precision="fp16")
    assert_close(forward(model, inputs, precision="bf16")[0], inputs["data"], 1e-2)


def test_placement_gives_each_layer_the_precision_that_it_runs_in(demo, caplog):
    with mxinspect.Extractor(demo, "softmax", precision="bf16", log_placement=True) as extractor:
        extractor.embed([SAMPLES / "0/002.png"])
    lines = {x.split()[0]: x.partition(": ")[2] for x in caplog.messages[-1].splitlines()}
    layers = {"centre": "fp32", "conv1_1": "bf16", "bn1_1": "bf16", "softmax": "fp32"}
    assert {name: lines[name] for name in layers} == {
        name: f"torch on cpu in {precision}" for name, precision in layers.items()
    }


def test_fp32_is_true_during_a_pass_and_the_hosts_switches_return(demo, torch, functions):
    backends = torch.backends
    owners = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    during = set()
    functions("Gemm", lambda x, *_: during.update([x.dtype], (o.fp32_precision for o in owners)))
    torch.set_float32_matmul_precision("medium")
    try:
        before = [owner.fp32_precision for owner in owners], torch.get_num_threads()
        with torch.autocast("cpu"):
            forward(demo["fc7"], DIGITS, engine="torch")
        assert ([owner.fp32_precision for owner in owners], torch.get_num_threads()) == before
        assert backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert during == {"ieee", torch.float32}


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("CUDA out of memory. Tried to allocate 2 GiB", DeviceMemoryError, "ran out of memory"),
        ("CUDA error: illegal access\nlong advice", DeviceError, "cpu .*illegal access$"),
    ],
)
def test_torchs_failures_become_short_errors(demo, functions, text, kind, message):
    def fail(*_):
        raise RuntimeError(text)

    functions("Conv", fail)
    with pytest.raises(kind, match=message):
        forward(demo["fc7"], DIGITS, engine="torch")


def test_sizes_that_follow_the_batch_are_calculated_on_the_host(torch):
    from mxinspect.engines.pytorch.interpreter import Interpreter

    data = variable("data")
    column = apply("Reshape", "column", data, shape=(-1, 1, 1))
    spread = apply("broadcast_to", "spread", column, shape=(0, 2, 3))
    program = Cut(view_of(model_of(spread)), None, (1, 4)).bind().program
    assert "Shape" in {step.op for step in program.steps}
    interpreter = Interpreter(program)
    assert interpreter.needed_constants == []
    # Reading a number from a meta tensor raises.
    results = interpreter.run({"data": torch.empty(5, 4, device="meta")}, torch.device("meta"))
    assert results["spread_output"].shape == (20, 2, 3)


@pytest.mark.parametrize(
    ("name", "major", "hip", "expected"),
    [
        ("H100", 9, None, ["tf32", "fp16", "bf16"]),
        ("Tesla T4", 7, None, ["fp16"]),
        ("GeForce GTX 1660", 7, None, []),
        ("Tesla P100", 6, None, []),
        ("Instinct MI300X", 9, "7.0", []),
    ],
)
def test_a_card_is_channels_last_only_for_tensor_cores(
    torch, monkeypatch, name, major, hip, expected
):
    from mxinspect.engines.pytorch.layout import choose_layout

    card = SimpleNamespace(name=name, major=major)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.version, "hip", hip)
    layouts = {
        x: choose_layout(torch.device("cuda:0"), x) for x in ("fp32", "tf32", "fp16", "bf16")
    }
    assert [x for x in layouts if layouts[x] == torch.channels_last] == expected


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_convolutions_of_pixels_follow_the_chosen_layout(
    demo, torch, functions, monkeypatch, layout
):
    layout, followed = getattr(torch, layout), []
    monkeypatch.setattr("mxinspect.engines.pytorch.executor.choose_layout", lambda *_: layout)

    def check_layout(x, weight, *_):
        result = torch.conv2d(x, weight, padding=1)
        followed.append(result.is_contiguous(memory_format=layout))

    with mxinspect.Extractor(demo, "fc7", engine="torch") as extractor:
        functions("Conv", check_layout)
        extractor.embed(sorted(SAMPLES.glob("0/*.png"))[:2])
    assert set(followed) == {True}


def test_suppression_of_many_classes_waits_a_few_times_for_each_image(torch):
    from torch.utils._python_dispatch import TorchDispatchMode

    from mxinspect.engines.pytorch.detection import non_max_suppression

    waits = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.overloadpacket.__name__
            is_masking = name == "index" and args[1][0].dtype == torch.bool
            if is_masking or name in ("nonzero", "equal", "_local_scalar_dense"):
                waits.append(name)
            return function(*args, **kwargs or {})

    images, classes, count = 4, 20, 400  # as in SSD
    boxes = torch.from_numpy(np.tile(noise(images, count, 2), 2) + np.float32([0, 0, 1, 1]))
    belongs = torch.arange(count) % classes == torch.arange(classes)[:, None]
    scores = (belongs * torch.arange(1.0, count + 1)).expand(images, -1, -1)
    with Watch():
        kept = non_max_suppression(boxes, scores, [count], 0.45, 0)
    assert images * classes < len(kept) < images * count
    assert images < len(waits) <= 8 * images
