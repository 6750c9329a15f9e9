"""Assembling the generated file: its header, its classes, `load` and `preprocess`."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mxinspect.engines.network import Network
from mxinspect.exports.source import preprocessing
from mxinspect.exports.source.bodies import Body
from mxinspect.exports.source.classes import ClassWriter, write_signature, write_train_method
from mxinspect.exports.source.engine_code import IMPORTS, find_needed_definitions
from mxinspect.exports.source.formatting import format_source, write_class, write_function
from mxinspect.exports.source.forward import translate_program
from mxinspect.exports.source.header import InputShape, list_input_shapes, write_header
from mxinspect.exports.source.ids import find_id_inputs
from mxinspect.exports.source.layout import Layout
from mxinspect.exports.source.literals import call
from mxinspect.exports.source.members import Module, collect_state
from mxinspect.exports.source.outlining import Outliner
from mxinspect.exports.source.scope import Scope
from mxinspect.exports.spec import ExportSpec
from mxinspect.planning.starting import get_whole_graph
from mxinspect.types import Array, Arrays

_WEIGHTS = 'WEIGHTS = Path(__file__).with_suffix(".safetensors")'
_LOAD = '''def load(weights: str | Path = WEIGHTS) -> Net:
    """Return the trained network, in `eval()` mode."""
    if weights == WEIGHTS:
        with safe_open(weights, "pt") as file:
            if (file.metadata() or {}).get("export_id", EXPORT_ID) != EXPORT_ID:
                raise ValueError(f"{weights} comes from another export than this file.")
    net = Net()
    net.load_state_dict(load_file(weights))
    return net.eval()'''


class TorchSource(NamedTuple):
    text: str
    state: Arrays
    """The weights, by their keys in the module's `state_dict`."""
    export_id: str
    """A hash of the source. The weights store it, so that `load` can refuse those of another."""
    layers: dict[str, list[str]]
    """The MXNet layers that each module computes, by the module's path."""
    ids: Collection[str]
    """The inputs that are integers in the source, and floats in MXNet."""


def write_source(spec: ExportSpec, network: Network, row_axes: Sequence[int] | None) -> TorchSource:
    """Return the source and weights of a network that has been through `mark_layers`.

    With `row_axes`, a graph of fixed batch size takes any number of rows, in pieces.
    """
    program = spec.image_sizes.program if spec.image_sizes else None
    scope = Scope(network, program or network.program)
    layout = Layout(get_whole_graph(spec.cut.checkpoint))
    body = Outliner(scope, layout, translate_program(scope)).build_network(list(network.feeds))
    writer, ids, transform = ClassWriter(body), find_id_inputs(scope), spec.transform
    state, layers = dict[str, Array](), dict[str, list[str]]()
    for prefix, each in body.list_bodies():
        state |= {prefix + key: x.array for key, x in collect_state(each.members).items()}
        modules = ((x, name) for x, name in each.members.items() if isinstance(x, Module))
        layers |= {prefix + name: sorted(module.layers) for module, name in modules}
    lines = writer.write_init(body)
    if layers and not body.can_train:
        lines.append("self.requires_grad_(False)")
    if transform and transform.mean_image:
        state["mean_image"] = mean = transform.get_mean_array().astype(np.float32)
        lines.append(f'self.register_buffer("mean_image", torch.zeros{mean.shape})')
    methods = [write_function("__init__(self) -> None", ["super().__init__()", *lines])]
    methods += [*_write_forward_methods(spec, body, ids, row_axes), *write_train_method(body)]
    parts = [*writer.classes, write_class("Net", methods), _LOAD]
    if transform:
        dtype = network.feeds[spec.cut.required[0].name].dtype
        parts += preprocessing.write_functions(transform, spec.layout, dtype)
    header = write_header(spec, body.arguments, ids, row_axes)
    export_id = hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
    constants = f"{_WEIGHTS}\nEXPORT_ID = {export_id!r}\nOUTPUTS = {list(network.names)!a}"
    parts = [header, IMPORTS, constants, *find_needed_definitions("\n".join(parts)), *parts]
    return TorchSource(format_source("\n\n".join(parts)), state, export_id, layers, ids.keys())


def _write_forward_methods(
    spec: ExportSpec, body: Body, ids: Mapping[str, bool], row_axes: Sequence[int] | None
) -> Iterator[str]:
    """Yield the code of `forward`, and of `forward_batch` if the batch size is fixed."""
    network, sizes = spec.network, spec.image_sizes
    shapes = list_input_shapes(spec, row_axes is not None)
    # If no size is fixed or limited, the errors of torch's layers are enough.
    is_free = sizes and (not network.fixed_rows or row_axes) and not any(sizes.limits)
    lines = [] if is_free else list(map(_write_guard, body.arguments, shapes))
    arguments = dict(zip(network.feeds, body.arguments, strict=True))
    lines += [f"{x} = {x}.float()" for name, x in arguments.items() if ids.get(name)]
    if row_axes is None:
        yield write_function(write_signature("forward", body), [*lines, *body.lines])
        return
    size, axes = network.fixed_rows, [feed.batch_axis for feed in network.feeds.values()]
    taken = (
        f"take_batch({x}, {a}, start, {size})" for x, a in zip(body.arguments, axes, strict=True)
    )
    parts = (
        [f"[x[{i}] for x in batches]" for i in range(len(row_axes))]
        if row_axes[1:]
        else ["batches"]
    )
    joined = (f"join_batches({x}, {a}, rows, {size})" for x, a in zip(parts, row_axes, strict=True))
    lines += [
        f"rows = {body.arguments[0]}.shape[{axes[0]}]",
        f"batches = [{call('self.forward_batch', *taken)} for start in range(0, rows, {size})]",
        f"return {', '.join(joined)}",
    ]
    yield write_function(write_signature("forward", body), lines)
    docstring = f'"""Run a batch of exactly {size}, as the graph requires."""'
    yield write_function(write_signature("forward_batch", body), [docstring, *body.lines])


def _write_guard(argument: str, shape: InputShape) -> str:
    sizes = [range(x, x + 1) if isinstance(x, int) else x or range(-1, 0) for x in shape]
    least, most = [x[0] for x in sizes], [x[-1] for x in sizes]
    return call("check_shape", argument, str(least), *([] if least == most else [f"up_to={most}"]))
