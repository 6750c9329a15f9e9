"""Suggesting the layer that most people would call the embedding."""

from mxinspect.findings.family import Family, find_family
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node
from mxinspect.model import Model

CUT_ATTRIBUTE = "__cut__"
"""`export` puts it on the layers that it was asked for."""

_INERT = frozenset("Dropout _copy BlockGrad Cast amp_cast".split())
_FLATTENING = frozenset("Flatten Reshape squeeze".split())
_ACTIVATIONS = frozenset("Activation LeakyReLU relu clip".split())
_SCALING = frozenset("_mul_scalar L2Normalization".split())
_SOFTMAXES = frozenset("SoftmaxOutput SoftmaxActivation softmax".split())
_DETECTION = ("MultiBox", "Proposal", "box_nms", "ROIAlign", "ROIPooling")


def suggest_embedding(model: Model) -> Entry | None:
    """What the classifier reads, or the output itself of a model that has no classifier.

    None for a detector, a model whose outputs are maps, or one whose outputs disagree.
    """
    graph, family = model._graph, find_family(model)
    if len(graph.heads) == 1 and CUT_ATTRIBUTE in graph.heads[0].node.attrs:
        return graph.heads[0]
    if family is Family.MTCNN or any(part in n.op for n in graph.nodes for part in _DETECTION):
        return None
    found = {_behind(head, family, model._checkpoint.varying) for head in graph.heads} - {None}
    return found.pop() if len(found) == 1 else None


def _behind(head: Entry, family: Family, varying: set[Node]) -> Entry | None:
    result = _skip(head, _INERT)
    source = _skip(result, _INERT | _FLATTENING | {"BatchNorm"}).node
    is_projection = result.node.op == "BatchNorm" or family is Family.INSIGHTFACE
    if result.node.op == "L2Normalization" or (is_projection and _is_dense(source)):
        return result

    def sources(node: Node) -> list[Node]:
        return [] if _ends_head(node) else [e.node for e in node.read_inputs if e.node in varying]

    ends = [node for node in walk([result.node], sources) if _ends_head(node)]
    if len(ends) != 1:
        return None
    if _is_pooling(ends[0]):  # as in SqueezeNet, which pools its class maps
        scores = _skip(result, _INERT | _SOFTMAXES)
        return scores if _skip(scores, _FLATTENING).node is ends[0] else Entry(ends[0])
    return _features_of(ends[0], result.node)


def _features_of(classifier: Node, head: Node) -> Entry | None:
    features = _skip(classifier.inputs[0], _INERT | _SCALING)
    maker = _skip(features, _INERT | _FLATTENING).node
    # By custom, a hidden dense layer is taken before its activation, as VGG's fc7 is.
    hidden = _skip(features, _INERT | _ACTIVATIONS)
    below = _skip(hidden, frozenset({"BatchNorm"})).node
    if _is_pooling(maker):
        return features
    if _is_dense(below):
        return hidden
    if _is_dense(classifier):
        return None if maker.is_variable or _stacks_steps(features.node) else features
    # A convolution classifies only if it stands in for a dense layer.
    classifies = head.op in _SOFTMAXES and classifier.inputs[0].node.op == "Dropout"
    return hidden if classifies and below.setting("kernel") == (1, 1) else None


def _skip(entry: Entry, ops: frozenset[str]) -> Entry:
    while entry.node.op in ops and entry.node.inputs:
        entry = entry.node.inputs[0]
    return entry


def _is_dense(node: Node) -> bool:
    return node.op.endswith(("FullyConnected", "fully_connected")) and bool(node.inputs)


def _ends_head(node: Node) -> bool:
    return _is_dense(node) or _is_pooling(node) or ("conv" in node.op.lower() and bool(node.inputs))


def _stacks_steps(node: Node) -> bool:
    """Whether it folds a sequence's steps into the batch, leaving no row per input."""
    if node.op == "Concat":
        return bool(node.setting("dim") == 0)
    if node.op != "Reshape" or node.setting("shape")[:1] not in ((-1,), (-3,)):
        return False
    source = node.inputs[0].node
    return not (source.op in _ACTIVATIONS or source.setting("pool_type"))


def _is_pooling(node: Node) -> bool:
    """Whether it is the kind of pooling that ends a backbone."""
    is_average = node.setting("pool_type") == "avg" or "AdaptiveAvgPooling" in node.op
    return is_average or bool(node.setting("global_pool"))
