"""Every export checks itself, and one that is wrong leaves no file."""

import re
from dataclasses import replace

import onnx
import pytest

import mxinspect
from mxinspect.errors import OutputError
from mxinspect.exports import mxnet_files, onnx_file, onnx_images
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import need_module


def need_torch():
    need_module("torch")
    need_module("safetensors")


@pytest.mark.parametrize("name", ["net.onnx", "net.py", "cut"])
def test_the_error_is_printed(cli, tmp_path, name):
    if name == "net.py":
        need_torch()
    outcome = cli("export", "models/model-0000", "-l", "fc7", "-o", tmp_path / name)
    assert float(re.search(r"largest error is (\S+)\.", outcome.err)[1]) < 1e-5
    assert sorted(outcome.out.splitlines()) == sorted(map(str, tmp_path.iterdir()))


def spoil_onnx(monkeypatch):
    def spoiled(program):
        bias = program.constants["fc7_bias"] + 0.01
        return replace(program, constants={**program.constants, "fc7_bias": bias})

    monkeypatch.setattr(onnx_file, "expand_sigmoid", spoiled)


def spoil_opset(monkeypatch):
    write = onnx_file.to_onnx

    def spoiled(*arguments):
        model = write(*arguments)
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("newer", 1))
        return model

    monkeypatch.setattr(onnx_file, "to_onnx", spoiled)


def spoil_resizing(monkeypatch):
    monkeypatch.setattr(onnx_images, "LUMA", onnx_images.LUMA[::-1])


def spoil_source(monkeypatch, text="torch.tanh({0})"):
    need_torch()
    from mxinspect.exports.source.expressions import AS_EXPRESSIONS, _from_template

    monkeypatch.setitem(AS_EXPRESSIONS, "Relu", _from_template(text))


def break_source(monkeypatch):
    spoil_source(monkeypatch, "{0}.reshape(7)")


def spoil_symbol(monkeypatch):
    def spoiled(prefix, graph, weights):
        write(prefix, graph.cut([apply("negative", "fc7", graph.heads[0])]), weights)

    write = mxnet_files.write_checkpoint
    monkeypatch.setattr(mxnet_files, "write_checkpoint", spoiled)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("net.onnx", spoil_onnx, "its fc7_output differs"),
        ("net.onnx", spoil_opset, "ONNX's checker reports"),
        ("net.onnx", spoil_resizing, "its preprocessing differs"),
        ("net.py", spoil_source, "its fc7_output differs"),
        ("net.py", break_source, "running it fails"),
        ("cut", spoil_symbol, "its fc7_output differs"),
    ],
)
def test_a_mismatch_leaves_only_what_was_there(demo, tmp_path, monkeypatch, name, spoil, message):
    spoil(monkeypatch)
    (tmp_path / name).write_text("earlier")
    raw_images = spoil is spoil_resizing
    with pytest.raises(OutputError, match=f"was not written: {message}"):
        mxinspect.export(demo, tmp_path / name, "fc7", overwrite=True, raw_images=raw_images)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["net.onnx", "net.py"])
def test_a_network_that_magnifies_rounding_still_exports(tmp_path, caplog, name):
    if name == "net.py":
        need_torch()
    statistics = {role: noise(50, seed=1) ** 2 for role in ("gamma", "beta", "mean", "var")}
    filters = variable("data"), variable("weight")
    maps = apply("Convolution", "conv", *filters, kernel=(3,), num_filter=50, no_bias=True)
    inputs = maps, *map(variable, statistics)
    scaled = apply("_mul_scalar", "loud", apply("BatchNorm", "bn", *inputs), scalar=1e6)
    model = model_of(apply("sin", "wave", scaled), weight=noise(50, 9, 3), **statistics)
    with caplog.at_level("INFO", "mxinspect"):
        mxinspect.export(model, tmp_path / name, shape=(1, 9, 5))
    assert "both sides ran on the same kernels" in caplog.text


def test_a_checkpoint_that_cannot_run_has_its_weights_checked(tmp_path, caplog):
    model = model_of(
        apply("Custom", "own", dense("fc", variable("data"), 2)), fc_weight=noise(2, 3)
    )
    with caplog.at_level("INFO", "mxinspect"):
        assert mxinspect.export(model, tmp_path / "cut")
    assert "Checked the weights" in caplog.text
