"""Describing the last layers before one output of a model."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.findings.role.final_layers import (
    ACTIVATION_OPS,
    PASS_THROUGH_OPS,
    find_last_layers,
    find_shuffle_factor,
    folds_steps_into_batch,
    follows_pooling,
    is_convolution,
    is_dense,
    is_final_pool,
    is_upsampling,
    skip_back_over,
    walk_back,
)
from mxinspect.findings.shape.image_strides import find_main_path
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Entry, Node
from mxinspect.ops.layout import Permutation
from mxinspect.ops.reshape import Reshaping

_MOVING = PASS_THROUGH_OPS | frozenset(
    "MakeLoss make_loss slice slice_axis slice_like SliceChannel Crop UpSampling "
    "_contrib_BilinearResize2D _contrib_dequantize".split()
)
REGRESSION_OPS = frozenset({"LinearRegressionOutput", "MAERegressionOutput"})
_AFFINE = REGRESSION_OPS | frozenset(
    "BatchNorm broadcast_add elemwise_add _npi_add _mul_scalar _div_scalar".split()
)
_BROADCASTS = ("broadcast_axis", "broadcast_like", "expand_dims")
_WIDE_POOL = 5
_STEP_CHOICE = re.compile("[sS]lice|mean|sum|max|take|Pooling|SequenceLast|Flatten")


class Squashing(StrEnum):
    """The function that turns an output's raw scores into its final values."""

    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log softmax"
    SIGMOID = "sigmoid"
    TANH = "tanh"
    ARGMAX = "argmax"


_SQUASHING_OPS = {
    **dict.fromkeys(("SoftmaxOutput", "SoftmaxActivation", "softmax"), Squashing.SOFTMAX),
    **dict.fromkeys(("sigmoid", "_npx_sigmoid", "LogisticRegressionOutput"), Squashing.SIGMOID),
    **dict.fromkeys(("tanh", "_npi_tanh"), Squashing.TANH),
    **dict.fromkeys(("argmax", "_npi_argmax", "argmax_channel"), Squashing.ARGMAX),
    "log_softmax": Squashing.LOG_SOFTMAX,
}


@dataclass(frozen=True, eq=False)
class Ending:
    """The last layers before one output. Their properties are found without input shapes."""

    checkpoint: Checkpoint
    entry: Entry

    @cached_property
    def top(self) -> Node:
        """The last node that does more than move or resize values."""
        node = self.entry.node
        while _moves_values(node):
            node = node.inputs[0].node
        return node

    @cached_property
    def squashing(self) -> Squashing | None:
        return _find_squashing(self.top)

    @cached_property
    def last_layers(self) -> list[Node]:
        """The nearest dense, convolution or pooling layers."""
        return find_last_layers(self.entry, self.checkpoint.input_dependent_nodes)

    @cached_property
    def tail(self) -> list[Node]:
        """The nodes between the last layers and the output."""
        ends, varying = set(self.last_layers), self.checkpoint.input_dependent_nodes
        return [n for n in walk_back(self.entry.node, ends.__contains__, varying) if n not in ends]

    @cached_property
    def scorer(self) -> Node | None:
        """The layer whose channels are the output's. As in SqueezeNet, a pooling may follow it."""
        layer = self.last_layers[-1] if self.last_layers else None
        if layer and is_final_pool(layer):
            layer = skip_back_over(layer.inputs[0], PASS_THROUGH_OPS | ACTIVATION_OPS).node
        return layer if layer and (is_dense(layer) or is_convolution(layer)) else None

    @cached_property
    def width(self) -> int:
        """The number of the scorer's channels, or 0 if it is unknown."""
        layer = self.scorer
        if not layer:
            return 0
        stored = self.checkpoint.shapes.get(layer.inputs[1].name) if layer.inputs[1:] else None
        size = layer.setting("num_hidden") or layer.setting("num_filter")
        return int(size or (stored[-1 if "dot" in layer.op else 0] if stored else 0))

    @cached_property
    @np.errstate(all="ignore")  # damaged biases may hold NaN or overflow
    def bias_balance(self) -> float | None:
        """The sum of the scorer's biases, divided by their length as a vector."""
        named = self.scorer.inputs_named(["bias"]) if self.scorer else {}
        name = next((entry.name for entry in named.values()), "")
        if name not in self.checkpoint.weights:
            return None
        bias = self.checkpoint.weights[name].astype(np.float64)
        length = np.linalg.norm(bias)
        return float(bias.sum() / length) if 0 < length < np.inf else None

    @property
    def is_linear(self) -> bool:
        """Whether the output is the last layer's values, at most moved, scaled or shifted."""
        return all(_moves_values(node) or node.op in _AFFINE for node in self.tail)

    @property
    def is_one_vector(self) -> bool:
        """Whether the graph shows that the output is a single vector for each input."""
        if self._is_regrouped or any(map(is_upsampling, self.tail)):
            return False
        return all(map(self._gives_vector, self.last_layers))

    @property
    def is_softmax_of_channels(self) -> bool:
        """Whether the output is a softmax over the channels, for each position on its own."""
        top = self.top
        if self.squashing not in (Squashing.SOFTMAX, Squashing.LOG_SOFTMAX):
            return False
        if top.setting("multi_output") or top.setting("mode") == "channel":
            return True
        if top.op.endswith("_div"):
            top = skip_back_over(top.inputs[1], _BROADCASTS).node
        return top.setting("axis") in (1, (1,)) and not (self._is_regrouped or self._is_flattened)

    @cached_property
    def is_spatial(self) -> bool:
        """Whether the output has a value for each position of an image."""
        ends = self.last_layers
        if not ends or not all(map(is_convolution, ends)):
            return False
        if any(map(is_upsampling, self.tail)):
            return True
        if len(ends[0].setting("kernel") or (0, 0)) < 2 or self._gives_vector(ends[0]):
            return False
        if not self._is_flattened:
            return True
        # One softmax over all the positions picks a class, as it picks a move in a board game.
        is_permuted = any(isinstance(node.operator, Permutation) for node in self.tail)
        if self.squashing is Squashing.SOFTMAX and not is_permuted:
            return False
        return self.stride < 8  # or else the convolution is likely to cover its whole input

    @cached_property
    def stride(self) -> float:
        """The distance, in image pixels, between the output's positions.

        A resize to a fixed size is taken to restore the image's own.
        """
        stride = 1.0
        for node in find_main_path(self.checkpoint, self.entry.node):
            window = node.operator.window if node.operator else None
            if "Resize" in node.op:
                if not (scale := node.setting("scale_width")):
                    break
                stride /= scale
            elif window and window.stride:
                stride *= window.stride[-1]
            else:
                stride /= find_shuffle_factor(node)
        return stride

    @cached_property
    def has_steps(self) -> bool:
        """Whether the output has a row for each step of a sequence."""
        is_folded, is_flat = False, False
        for node in find_main_path(self.checkpoint, self.entry.node):
            if node.op == "Concat" and node.setting("dim") == 0:
                return True
            if node.op == "RNN" or (node.op == "LayerNorm" and self._has_attention):
                return is_folded or not is_flat
            if node.op == "Concat" and is_folded and self.checkpoint.states:  # an unrolled RNN
                return True
            if is_convolution(node) or (node not in self.tail and _STEP_CHOICE.search(node.op)):
                return False
            is_folded |= folds_steps_into_batch(node)
            is_flat |= bool(node.setting("flatten"))
        return False

    @cached_property
    def later_readers(self) -> list[Node]:
        """The nodes of the whole graph that read the output's raw scores, such as a loss."""
        readers = self.checkpoint.graph.readers
        start = self.top.inputs[0].node if self.squashing else self.entry.node

        def list_readers(node: Node) -> list[Node]:
            return readers[node] if node is start or _moves_values(node) else []

        return [n for n in walk([start], list_readers) if n is not start and not _moves_values(n)]

    @cached_property
    def cut_off_squashing(self) -> Squashing | None:
        """The softmax or sigmoid that follows the output in the whole graph, if there is one."""
        if self.squashing or not self.is_linear:
            return None
        if any("CTC" in n.op or n.op == "softmax_cross_entropy" for n in self.later_readers):
            return Squashing.SOFTMAX
        for node in self.later_readers:
            if (found := _find_squashing(node)) and not self._precedes_weights(node):
                return Squashing.SOFTMAX if found is Squashing.LOG_SOFTMAX else found
        return None

    @cached_property
    def is_hidden(self) -> bool:
        """Whether further layers with weights follow the output in the whole graph."""
        return self._precedes_weights(self.entry.node)

    @property
    def ctc_loss(self) -> Node | None:
        return next((node for node in self.later_readers if "CTC" in node.op), None)

    @property
    def _is_regrouped(self) -> bool:
        """Whether the values may be arranged as several rows for each input."""
        return any(
            folds_steps_into_batch(node)
            or isinstance(node.operator, Permutation)
            or len(node.setting("shape") or ()) > 2
            for node in self.tail
        )

    @property
    def _is_flattened(self) -> bool:
        if self.top.op == "SoftmaxOutput" and not self.top.setting("multi_output"):
            return True
        return any(n.op == "Flatten" or len(n.setting("shape") or ()) == 2 for n in self.tail)

    def _gives_vector(self, layer: Node) -> bool:
        """Return whether one of the last layers has neither positions nor steps."""
        if is_dense(layer):
            source = skip_back_over(layer.inputs[0], PASS_THROUGH_OPS).node
            return layer.setting("flatten") is not False and not folds_steps_into_batch(source)
        varying = self.checkpoint.input_dependent_nodes
        if not follows_pooling(layer, varying):
            return False
        pools = filter(is_final_pool, walk_back(layer, is_final_pool, varying))
        return all(map(_covers_its_maps, pools))

    def _precedes_weights(self, node: Node) -> bool:
        later = self.checkpoint.graph.downstream([node]) - {node}
        return any(is_dense(each) or is_convolution(each) for each in later)

    @property
    def _has_attention(self) -> bool:
        return any(x in n.op for n in self.checkpoint.graph.nodes for x in ("batch_dot", "matmul"))


def _moves_values(node: Node) -> bool:
    is_moving = node.op in _MOVING or isinstance(node.operator, Reshaping | Permutation)
    return is_moving and bool(node.inputs)


def _covers_its_maps(pool: Node) -> bool:
    """Return whether a pooling is global, or so wide that it is unlikely to be anything else."""
    return (
        bool(pool.setting("global_pool"))
        or min(pool.setting("kernel") or [_WIDE_POOL]) >= _WIDE_POOL
    )


def _find_squashing(node: Node) -> Squashing | None:
    if not node.inputs:
        return None
    source = node.inputs[0].node
    if node.op in ("broadcast_div", "elemwise_div") and source.op == "exp":  # softmax, written out
        total = skip_back_over(node.inputs[1], _BROADCASTS)
        is_total = total.node.op == "sum" and total.node.inputs[0].node.op == "exp"
        return Squashing.SOFTMAX if is_total else None
    if node.op == "log" and _SQUASHING_OPS.get(source.op) is Squashing.SOFTMAX:
        return Squashing.LOG_SOFTMAX
    return _SQUASHING_OPS.get(node.setting("act_type") or node.op)
