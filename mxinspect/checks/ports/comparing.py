"""Comparing a port with its model, and finding the last layer in which they agree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mxinspect.checkpoint.view import View
from mxinspect.checks.decisions import makes_decision
from mxinspect.checks.every_layer import ExposedCut, open_layer_values
from mxinspect.checks.ports.agreement import Agreement, find_nearest
from mxinspect.checks.ports.base import Port, PortValues
from mxinspect.checks.trial_inputs import TRIAL_INPUTS, choose_trial_inputs
from mxinspect.checks.verify import TOLERANCES, Comparison, Difference
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, abridge
from mxinspect.findings.role.embedding import suggest_embedding
from mxinspect.findings.role.final_layers import PASS_THROUGH_OPS, skip_back_over
from mxinspect.graph.graph import walk
from mxinspect.inputs.opening import Inputs
from mxinspect.inspection.distance import Distance
from mxinspect.ops.shapes import format_shape
from mxinspect.planning.recipe import Recipe
from mxinspect.running.run import open_run
from mxinspect.types import Arrays, Layers


def compare_with_port(
    view: View,
    inputs: Inputs | None,
    layers: Layers,
    recipe: Recipe,
    resources: Resources,
    port: Port,
    tolerance: float | None,
) -> Comparison:
    """Check that a port's outputs are `layers`. If they are not, find where it goes astray."""
    if not layers and set(port.output_names) <= set(view.graph.labels.values()):
        layers = list(port.output_names)
    cut = ExposedCut(view, layers, recipe.shape)
    given, recipe = choose_trial_inputs(cut, recipe, inputs)
    passes = []
    with open_run(cut, recipe, resources, given) as run:
        values, pieces = open_layer_values(run)
        for piece in islice(pieces, TRIAL_INPUTS):
            ours, fed = values.compute(piece), values.feed(piece)
            if values.plan.splitter.transform:
                name, (pixels,) = cut.required[0].name, fed.values()
                passes.append((ours, port.run({name: ours[name]}, pixels)))
            else:
                passes.append((ours, port.run(fed, None)))
    if pieces.failed:
        raise InputError(f"{pieces.failed} of the first inputs failed.")
    limit = TOLERANCES["fp32"] if tolerance is None else tolerance
    endings = [cut.final] if layers else list(_list_endings(cut))
    return _Trials(cut, passes, limit).judge(port.name, endings)


def _list_endings(cut: ExposedCut) -> Iterator[list[str]]:
    """Yield the layers at which a port may end: the outputs, their logits, or the embedding."""
    yield cut.final
    yield [_find_logits(cut, name) or name for name in cut.final]
    if (embedding := suggest_embedding(cut.view)) and embedding.entry in cut.names:
        yield [cut.names[embedding.entry]]


def _find_logits(cut: ExposedCut, name: str) -> str | None:
    """Return what a final softmax or sigmoid reads, or None if the layer is neither."""
    node = skip_back_over(cut.outputs[name], PASS_THROUGH_OPS).node
    is_squashed = re.search("softmax|sigmoid|logistic", node.setting("act_type") or node.op.lower())
    return cut.names.get(node.inputs[0]) if is_squashed else None


@dataclass
class _Trials:
    """The values of the model and of the port, for each input."""

    cut: ExposedCut
    passes: list[tuple[Arrays, PortValues]]
    limit: float

    def __post_init__(self) -> None:
        self._outputs, self._inner = Agreement(self.limit), Agreement(self.limit)
        self._ours, self._theirs = self.passes[0]
        for ours, theirs in self.passes:
            self._outputs.add_input(ours, theirs.outputs)
            self._inner.add_input(ours, theirs.inner)

    def judge(self, port: str, endings: list[list[str]]) -> Comparison:
        """Compare the port with the ending that it agrees with, or else that it has the size of."""
        ending = max(endings, key=lambda x: (not self._list_wrong(x), self._has_sizes(x)))
        wrong, needed = self._list_wrong(ending), self._list_earlier(ending)
        # A layer that is all zeros, say, agrees by chance.
        agreeing = [x for x in needed if self._inner.matches[x] and self._is_informative(x)]
        settled = set(self._list_earlier(agreeing))
        astray = (x for x in self._list_earlier(wrong) if x not in settled or x in wrong)
        first = next((x for x in astray if self._is_informative(x) or x in wrong), None)
        before = set(self._list_earlier([first] if first else []))
        last = next((x for x in reversed(agreeing) if x in before), None)
        listed = {*agreeing, *ending, *wrong, first}
        differences = [
            self._compare_layer(x, x in ending, x in wrong or x == first)
            for x in needed
            if x in listed
        ]
        broken = (x for x in needed if any(np.isnan(ours[x]).any() for ours, _ in self.passes))
        return Comparison(
            port,
            f"the model's {abridge(ending)}",
            self.limit,
            differences,
            ignores_input=not wrong and self._ignores_input(ending, needed),
            first_not_finite=next(broken, None),
            last_agreeing=last,
            notes=list(self._explain(ending, wrong, last)),
        )

    def _list_wrong(self, ending: list[str]) -> list[str]:
        """Return the layers of an ending that the port does not return, and wrong logits."""
        wrong = [name for name in ending if not self._outputs.matches[name]]
        if self._theirs.inner:  # a softmax that is nearly 0 or 1 everywhere hides large errors
            logits = (_find_logits(self.cut, name) for name in ending)
            wrong += [name for name in logits if name and not self._inner.matches[name]]
        return wrong

    def _has_sizes(self, ending: list[str]) -> bool:
        sizes = {array.size for array in self._theirs.outputs.values()}
        return all(self._ours[name].size in sizes for name in ending)

    def _list_earlier(self, names: list[str]) -> list[str]:
        """Return these layers and all that lead to them, apart from the inputs, in graph order."""
        found = set(walk(names, self.cut.list_sources))
        return [x for x, entry in self.cut.outputs.items() if x in found and entry.node.operator]

    def _is_informative(self, name: str) -> bool:
        """Tell whether a layer differs between inputs or, with a single input, between places."""
        arrays = [ours[name] for ours, _ in self.passes]
        others = arrays[1:] or [np.roll(arrays[0], 1)]
        return any(not np.array_equal(arrays[0], other) for other in others)

    def _ignores_input(self, ending: list[str], needed: list[str]) -> bool:
        nodes = [self.cut.outputs[name].node for name in needed]
        inputs_differ = any(self._is_informative(found.name) for found in self.cut.required)
        scores = (_find_logits(self.cut, name) or name for name in ending)
        is_constant = not any(map(self._is_informative, scores))
        return inputs_differ and is_constant and not any(map(makes_decision, nodes))

    def _compare_layer(self, name: str, is_output: bool, diverges: bool) -> Difference:
        found: tuple[str | None, Distance]
        if diverges:
            values = [theirs.outputs if is_output else theirs.inner for _, theirs in self.passes]
            found = find_nearest([ours[name] for ours, _ in self.passes], values)
        else:
            found = (self._outputs if is_output else self._inner).get_closest(name)
        counterpart, distance = found
        return Difference(name, False, distance.error, distance.cosine, diverges, counterpart)

    def _explain(self, ending: list[str], wrong: list[str], last: str | None) -> Iterator[str]:
        outputs, steps = self._theirs.outputs, list(self._theirs.inner)
        if not wrong:
            matched = {x for name in self._ours for x in self._outputs.matches[name]}
            if left := [name for name in outputs if name not in matched]:
                yield f"No layer equals the port's {abridge(left)}, so that is not checked."
            return
        if last:
            place = max(map(steps.index, self._inner.matches[last]))
            after = f" Its next step is {steps[place + 1]}." if steps[place + 1 :] else ""
            yield f"{last} is the last layer that agrees. In the port it is {steps[place]}.{after}"
        elif steps:
            yield "No earlier layer agrees. Check the port's weights, and the input that it takes."
        others = [x for x in self._ours if self._outputs.matches[x] and x not in ending]
        if others and self._is_informative(others[-1]):
            yield f"The port returns {others[-1]}. If it should, pass --layer {others[-1]}."
        elif not self._has_sizes(ending):
            ours = abridge(format_shape(self._ours[name].shape) for name in ending)
            theirs = abridge(format_shape(array.shape) for array in outputs.values())
            yield f"The port returns {theirs or 'no tensor'}, where the model has {ours}."
