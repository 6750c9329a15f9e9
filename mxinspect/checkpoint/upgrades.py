"""The changes that MXNet 1.9.1 makes to each node of an older symbol file as it loads it."""

from mxinspect.graph.node import Entry, Node
from mxinspect.ops.base import HINTS, Operator, Unknown

CURRENT_VERSION = 10901
UNVERSIONED = 800

_STATISTICS = {3: '["zero", {}]', 4: '["one", {}]'}
# By operator and input position.
_INITIALISERS = {
    "BatchNorm": _STATISTICS,
    "BatchNorm_v1": _STATISTICS,
    "CuDNNBatchNorm": _STATISTICS,
    "_contrib_BatchNormWithReLU": _STATISTICS,
    "_contrib_SyncBatchNorm": _STATISTICS,
    "LeakyReLU": {1: '["Constant", {"value": 0.25}]'},
    "UpSampling": {1: '["bilinear", {}]'},
    "IdentityAttachKLSparseReg": {1: '["zero", {}]'},
}
# These attributes are renamed whatever the file's version.
_RENAMED = {
    "_sg_mkldnn_conv": {"with_relu": "with_act", "with_postsum_relu": "with_postsum_act"},
    "_sg_mkldnn_fully_connected": {"with_relu": "with_eltwise"},
}


def upgrade_attrs(op: str, attrs: dict[str, str], version: int) -> dict[str, str]:
    if op in _RENAMED:
        attrs = {_RENAMED[op].get(key, key): value for key, value in attrs.items()}
    if version < CURRENT_VERSION:
        attrs = {key: value for key, value in attrs.items() if key not in HINTS} | {
            f"__{key}__": attrs[key] for key in HINTS if key in attrs
        }
    if version < 905 and op in ("argmin", "argmax") and attrs.get("axis") == "-1":
        return {key: value for key, value in attrs.items() if key != "axis"}
    return attrs


def upgrade_inputs(
    name: str, op: str, operator: Operator, attrs: dict[str, str], inputs: list[Entry], version: int
) -> None:
    """Add the inputs that old files omit, and move each variable's attributes onto it."""
    if version >= CURRENT_VERSION or isinstance(operator, Unknown):
        return
    for key in [key for key in attrs if key.endswith(HINTS)]:
        for slot, entry in zip(operator.inputs, inputs, strict=False):
            hint = key.removeprefix(f"{slot}_")
            if hint in HINTS and entry.node.is_variable:
                _get_mutable_attrs(entry)[f"__{hint}__"] = attrs.pop(key)
                break
    if version < 900:  # auxiliary states were not written as inputs
        inputs += [
            Entry(Node(f"{name}_{slot}" if name else slot, attrs=dict(attrs)))
            for slot in operator.inputs[len(inputs) :]
        ]
    if version < 904:
        for position, initialiser in _INITIALISERS.get(op, {}).items():
            if position < len(inputs) and inputs[position].node.is_variable:
                _get_mutable_attrs(inputs[position]).setdefault("__init__", initialiser)


def _get_mutable_attrs(variable: Entry) -> dict[str, str]:
    """Return a variable's attributes, which may be changed only while its graph is being read."""
    assert isinstance(variable.node.attrs, dict)
    return variable.node.attrs
