"""Normalisation that the graph itself applies to its input."""

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role

# Operators that move or convert the input without rescaling it.
_NEUTRAL = frozenset(
    "_copy BlockGrad Cast amp_cast transpose SwapAxis Reshape Flatten expand_dims squeeze reverse "
    "Pad _image_resize _image_crop _contrib_BilinearResize2D _contrib_quantize_v2 "
    "_npi_transpose _np_transpose _npx_reshape _np_reshape".split()
)
_SIGNS = {
    op: sign
    for sign, ops in {
        "-": "_minus_scalar broadcast_sub elemwise_sub _npi_subtract_scalar _npi_subtract",
        "+": "_plus_scalar broadcast_add elemwise_add _npi_add_scalar _npi_add",
        "*": "_mul_scalar broadcast_mul elemwise_mul _npi_multiply_scalar _npi_multiply",
        "/": "_div_scalar broadcast_div elemwise_div _npi_true_divide_scalar _npi_true_divide",
    }.items()
    for op in ops.split()
}
_NORMALISERS = frozenset(
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm InstanceNorm "
    "_image_normalize _image_to_tensor".split()
)


def describe_normalisation(checkpoint: Checkpoint) -> str | None:
    """Return the graph's own input normalisation as a formula, or None if it has none.

    Examples are `(data - 127.5) * 0.0078125` and `bn_data(data)`. This does not imply raw pixels:
    Gluon's ResNet v2 has a BatchNorm on normalised images.
    """
    steps = find_normalisers(checkpoint)
    if not steps:
        return None
    text = checkpoint.list_variables(Role.DATA)[0]
    is_sum = False
    for node in steps:
        sign = _SIGNS.get(node.op)
        if sign is None:
            text = f"{node.name}({text})"
        else:
            text = f"({text})" if is_sum and sign in "*/" else text
            text = f"{text} {sign} {_format_constant(node)}"
        is_sum = sign in ("+", "-")
    return text


def find_normalisers(checkpoint: Checkpoint) -> list[Node]:
    """Return the nodes that shift or scale the first input before anything else reads it."""
    graph, roles = checkpoint.graph, checkpoint.roles
    steps = []
    current = next((node for node in graph.variables if roles[node.name] is Role.DATA), None)
    while current and len(readers := graph.readers[current]) == 1:
        (current,) = readers
        alone = sum(entry.node in checkpoint.input_dependent_nodes for entry in current.inputs) == 1
        if alone and (current.op in _SIGNS or current.op in _NORMALISERS):
            steps.append(current)
        elif current.op not in _NEUTRAL:
            break
    # GluonCV's VGG detectors multiply by init_scale alone, to undo part of the caller's scaling.
    is_one_product = [node.op for node in steps] == ["broadcast_mul"]
    return [] if is_one_product and _format_constant(steps[0]).endswith("init_scale") else steps


def _format_constant(node: Node) -> str:
    scalar = node.setting("scalar")
    return node.inputs[-1].node.name if scalar is None else f"{scalar:.9g}"
