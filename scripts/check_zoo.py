"""Compare the networks that are built for bare weights with Gluon's own. Needs GluonCV.

    python scripts/check_zoo.py [NAME...]

A name is a network's, for each zoo that has it, or ZOO/NAME. With none, it checks them all.
"""

import json
import logging
import os
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ImageFile

import mxinspect
from mxinspect.architectures.catalogue import NAMES, find_by_name
from mxinspect.architectures.recognise import recognise_network
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.mxnet_import import import_mxnet
from mxinspect.graph.graph import Graph

TOLERANCE = 1e-4
# These end in a pooling or a dense layer of a fixed size. The rest run on small images, whose maps
# have even and then odd sides, so that the rounding of every pooling matters.
_FIXED_SIZE = ("alexnet", "vgg", "densenet", "squeezenet", "googlenet", "inception", "cifar")
_NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


@cache
def zoos():
    mx = import_mxnet()
    # GluonCV refuses to be imported beside torch 2, and its MXNet half needs no torch.
    torch, sys.modules["torch"] = sys.modules.get("torch"), None
    try:
        with warnings.catch_warnings(action="ignore"):
            import gluoncv
    finally:
        del sys.modules["torch"]
        if torch:
            sys.modules["torch"] = torch
        ImageFile.LOAD_TRUNCATED_IMAGES = False  # which GluonCV turns on for the whole process
    return {"mxnet": mx.gluon.model_zoo.vision, "gluoncv": gluoncv.model_zoo}


def gluon_network(label, **options):
    """None if that zoo has no such name."""
    zoo, name = label.split("/")
    try:
        return zoos()[zoo].get_model(name, pretrained=False, **options)
    except ValueError:
        return None


def seed(net, shape, gain=2):
    """Give it weights that neither drown the input nor blow it up."""
    mx, random = import_mxnet(), np.random.default_rng(1)
    symbol = net(mx.sym.var("data"))
    arguments, _, states = symbol.infer_shape(data=shape)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    shapes, damped = dict(zip(names, arguments + states, strict=True)), _before_sums(symbol)
    for name, parameter in net.collect_params().items():
        size = shapes[name]
        if name.endswith(("gamma", "running_var")):
            values = random.uniform(0.7, 1.3, size)
        elif len(size) == 1:
            values = random.normal(0, 0.05, size)
        else:
            start = random.integers(len(_NOISE) // 2)
            noise = _NOISE[start : start + np.prod(size)]
            values = np.resize(noise * np.float32(np.sqrt(gain / np.prod(size[1:]))), size)
        values = mx.nd.array(0.3 * values if name in damped else values)
        parameter._load_init(values, mx.cpu())  # noqa: SLF001 (`initialize` would fill it first)


def _before_sums(symbol):
    """The scale of each layer that feeds a residual sum, gated or not."""
    nodes = json.loads(symbol.tojson())["nodes"]

    def inputs(node):
        return [nodes[index] for index, *_ in node["inputs"]]

    terms = [term for node in nodes if node["op"] == "elemwise_add" for term in inputs(node)]
    layers = (inputs(t)[0] if t["op"] in ("broadcast_mul", "LeakyReLU") else t for t in terms)
    return {inputs(n)[1]["name"] for n in layers if n["op"] in ("BatchNorm", "Convolution")}


def images(channels, side):
    """Two, of different contrast."""
    noise = np.random.default_rng(2).standard_normal((2, channels, side, side), np.float32)
    return noise * np.float32([1, 0.4]).reshape(2, 1, 1, 1)


def logits_error(net, model, batch):
    """The largest difference from Gluon's logits, as a share of the largest of them."""
    expected = net(import_mxnet().nd.array(batch)).asnumpy()
    largest = np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 100 * TOLERANCE * largest, "the input is lost"
    (output,) = model.list_outputs()
    with mxinspect.Extractor(model, output, shape=batch.shape, devices=["cpu"]) as extractor:
        actual = extractor.forward({"data": batch})[output]
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / largest)


def check(name, net, small=72):
    """The error at the logits, once the file is recognised as this network in both styles."""
    architecture = find_by_name(name)[0]
    batch = images(3, architecture.size if name.startswith(_FIXED_SIZE) else small)
    is_v3 = name.startswith("mobilenetv3")
    seed(net, batch.shape, gain=3.3 if is_v3 else 2)  # hard swish and its gates pass on less
    with tempfile.TemporaryDirectory() as folder:
        net.save_parameters(path := str(Path(folder, "weights")))
        model = mxinspect.load(path)
        found = model.info(batch.shape)
        assert found.network == architecture.name, f"taken for {found.network}"
        assert found.embedding, "it has no default layer"
        if not is_v3:
            _check_older_keys(name, net, model)
        return logits_error(net, model, batch)


def _check_older_keys(name, net, model):
    """Each array takes the same place in the graph under its older name."""
    dotted = net._collect_params_with_prefix()  # noqa: SLF001 (what `save_parameters` calls)
    older = {key: p.name.removeprefix(net.prefix) for key, p in dotted.items()} | {"data": "data"}
    arrays = {
        older[key]: np.broadcast_to(np.float32(0), p.data().shape) for key, p in dotted.items()
    }
    is_ambiguous = any(f"_v1{letter}" in name for letter in "cdes")
    bare = Checkpoint(Graph(()), dict(sorted(arrays.items())))
    graph = recognise_network(bare, name if is_ambiguous else None).graph
    expected = [older.get(key, key) for key in model.get_internals().list_outputs()]
    built = [entry.name for entry in graph.internals]
    if name == "googlenet":  # its classifier's layer is `head.2` or `output`
        built[-1] = expected[-1]
    assert built == expected, "the older keys give another graph"


def main(wanted):
    os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE")
    logging.getLogger("mxinspect").setLevel(logging.ERROR)
    errors, failed = [], []
    for each in wanted or NAMES:
        labels = [each] if "/" in each else [f"{zoo}/{each}" for zoo in zoos()]
        nets = {label: net for label in labels if (net := gluon_network(label)) is not None}
        if not nets:
            sys.exit(f"No zoo has {each}.")
        for label in list(nets):
            try:
                error = check(label.split("/")[1], nets.pop(label))
                assert error <= TOLERANCE, f"off by {error:.1e}"
            except (AssertionError, mxinspect.MxinspectError) as failure:
                failed.append(label)
                print(f"{label:<36} FAILED: {failure}", flush=True)
            else:
                errors.append(error)
                print(f"{label:<36} {error:.1e}", flush=True)
    print(f"{len(errors)} agree, to {max(errors, default=0):.1e} at worst; {len(failed)} failed.")
    sys.exit(" ".join(failed) or 0)


if __name__ == "__main__":
    main(sys.argv[1:])
