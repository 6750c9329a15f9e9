"""Finding where a model first goes wrong, and saying so in plain words."""

from collections.abc import Iterator, Mapping

import numpy as np

from mxinspect.checks.decisions import makes_decision
from mxinspect.checks.every_layer import ExposedCut
from mxinspect.checks.probe.measuring import Measured
from mxinspect.checks.probe.pixel_ranges import BetterRange
from mxinspect.checks.probe.results import LayerStatistics
from mxinspect.errors import abridge
from mxinspect.findings.pixels.misfit import combine_misfits
from mxinspect.graph.graph import walk
from mxinspect.graph.node import Node
from mxinspect.inspection.health import check_weights

# A layer's largest value rarely grows a thousandfold in a healthy network.
_JUMP = 1e6
_HARMFUL = "nan", "infinity", "huge", "negative_variance"
_WEIGHTS_NAMED = 3
_GOOD_FIT, _POOR_FIT = 0.5, 1.0
_HIGH_MISFIT, _MISFIT_JUMP = 3, 4
_VALUES_TO_JUDGE = 32  # with fewer, a healthy channel behind a ReLU may well be 0 in all of them


class Diagnosis:
    """The faults that the statistics of a model's layers show."""

    def __init__(
        self, cut: ExposedCut, measured: Measured, layers: Mapping[str, LayerStatistics]
    ) -> None:
        self._cut, self._measured, self._layers = cut, measured, layers
        self._inputs_differ = any(x.name in measured.varying for x in cut.required)
        self.first_not_finite = self._find_first_not_finite()
        self.first_constant = self._find_first_constant()
        faults = [cut.outputs[x].node for x in (self.first_not_finite, self.first_constant) if x]
        self._before_faults = self._list_layers_before(faults)
        problems = check_weights(cut.checkpoint).warnings if cut.weights else []
        self._damage = [x for x in problems if x.name in cut.weights and x.kind in _HARMFUL]
        damaged = {problem.name for problem in self._damage}
        # A damaged weight spoils the misfit of all later layers, whatever the inputs are like.
        faults += [node for node in cut.graph.variables if node.name in damaged]
        misfits = [x.batchnorm_misfit for x in self._list_layers_before(faults)]
        known = [misfit for misfit in misfits if misfit is not None]
        self.misfit = combine_misfits(known) if known else None
        self._has_faults = bool(faults)

    def describe_faults(self) -> Iterator[str]:
        """Yield a sentence or two for each kind of fault, or one that says it was not found."""
        yield self._describe_not_finite()
        for problem in self._damage[:_WEIGHTS_NAMED]:
            yield f"The weight {problem.name} is damaged: {problem.message}."
        if self._damage[_WEIGHTS_NAMED:]:
            yield (
                f"The weights have {len(self._damage):,} such problems in total. `mxinspect "
                "params MODEL` lists them all."
            )
        yield from self._describe_jump()
        yield self._describe_constant()
        yield from self._describe_dead_channels()
        yield from self._describe_misfit_jump()

    def describe_fit(self, better: BetterRange | None) -> Iterator[str]:
        """Yield whether the inputs resemble the training data, and which flags fit better."""
        if self.misfit is None:
            where = " before the fault" if self._has_faults else ""
            yield (
                f"No BatchNorm{where} could be measured, so it is unknown whether these inputs "
                "resemble the training data."
            )
        else:
            fit = "resemble" if self.misfit < _GOOD_FIT else "partly resemble"
            fit = "do not resemble" if self.misfit >= _POOR_FIT else fit
            yield (
                f"These inputs, as preprocessed, {fit} the training data: their BatchNorm misfit "
                f"is {self.misfit:.3g} (under {_GOOD_FIT} is good, and over {_POOR_FIT:g} is poor)."
            )
        if better:
            # The verdict is also written into the page of `view`, so it always gives flags.
            yield (
                "Another pixel range fits much better: it lowers the misfit of the first layers "
                f"from {better.present_misfit:.3g} to {better.misfit:.3g}. Its command-line flags "
                f"are {better.preset.format_flags()}."
            )

    def _list_layers_before(self, faults: list[Node]) -> list[LayerStatistics]:
        """Return the layers that depend on none of these nodes. The others only repeat a fault."""
        after = self._cut.graph.downstream(faults)
        return [x for x in self._layers.values() if self._cut.outputs[x.name].node not in after]

    def _find_first_not_finite(self) -> str | None:
        """Return the first layer that is not finite, preferring one that spoils an output."""
        bad = self._measured.first_bad_input
        on_the_way = set(
            walk(
                [name for name in self._cut.final if name in bad],
                lambda name: [x for x in self._cut.list_sources(name) if x in bad],
            )
        )
        return next((name for name in self._layers if name in (on_the_way or bad)), None)

    def _find_first_constant(self) -> str | None:
        cut, measured = self._cut, self._measured
        for name, layer in self._layers.items():
            is_lost = not measured.varying.isdisjoint(cut.list_sources(name))
            # A healthy argmax or comparison may give the same answer for every input.
            is_exempt = layer.not_finite or makes_decision(cut.outputs[name].node)
            if is_lost and name not in measured.varying and not is_exempt:
                return name
        return None

    def _describe_not_finite(self) -> str:
        if not (name := self.first_not_finite):
            return "Every layer is finite."
        bad = self._measured.first_bad_input
        text = (
            f"{name} is the first layer that holds NaN or infinity. The first input that "
            f"causes it is {bad[name]}."
        )
        if bad.keys() & self._cut.final:
            return text
        return f"{text} The model's outputs are still finite."

    def _describe_jump(self) -> Iterator[str]:
        """Yield a note on the first layer whose values are vastly larger than its inputs."""
        sizes = {x.name: max(-(x.min or 0), x.max or 0) for x in self._layers.values()}
        for layer in self._before_faults:
            before = max((sizes[name] for name in self._cut.list_sources(layer.name)), default=None)
            # Only positive values count, as an attention mask is hugely negative on purpose.
            if before is not None and (layer.max or 0) > _JUMP * max(before, 1):
                yield f"The values jump from {before:.3g} to {layer.max:.3g} in {layer.name}."
                return

    def _describe_constant(self) -> str:
        if not self._inputs_differ:
            return "Pass two different inputs to see whether every layer depends on its input."
        if not (name := self.first_constant):
            finite = " with finite values" if self.first_not_finite else ""
            return f"No layer{finite} is the same for every input."
        text = f"{name} is the first layer that is the same for every input."
        if self._measured.varying.isdisjoint(self._cut.final):
            return f"{text} The model's output ignores the input."
        return f"{text} The output still depends on the input, by another path."

    def _describe_dead_channels(self) -> Iterator[str]:
        statistics, cut = self._measured.statistics, self._cut
        shares = {
            x.name: x.dead_channels / x.channels
            for x in self._before_faults
            if x.dead_channels and x.channels and cut.outputs[x.name].node.operator
            if statistics[x.name].count.min() >= _VALUES_TO_JUDGE
        }
        if not shares:
            return

        def describe(name: str) -> str:
            layer, numbers = self._layers[name], np.flatnonzero(statistics[name].is_dead)
            listed = abridge(map(str, numbers), 8)
            noun = "channel" if len(numbers) == 1 else "channels"
            return f"{name}: {layer.dead_channels} of {layer.channels} ({noun} {listed})"

        first, worst = next(iter(shares)), max(shares, key=shares.__getitem__)
        largest = "" if worst == first else f" The largest share is in {describe(worst)}."
        yield f"Dead channels first appear in {describe(first)}.{largest}"

    def _describe_misfit_jump(self) -> Iterator[str]:
        """Yield a note on the first BatchNorm that fits much worse than all earlier ones."""
        worst = None
        for layer in self._before_faults:
            if (misfit := layer.batchnorm_misfit) is None:
                continue
            if worst is not None and misfit > max(_HIGH_MISFIT, _MISFIT_JUMP * worst):
                yield (
                    f"The BatchNorm misfit jumps from at most {worst:.3g} to {misfit:.3g} in "
                    f"{layer.name}. Check its stored statistics, and the weights just before it."
                )
                return
            worst = max(worst or 0, misfit)
