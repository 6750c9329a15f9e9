"""The engine that runs real MXNet, as a Module bound to the cut symbol."""

import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mxinspect.checkpoint.symbol import dump_symbol
from mxinspect.checkpoint.write import DTYPE_FLAGS
from mxinspect.engines.base import Availability, Engine
from mxinspect.engines.devices import list_cuda_names
from mxinspect.engines.mxnet_import import disable_fusion, import_mxnet
from mxinspect.engines.network import Feed, Network
from mxinspect.errors import DeviceError, DeviceMemoryError, UsageError
from mxinspect.graph.graph import Graph
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import Unknown
from mxinspect.ops.undescribed import ONLY_IN_MXNET
from mxinspect.spelling import option
from mxinspect.types import Array, Arrays, Shape

# MXNet's Python front end is not thread-safe. It computes asynchronously, outside this lock.
_FRONT_END = threading.Lock()
_NOT_IN_MXNET = ("Custom", "CuDNNBatchNorm")
DYNAMIC_SHAPE_OPERATORS = frozenset(
    """_contrib_boolean_mask _npi_bincount _npi_boolean_mask _npi_delete _npi_nonzero _npi_unique
    _npx_nonzero""".split()
)
"""MXNet knows the shape of their output only after it has run them, so no Module can bind them."""


class MxnetEngine(Engine):
    name = "mxnet"
    runs_programs = False

    def load(self) -> None:
        self._mx = mx = import_mxnet()
        self._context = mx.cpu()
        if self.device != "cpu":
            if self.resources.gpu_memory_fraction is not None:
                raise UsageError(
                    "MXNet cannot limit its GPU memory. Leave out "
                    f"{option('--gpu-memory-fraction')}, or use {option('--engine', 'torch')}."
                )
            # MXNet has no switch of its own for TF32, which cuDNN uses unless told not to.
            os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
            self._context = mx.gpu(int(self.device.partition(":")[2]))
        self._modules: dict[tuple[Shape, ...], Any] = {}
        with self._mxnet_scope(), _FRONT_END:
            self._symbol = mx.sym.load_json(dump_symbol(_make_bindable(self.network)))
            self._weights = {  # on the host: each Module makes its own copy on the device
                name: mx.nd.array(array, mx.cpu(), dtype=array.dtype)
                for name, array in self.network.weights.items()
            }

    @classmethod
    def find_devices(cls) -> Availability:
        try:
            mx = import_mxnet()
        except DeviceError as error:
            return Availability((), str(error).rstrip("."))
        if not mx.runtime.Features().is_enabled("CUDA"):
            fix = "its CUDA builds, such as mxnet-cu117, need CUDA 11.7 or earlier"
            return Availability(("cpu",), f"version {mx.__version__} is built without CUDA; {fix}")
        try:
            count = mx.context.num_gpus()
        except mx.MXNetError:
            count = 0
        return Availability(("cpu", *list_cuda_names(count)), None if count else "it finds no GPU")

    @classmethod
    def supports_operator(cls, node: Node) -> bool:
        if isinstance(node.operator, Unknown):
            return node.op in ONLY_IN_MXNET and node.op not in DYNAMIC_SHAPE_OPERATORS
        return node.op not in _NOT_IN_MXNET

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        mx = self._mx
        arrays = [inputs[name] for name in self.network.feeds]
        with self._mxnet_scope():
            with _FRONT_END:
                module = self._get_module(tuple(array.shape for array in arrays))
                data = [mx.nd.array(array, self._context, dtype=array.dtype) for array in arrays]
                module.forward(mx.io.DataBatch(data), is_train=False)
            # asnumpy copies, so the next pass cannot overwrite the results.
            results = [output.asnumpy() for output in module.get_outputs()]
        return dict(zip(self.network.names, results, strict=True))

    def close(self) -> None:
        self._modules.clear()
        self._weights.clear()

    def _get_module(self, shapes: tuple[Shape, ...]) -> Any:
        """Return a Module bound to these shapes. Module's own `reshape` fails on labels."""
        if shapes not in self._modules:
            if len(self._modules) > 1:  # keep the first, which is the full batch
                self._modules.popitem()
            self._modules[shapes] = self._bind_module(shapes)
        return self._modules[shapes]

    def _bind_module(self, shapes: tuple[Shape, ...]) -> Any:
        mx, feeds = self._mx, self.network.feeds
        module = mx.mod.Module(
            self._symbol,
            data_names=list(feeds),
            label_names=None,
            context=self._context,
            logger=logging.getLogger("mxnet"),
        )
        # With no batch axis in the layout, Module passes each input through whole.
        described = [
            mx.io.DataDesc(name, shape, feed.dtype.type, layout="")
            for (name, feed), shape in zip(feeds.items(), shapes, strict=True)
        ]
        with disable_fusion():
            module.bind(described, for_training=False)
        # The Network has every weight, so what is missing here is only an unread label.
        module.set_params(self._weights, self._weights, allow_missing=True, allow_extra=True)
        return module

    @contextmanager
    def _mxnet_scope(self) -> Iterator[None]:
        """Set the graph's shape semantics, and turn MXNet's errors into DeviceError."""
        try:
            with self._mx.np_shape(self.network.graph.is_np_shape):
                yield
        except (self._mx.MXNetError, RuntimeError) as error:
            self._modules.clear()  # their arrays hold memory, and would raise this again
            kind = DeviceMemoryError if "out of memory" in str(error) else DeviceError
            raise kind(f"MXNet failed on {self.device}: {_shorten_error(str(error))}") from error


def _shorten_error(report: str) -> str:
    """Shorten an MXNet error, by dropping its stack trace, source line and list of arguments."""
    lines = [
        line for line in report.splitlines() if line and not line.startswith((" ", "Traceback"))
    ]
    text = " ".join(lines).replace("MXNetError: ", "")
    text = re.sub(r"\[\d\d:\d\d:\d\d\] \S+:\d+: ", "", text)
    return re.sub(", Possible Arguments:.*, in operator", " in operator", text)[:400]


def _make_bindable(network: Network) -> Graph:
    """Return a graph that stock MXNet can bind.

    It has one variable for each name, declared with its array's type and shape, and it computes in
    float32.
    """
    arrays: dict[str, Array | Feed] = {**network.weights, **network.feeds}
    mx = import_mxnet()
    variables: dict[str, Node] = {}

    def adapt_node(node: Node) -> Node:
        if node.name in arrays and node.is_variable:
            array = arrays[node.name]
            attrs = {"__dtype__": str(DTYPE_FLAGS[array.dtype.name])}
            if node.name in network.weights:
                attrs["__shape__"] = str(array.shape)
            return variables.setdefault(node.name, Node(node.name, attrs=attrs))
        attrs = dict(node.attrs)
        if attrs.get("dtype") in ("float16", "float64"):
            attrs["dtype"] = "float32"
        # Forks, such as NVIDIA's, write choices of GPU kernel that this build would refuse.
        hints = {key for key in attrs if key.startswith(("cudnn_", "cublas_"))}
        if hints and node.op in mx.operator.get_all_registered_operators():
            for key in hints - set(mx.operator.get_operator_arguments(node.op).names):
                del attrs[key]
        return _rewrite_for_stock_mxnet(replace(node, attrs=attrs))

    return network.graph.rewrite_nodes(adapt_node)


def _rewrite_for_stock_mxnet(node: Node) -> Node:
    """Rewrite a node that stock MXNet would refuse or compute wrongly."""
    if node.op == "_contrib_ROIAlign":
        regions = _move_absent_regions(node.inputs[1], node.name)
        return replace(node, inputs=(node.inputs[0], regions))
    if node.op == "_square_sum":
        return replace(node, op="sum", inputs=(Node.apply("square", node.name, *node.inputs),))
    if "BatchNorm" in node.op and node.operator and not node.operator.unrecognised_attrs:
        plain = replace(node, attrs={k: v for k, v in node.attrs.items() if k != "act_type"})
        if activation := node.setting("activation"):
            return Node.apply("Activation", node.name, Entry(plain), act_type=activation).node
        return plain
    return node


def _move_absent_regions(regions: Entry, name: str) -> Entry:
    """Move the regions of image -1 outside the feature map, so that ROIAlign gives 0 for them.

    Feature pyramids use such regions, and MXNet's CPU kernel leaves their output unset.
    """
    image = Node.apply("slice_axis", name, regions, axis=1, begin=0, end=1)
    box = Node.apply("slice_axis", name, regions, axis=1, begin=1, end=5)
    is_absent = Node.apply("_lesser_equal_scalar", name, image, scalar=-1)
    shift = Node.apply("_mul_scalar", name, is_absent, scalar=-1e6)
    moved = Node.apply("broadcast_add", name, box, shift)
    return Node.apply("Concat", name, Node.apply("relu", name, image), moved, dim=1, num_args=2)
