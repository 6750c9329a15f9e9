"""Recognising the model families whose conventions are known."""

from enum import StrEnum

from mxinspect.model import Model


class Family(StrEnum):
    INSIGHTFACE = "insightface"
    UNKNOWN = "unknown"


def find_family(model: Model) -> Family:
    nodes = model._checkpoint.graph.nodes
    scalars = [(n.op, n.operator.settings.get("scalar")) for n in nodes if n.operator]
    if {("_minus_scalar", 127.5), ("_mul_scalar", 0.0078125)} <= set(scalars):
        return Family.INSIGHTFACE
    return Family.UNKNOWN
