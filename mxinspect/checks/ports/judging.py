"""Deciding whether a port's outputs are right, and finding the last layer in which it agrees."""

from collections.abc import Iterator

import numpy as np

from mxinspect.checks.decisions import makes_decision
from mxinspect.checks.every_layer import ExposedCut
from mxinspect.checks.ports.agreement import Agreement, find_nearest
from mxinspect.checks.ports.base import PortValues
from mxinspect.checks.verify import Comparison, Difference
from mxinspect.errors import abridge
from mxinspect.findings.role.embedding import suggest_embedding
from mxinspect.findings.role.final_layers import find_logits
from mxinspect.graph.graph import walk
from mxinspect.ops.shapes import format_shape
from mxinspect.spelling import option
from mxinspect.types import Arrays

_SMALLEST_PROBABILITY = 1e-30


class PortJudge:
    """Compares the values that a model and its port gave for a few batches.

    An *ending* is a list of layers that the port may be meant to return.
    """

    def __init__(
        self, cut: ExposedCut, passes: list[tuple[Arrays, PortValues]], limit: float
    ) -> None:
        self._cut, self._passes, self._limit = cut, passes, limit
        self._ours, self._theirs = passes[0]
        self._outputs, self._inner, self._logarithms = (Agreement(limit) for _ in range(3))
        squashed = [name for name in cut.outputs if self._find_logits(name)]
        for ours, theirs in passes:
            self._outputs.add_batch(ours, theirs.outputs)
            self._inner.add_batch(ours, theirs.inner)
            probabilities = {name: ours[name] for name in squashed}
            self._logarithms.add_batch(*map(_take_logarithms, (probabilities, theirs.outputs)))

    def judge(self, port: str, is_chosen: bool) -> Comparison:
        """Compare the port with the final layers. It may end earlier, unless `is_chosen`."""
        endings = [self._cut.final] if is_chosen else list(self._list_endings())
        ending = max(endings, key=lambda x: (not self._list_wrong(x), self._has_sizes(x)))
        wrong = self._list_wrong(ending) or self._list_wrong_extras(endings)
        needed = self._list_up_to([*ending, *wrong])
        agreeing = self._list_agreeing(needed, wrong)
        first = self._find_first_divergence(agreeing, wrong)
        earlier = set(self._list_up_to([first] if first else []))
        last = next((name for name in reversed(agreeing) if name in earlier), None)
        outputs, shown = {x for each in endings for x in each}, {*agreeing, *ending, *wrong, first}
        differences = [
            self._compare_layer(name, name in wrong or name == first, outputs, ending)
            for name in self._cut.outputs
            if name in shown
        ]
        broken = (x for x in needed if any(np.isnan(ours[x]).any() for ours, _ in self._passes))
        notes = (
            self._explain_failure(ending, wrong, last) if wrong else self._list_unchecked(ending)
        )
        return Comparison(
            port,
            f"the model's {abridge(ending)}",
            self._limit,
            differences,
            ignores_input=not wrong and self._ignores_input(ending, needed),
            first_not_finite=next(broken, None),
            last_agreeing=None if last == first else last,
            notes=list(notes),
        )

    def _list_endings(self) -> Iterator[list[str]]:
        """Yield the model's outputs, their logits, and its embedding."""
        cut = self._cut
        yield cut.final
        yield [self._find_logits(name) or name for name in cut.final]
        if (embedding := suggest_embedding(cut.view)) and embedding.entry in cut.names:
            yield [cut.names[embedding.entry]]

    def _find_logits(self, name: str) -> str | None:
        logits = find_logits(self._cut.outputs[name])
        return self._cut.names.get(logits) if logits else None

    def _list_wrong(self, ending: list[str]) -> list[str]:
        """Return the layers that the port does not return under their names, or else in order."""
        wrong, remaining = [], list(self._theirs.outputs)
        for name in ending:
            named = [x for x in self._theirs.outputs if self._cut.aliases.get(x, x) == name]
            found = next((x for x in named or remaining if x in self._outputs.matches[name]), None)
            if found is None:
                wrong.append(name)
                continue
            if not named:
                del remaining[: remaining.index(found) + 1]
            if (logits := self._find_logits(name)) and not self._logits_agree(logits, name):
                wrong.append(logits)
        return wrong

    def _logits_agree(self, logits: str, output: str) -> bool:
        """Return whether the logits agree too. A softmax near 0 or 1 can hide large errors."""
        size = self._ours[logits].size
        can_be_seen = sum(array.size == size for array in self._theirs.inner.values()) > 1
        return bool(
            self._inner.matches[logits] if can_be_seen else self._logarithms.matches[output]
        )

    def _list_wrong_extras(self, endings: list[list[str]]) -> list[str]:
        """Return a layer of another ending that has the size of an unmatched port output."""
        sizes = {self._theirs.outputs[name].size for name in self._list_unmatched_outputs()}
        alike = [x for ending in endings for x in ending if self._ours[x].size in sizes]
        return [name for name in alike if not self._outputs.matches[name]][-1:] or alike[:1]

    def _list_unmatched_outputs(self) -> list[str]:
        matched = {x for name in self._ours for x in self._outputs.matches[name]}
        return [name for name in self._theirs.outputs if name not in matched]

    def _has_sizes(self, ending: list[str]) -> bool:
        sizes = {array.size for array in self._theirs.outputs.values()}
        return all(self._ours[name].size in sizes for name in ending)

    def _list_up_to(self, names: list[str]) -> list[str]:
        """Return these layers and all that lead to them, apart from the inputs, in graph order."""
        found, outputs = set(walk(names, self._cut.list_sources)), self._cut.outputs
        return [name for name in outputs if name in found and outputs[name].node.operator]

    def _list_agreeing(self, layers: list[str], wrong: list[str]) -> list[str]:
        """Return the layers that the port also computes. Constant layers may match by chance."""
        nodes = [self._cut.outputs[name].node for name in wrong]
        after_wrong = self._cut.graph.downstream(nodes).difference(nodes)
        return [
            name
            for name in layers
            if self._inner.matches[name] and self._varies(name)
            if self._cut.outputs[name].node not in after_wrong
        ]

    def _find_first_divergence(self, agreeing: list[str], wrong: list[str]) -> str | None:
        """Return the first layer on the way to a wrong one from which no agreeing layer follows.

        An earlier layer that has no match was merely fused with its neighbours.
        """
        right = set(self._list_up_to(agreeing))
        candidates = self._list_up_to(wrong) if self._theirs.inner else wrong
        return next(
            (x for x in candidates if x in wrong or (x not in right and self._varies(x))), None
        )

    def _varies(self, name: str) -> bool:
        """Return whether a layer differs between batches or, given one batch, between positions."""
        arrays = [ours[name] for ours, _ in self._passes]
        others = arrays[1:] or [np.roll(arrays[0], 1)]
        return any(not np.array_equal(arrays[0], other) for other in others)

    def _ignores_input(self, ending: list[str], needed: list[str]) -> bool:
        """Return whether all checked layers are constant, in which case agreement proves little."""
        logits = (x for x in map(self._find_logits, ending) if x and self._inner.matches[x])
        return (
            any(self._varies(found.name) for found in self._cut.required)
            and not any(map(self._varies, [*ending, *logits]))
            and not any(makes_decision(self._cut.outputs[name].node) for name in needed)
        )

    def _compare_layer(
        self, name: str, diverges: bool, outputs: set[str], ending: list[str]
    ) -> Difference:
        if diverges:
            is_output = name in ending or (name in outputs and self._inner.matches[name])
            values = [x.outputs if is_output else x.inner for _, x in self._passes]
            other, distance = find_nearest([ours[name] for ours, _ in self._passes], values)
        else:
            other, distance = (self._outputs if name in ending else self._inner).get_closest(name)
        return Difference(name, False, distance.error, distance.cosine, diverges, other)

    def _list_unchecked(self, ending: list[str]) -> Iterator[str]:
        if left := self._list_unmatched_outputs():
            yield (
                "These outputs of the port were not checked, because they match no layer of the "
                f"model: {abridge(left)}."
            )
        graph = self._cut.view.graph
        own = {graph.labels[entry] for entry in graph.heads if entry.node.operator}
        if own.issuperset(ending) and (missing := sorted(own.difference(ending))):
            yield f"These outputs of the model were not checked: {abridge(missing)}."

    def _explain_failure(
        self, ending: list[str], wrong: list[str], last: str | None
    ) -> Iterator[str]:
        outputs, steps = self._theirs.outputs, list(self._theirs.inner)
        if wrong[0] in ending and all(self._outputs.matches[name] for name in ending):
            yield (
                "The port returns the right values, but in another order or under other names. "
                "If that is intended, list the layers in the port's order with "
                f"{option('--layer')}."
            )
            return
        if last:
            place = max(map(steps.index, self._inner.matches[last]))
            found = "is the last layer that agrees"
            if last in wrong:
                found = "is computed correctly, but the port returns another value"
            after = f" Its next step is {steps[place + 1]}." if steps[place + 1 :] else ""
            yield f"{last} {found}. In the port it is {steps[place]}.{after}"
        elif steps:
            yield (
                "No earlier layer agrees. Check the port's weights, the input that it expects, "
                "and that it includes any normalisation that the graph does."
            )
        else:
            yield "The port's intermediate values are not visible, so the fault cannot be located."
        others = [
            x for x in self._list_up_to(ending) if self._outputs.matches[x] and x not in ending
        ]
        if others and self._varies(others[-1]) and not self._list_unmatched_outputs():
            advice = f"If that is intended, pass {option('--layer', others[-1])}."
            yield f"The port returns {others[-1]}. {advice}"
        elif not self._has_sizes(ending):
            ours = abridge(format_shape(self._ours[name].shape) for name in ending)
            theirs = abridge(format_shape(array.shape) for array in outputs.values())
            yield f"The port returns {theirs or 'no tensor'}, but the model returns {ours}."


def _take_logarithms(arrays: Arrays) -> Arrays:
    floats = {name: x for name, x in arrays.items() if x.dtype.kind == "f"}
    return {
        name: np.log(np.maximum(x.astype(float), _SMALLEST_PROBABILITY))
        for name, x in floats.items()
    }
