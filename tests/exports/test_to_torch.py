import copy
import pickle
import runpy

import numpy as np
import pytest

from mxinspect.errors import DeviceError, InputError, ShapeError
from tests.networks import apply, dense, forward, model_of, noise, variable
from tests.support import ROOT, assert_close


@pytest.fixture
def module(demo, torch):
    return demo["fc7"].to_torch()


@pytest.fixture
def digits(torch):
    return torch.from_numpy(noise(5, 1, 28, 28) * 80)


@pytest.mark.parametrize("rows", [1, 5])
def test_it_equals_extraction_at_any_batch_size(demo, module, digits, rows):
    (expected,) = forward(demo["fc7"], {"data": digits[:rows].numpy()})
    assert_close(module(digits[:rows]).detach().numpy(), expected)


def test_weights_are_parameters_and_statistics_are_buffers(demo, module):
    arguments, statistics = demo["fc7"].get_params()
    assert dict(module.named_parameters()).keys() == arguments.keys()
    assert module.state_dict().keys() == arguments.keys() | statistics.keys()
    for name, tensor in module.state_dict().items():
        np.testing.assert_array_equal(tensor, (arguments | statistics)[name])


def test_training_moves_every_weight_but_no_statistic_nor_the_model(demo, module, digits, torch):
    before = copy.deepcopy(module.state_dict())
    module.train()(digits).square().sum().backward()
    torch.optim.SGD(module.parameters(), 1e-3).step()
    moved = {name for name, now in module.state_dict().items() if not now.equal(before[name])}
    assert moved == dict(module.named_parameters()).keys()
    np.testing.assert_array_equal(demo.get_params()[0]["fc7_weight"], before["fc7_weight"])


def test_the_meta_device_finds_no_stray_tensor(module, digits, torch):
    from torch.overrides import TorchFunctionMode

    seen = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.update(x.device.type for x in args if torch.is_tensor(x))
            return function(*args, **kwargs or {})

    module, digits = module.to("meta"), digits.to("meta")
    with Watch():
        assert module(digits).shape == (5, 64)
    assert seen == {"meta"}


def test_copies_are_equal_and_independent(demo, module, digits, torch):
    expected = module(digits)
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    with torch.no_grad():
        module.fc7_weight.zero_()
    assert not module(digits).equal(expected)
    module.load_state_dict(copies[0].state_dict())
    assert all(other(digits).equal(expected) for other in (module, *copies))


def test_double_precision_reaches_through_a_cast(torch):
    head = dense("fc", apply("Cast", "cast", variable("data"), dtype="float32"), 1)
    module = model_of(head, fc_weight=np.ones((1, 1), "f")).to_torch((1, 1)).double()
    assert module(torch.tensor([[1 + 1e-12]], dtype=torch.float64)).item() == 1 + 1e-12


def test_several_inputs_and_outputs(torch):
    first, second = variable("left"), variable("right")
    model = model_of(apply("elemwise_add", "sum", first, second), apply("Flatten", "flat", second))
    module = model.to_torch({"left": (1, 2), "right": (1, 2)})
    ones = torch.ones(3, 2)
    total, flat = module(ones, right=2 * ones)
    assert (total.unique().tolist(), flat.unique().tolist()) == ([3], [2])
    with pytest.raises(InputError, match="inputs are left, right"):
        module(ones, left=ones)
    with pytest.raises(ShapeError, match=r"right has the shape \(4, 2\).*\(3, 2\)"):
        module(ones, torch.ones(4, 2))


def test_names_with_dots_are_kept_and_reserved_ones_gain_an_underscore(torch):
    head = variable("data")
    names = ["net.0.weight", "net.1.weight", "training"]
    for index, name in enumerate(names):
        head = apply("FullyConnected", f"fc{index}", head, variable(name), num_hidden=2, no_bias=1)
    module = model_of(head, **dict.fromkeys(names, 2 * np.eye(2, dtype="f"))).to_torch((1, 2))
    assert set(module.state_dict()) == {*names[:2], "training_"}
    module.load_state_dict(module.state_dict())
    assert module(torch.ones(1, 2)).tolist() == [[8, 8]]


@pytest.mark.parametrize("rows", [1, 4, 9])
def test_a_graph_with_a_fixed_batch_takes_any(torch, rows):
    head = dense("fc", apply("Reshape", "fixed", variable("data"), shape=(4, 6)), 2)
    module, data = model_of(head, fc_weight=noise(2, 6)).to_torch((4, 2, 3)), noise(rows, 2, 3)
    result = module(torch.from_numpy(data)).detach().numpy()
    assert_close(result, data.reshape(rows, 6) @ noise(2, 6).T)


def test_a_fixed_batch_whose_rows_mix_takes_no_other(torch):
    flat = apply("Reshape", "fixed", variable("data"), shape=(4, 6))
    module = model_of(apply("softmax", "across", flat, axis=0)).to_torch((4, 2, 3))
    assert module(torch.ones(4, 2, 3)).unique().tolist() == [0.25]
    with pytest.raises(ShapeError, match=r"takes \(4, 2, 3\)"):
        module(torch.ones(8, 2, 3))


def test_another_image_size_is_an_error(module, torch):
    with pytest.raises(ShapeError, match=r"takes \(2, 1, 28, 28\).*to_torch\(shape="):
        module(torch.ones(2, 1, 30, 30))


def test_only_an_assumed_shape_is_announced(demo, torch, caplog):
    demo.to_torch((1, 1, 28, 28))
    assert "Assuming" not in caplog.text
    demo.to_torch()
    assert "Assuming that data has the shape (1, 1, 28, 28)" in caplog.text


def test_without_torch_it_says_what_to_install(demo, monkeypatch):
    monkeypatch.setattr("mxinspect.exports.torch_module.find_spec", lambda name: None)
    with pytest.raises(DeviceError, match="'torch' extra"):
        demo.to_torch()


def test_the_example_learns_odd_from_even(torch):
    before, after = runpy.run_path(str(ROOT / "examples/finetune.py"))["main"]()
    assert before < 0.8 < 0.9 <= after


def test_children_are_the_layers_and_the_repr_shows_them(module):
    assert [name for name, _ in module.named_children()][2:5] == ["conv1_1", "bn1_1", "relu1_1"]
    assert "(conv1_1): Convolution(kernel=(3, 3)" in repr(module)
    assert "(fc7): FullyConnected(num_hidden=64)" in repr(module)


def test_a_hook_sees_a_layers_input_and_output_and_can_replace_it(demo, module, digits):
    seen = []
    module.bn2_1.register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0], output]))
    module.relu6.register_forward_hook(lambda _, inputs, output: output * 0)
    assert_close(module(digits)[0].detach().numpy(), demo.get_params()[0]["fc7_bias"])
    for tensor, layer in zip(seen, ("conv2_1", "bn2_1"), strict=True):
        assert_close(tensor.detach().numpy(), forward(demo[layer], {"data": digits.numpy()})[0])


def test_layers_of_one_name_are_numbered_and_leave_weights_their_names(torch):
    head = apply(
        "FullyConnected", "fwd", variable("data"), variable("fwd"), num_hidden=2, no_bias=1
    )
    head = apply("_mul_scalar", "fwd", apply("negative", "forward", head), scalar=3)
    module = model_of(head, fwd=np.eye(2, dtype="f")).to_torch((1, 2))
    assert list(dict(module.named_children())) == ["fwd_2", "forward_2", "fwd_3"]
    assert list(module.state_dict()) == ["fwd"]
    assert module(torch.ones(1, 2)).tolist() == [[-3, -3]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["fx", "jit", "export"])
def test_a_trace_takes_another_batch_size(module, digits, torch, tracer):
    example = digits[:2].clone()
    if tracer == "export":
        sizes = torch.export.ShapesCollection()
        sizes[example] = {0: torch.export.Dim.DYNAMIC}
        traced = torch.export.export(module, (example,), dynamic_shapes=sizes).module()
    elif tracer == "jit":
        traced = torch.jit.trace(module, example)
    else:
        traced = torch.fx.symbolic_trace(module)
        called = [node.target for node in traced.graph.nodes if node.op == "call_module"]
        assert called == list(dict(module.named_children()))
        with pytest.raises(ValueError, match="takes the shape"):
            traced(torch.ones(2, 1, 30, 30))
    assert_close(traced(digits).detach().numpy(), module(digits).detach().numpy())


def test_sizes_that_follow_the_batch_reach_every_layer(torch):
    column = apply("Reshape", "column", variable("data"), shape=(-1, 1, 1))
    module = model_of(apply("broadcast_to", "spread", column, shape=(0, 2, 3))).to_torch((1, 4))
    assert module.to("meta")(torch.empty(5, 4, device="meta")).shape == (20, 2, 3)


def test_a_shape_can_be_a_result(torch):
    module = model_of(apply("shape_array", "shape", variable("data"))).to_torch((1, 4))
    assert module(torch.ones(5, 4)).tolist() == [5, 4]
