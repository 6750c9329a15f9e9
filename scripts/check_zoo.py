"""Compare the networks that are built for bare weights with Gluon's own. Needs GluonCV.

    python scripts/check_zoo.py [NAME...]

A name is a network's, for each zoo that has it, or ZOO/NAME, and may hold a `*`. With none, it
checks them all.
"""

import contextlib
import fnmatch
import io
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
from mxinspect.architectures.catalogue import ARCHITECTURES, CLASSIFIERS, NAMES, find_by_name
from mxinspect.architectures.families.segmenters import GRID4
from mxinspect.architectures.recognise import recognise_network
from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.engines.mxnet_import import import_mxnet
from mxinspect.graph.graph import Graph

TOLERANCE = 1e-4
SMALL = 72
# These end in a pooling or a dense layer of a fixed size. The rest run on small images, whose maps
# have even and then odd sides, so that the rounding of every pooling matters.
_FIXED_SIZE = ("alexnet", "vgg", "densenet", "squeezenet", "googlenet", "inception", "cifar")
_DETECTORS, _SEGMENTERS = ("ssd", "yolo"), ("fcn", "psp", "deeplab")
# GluonCV has these networks only under names that end in a data set.
_OUR_NAMES = {x.name for x in ARCHITECTURES if x.aliases and x not in CLASSIFIERS}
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
    if zoo == "gluoncv" and name.startswith(_DETECTORS + _SEGMENTERS):
        options["pretrained_base"] = False
        if name.endswith("_custom"):
            options.setdefault("classes", ["cat", "dog", "bird"])
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            if zoo == "gluoncv" and name.endswith(GRID4):
                return _build_older_psp(name, options)
            return zoos()[zoo].get_model(name, pretrained=False, **options)
    except ValueError:
        return None


def _build_older_psp(name, options):
    """GluonCV 0.3's PSPNet, which computes what today's does but for its finest grid."""
    net = zoos()["gluoncv"].get_model(name.replace(GRID4, "_ade"), pretrained=False, **options)
    pool = net.head.psp.pool
    net.head.psp.pool = lambda api, maps, cells: pool(api, maps, min(cells, 4))
    return net


def seed(net, shape, gain=2):
    """Give it weights that neither drown the input nor blow it up."""
    mx, random = import_mxnet(), np.random.default_rng(1)
    outputs = net(mx.sym.var("data"))
    symbol = mx.sym.Group(outputs) if isinstance(outputs, tuple) else outputs
    arguments, _, states = symbol.infer_shape(data=shape)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    shapes, damped = dict(zip(names, arguments + states, strict=True)), _before_sums(symbol)
    for name, parameter in net.collect_params().items():
        if isinstance(parameter, mx.gluon.Constant):  # anchors, grids and SSD's input scale
            parameter.initialize()
            continue
        size = shapes[name]
        if name.endswith(("gamma", "_var", "normalize_scale")):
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


def images(channels, side, width=None):
    """Two, of different contrast."""
    shape = (2, channels, side, width or side)
    noise = np.random.default_rng(2).standard_normal(shape, np.float32)
    return noise * np.float32([1, 0.4]).reshape(2, 1, 1, 1)


def logits_error(net, model, batch):
    """The largest difference from Gluon's logits, as a share of the largest of them."""
    pairs = zip(run_ours(model, batch), run_gluon(net, batch), strict=True)
    return max(_measure_error(actual, expected) for actual, expected in pairs)


def run_gluon(net, batch):
    outputs = net(import_mxnet().nd.array(batch))
    return [x.asnumpy() for x in (outputs if isinstance(outputs, tuple | list) else [outputs])]


def run_ours(model, batch, *others):
    """The model's outputs, and then the other layers."""
    layers = [*model.list_outputs(), *others]
    with mxinspect.Extractor(model, layers, shape=batch.shape, devices=["cpu"]) as extractor:
        found = extractor.forward({"data": batch})
    return [found[layer] for layer in layers]


def _measure_error(actual, expected):
    largest = np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 100 * TOLERANCE * largest, "the input is lost"
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / largest)


def boxes_error(net, model, batch):
    """The error of a detector's scores and corners before suppression, and of the boxes it keeps.

    Each box's corners count as a share of the largest of them, or of the image's side.
    """
    *kept, table = run_ours(model, batch, "candidates")
    net.set_nms(nms_thresh=-1)
    ids, scores, corners = run_gluon(net, batch)
    net.set_nms()
    # GluonCV's SSD blanks the scores that suppression would ignore. Our graph leaves that to it.
    is_blank, ours = ids < 0, table[..., 1:2]
    assert np.array_equal(ids, np.where(is_blank, -1, table[..., :1])), "the classes differ"
    errors = [_measure_error(np.where(is_blank & (ours < 0.01 + TOLERANCE), 0, ours), scores)]
    errors.append(_measure_corners(table[..., 2:], corners, batch).max())

    # Near ties may sort differently, so MXNet's suppression is given our own candidates.
    mx = import_mxnet()
    nodes = json.loads(net(mx.sym.var("data"))[0].tojson())["nodes"]
    (settings,) = [node["attrs"] for node in nodes if node["op"] == "_contrib_box_nms"]
    expected = mx.nd.contrib.box_nms(mx.nd.array(table), **settings)[:, : net.post_nms].asnumpy()
    assert (expected[:, 1, 0] >= 0).all(), "there are no boxes to compare"
    assert np.array_equal(np.concatenate(kept, -1), expected), "other boxes are kept"
    return float(max(errors))


def _measure_corners(actual, expected, batch):
    sizes = np.maximum(np.abs(expected).max(axis=-1, keepdims=True), max(batch.shape))
    return np.abs(actual - expected) / sizes


def masks_error(net, model, batch):
    """The error at the crop size, of both heads, and otherwise that from Gluon's `predict`."""
    if batch.shape[2:] == (net.crop_size, net.crop_size):
        return logits_error(net, model, batch)
    expected = net.predict(import_mxnet().nd.array(batch)).asnumpy()
    return _measure_error(run_ours(model, batch)[0], expected)


def _list_batches(name, small):
    """The images to compare on. Those after the first have odd and unequal sides."""
    if find_by_name(name)[0] in CLASSIFIERS:
        return [images(3, find_by_name(name)[0].size if name.startswith(_FIXED_SIZE) else small)]
    if name.startswith(_SEGMENTERS):  # DeepLab's widest dilation spans 288 pixels
        return [images(3, small), images(3, 45, 315)]
    # These end in convolutions without padding, which need a larger image.
    side = 300 if "vgg" in name or name.startswith("ssd_300_resnet") else small
    return [images(3, side), images(3, side + 13, side + 43)]


def check(name, net, small=SMALL):
    """The error at the logits, once the file is recognised as this network in both styles."""
    architecture = find_by_name(name)[0]
    batches = _list_batches(name, small)
    measure = boxes_error if name.startswith(_DETECTORS) else logits_error
    measure = masks_error if name.startswith(_SEGMENTERS) else measure
    is_v3 = name.startswith("mobilenetv3")
    # Hard swish and its gates pass on less. The SSD on VGG multiplies its input by 58.
    gain = 3.3 if is_v3 else 1 if "vgg16_atrous" in name else 2
    seed(net, batches[0].shape, gain)
    with tempfile.TemporaryDirectory() as folder:
        net.save_parameters(path := str(Path(folder, "weights")))
        model = mxinspect.load(path, network=name if name.endswith(GRID4) else None)
        found = model.info(batches[0].shape)
        assert found.network == architecture.name, f"taken for {found.network}"
        assert found.embedding, "it has no default layer"
        for prefix in () if is_v3 else (net.prefix, ""):
            _check_older_keys(name, net, model, prefix)
        return max(measure(net, model, batch) for batch in batches)


def _check_older_keys(name, net, model, prefix):
    """Each array takes the same place in the graph under its older name, less this prefix."""
    dotted = net._collect_params_with_prefix()  # noqa: SLF001 (what `save_parameters` calls)
    older = {key: p.name.removeprefix(prefix) for key, p in dotted.items()} | {"data": "data"}
    arrays = {
        older[key]: np.broadcast_to(np.float32(0), p.data().shape) for key, p in dotted.items()
    }
    is_ambiguous = name.startswith("resnet") and any(f"_v1{letter}" in name for letter in "cdes")
    bare = Checkpoint(Graph(()), dict(sorted(arrays.items())))
    graph = recognise_network(bare, name if is_ambiguous or name.endswith(GRID4) else None).graph
    expected = [older.get(key, key) for key in model.get_internals().list_outputs()]
    built = [entry.name for entry in graph.internals]
    if name == "googlenet":  # its classifier's layer is `head.2` or `output`
        built[-1] = expected[-1]
    assert built == expected, "the older keys give another graph"


def main(wanted):
    os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE")
    logging.getLogger("mxinspect").setLevel(logging.ERROR)
    errors, failed = [], []
    names = [name for name in NAMES if name not in _OUR_NAMES]
    for each in [
        x for pattern in wanted or "*" for x in fnmatch.filter(names, pattern) or [pattern]
    ]:
        labels = [each] if "/" in each else [f"{zoo}/{each}" for zoo in zoos()]
        options = {"crop_size": SMALL} if each.rpartition("/")[2].startswith(_SEGMENTERS) else {}
        nets = {x: net for x in labels if (net := gluon_network(x, **options)) is not None}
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
