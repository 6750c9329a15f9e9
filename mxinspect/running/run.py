"""The one path from inputs to rows. Every command that runs a model goes through it.

    Source ─▶ Input ─▶ Splitter ─▶ Pieces ─▶ EnginePool ─▶ RowBatch

A Run takes these steps in order, each only when its result is first needed:

1. Open the inputs, and look at the first one.
2. Plan: choose the preprocessing and the Splitter, and bind the network to their shapes.
3. Calibrate, if the precision is int8.
4. Compute: split the inputs into pieces, run the network on batches of them, and yield the rows.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from itertools import chain, islice, tee

from mxinspect.cpus import limit_cpus
from mxinspect.engines.network import Precision
from mxinspect.engines.placement import choose_engine
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError
from mxinspect.inputs.batches import RowBatch
from mxinspect.inputs.opening import (
    Inputs,
    NoInputs,
    Videos,
    count_listed_inputs,
    open_inputs,
    open_source,
)
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import Input, Sample
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import SAMPLE_SIZE, calibrate, pick_evenly
from mxinspect.planning.listed_faces import describe_taken_images
from mxinspect.planning.plan import Plan
from mxinspect.planning.planner import Planner
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece, Split
from mxinspect.running.remote.dispatch import Dispatcher, Transport
from mxinspect.running.remote.processes import Processes, is_worth_processes
from mxinspect.running.reporting import log_warnings
from mxinspect.running.session import Session
from mxinspect.types import PathLike


@contextmanager
def open_run(
    cut: Cut, recipe: Recipe, resources: Resources, inputs: Inputs, root: PathLike | None = None
) -> Iterator["Run"]:
    """Open a run of the cut's layers on these inputs, and free its devices afterwards."""
    with Session(resources) as session:
        yield Run(Planner(cut, recipe, resources.engine), session, inputs, root)


def list_inputs(
    cut: Cut,
    recipe: Recipe,
    inputs: Inputs,
    root: PathLike | None = None,
    lists_videos: bool | None = None,
) -> Source:
    """List all the inputs at once, for a caller of `open_run` that must know them in advance.

    `lists_videos` says whether videos among photos are inputs even if the recipe samples none.
    """
    taken = describe_taken_images(cut, recipe)
    return open_source(inputs, root, taken, _choose_videos(cut, recipe, lists_videos))


class Run:
    """One pass over some inputs. An Extractor makes many, which share a Planner and a Session."""

    def __init__(
        self, planner: Planner, session: Session, inputs: Inputs, root: PathLike | None = None
    ) -> None:
        cut, recipe = planner.cut, planner.recipe
        self.cut, self.recipe, self.session, self.planner = cut, recipe, session, planner
        # Calibration samples the whole list, and a run for faces looks for any video in it.
        needs_list = recipe.precision == "int8" or recipe.faces
        if needs_list and isinstance(inputs, str | os.PathLike | list | tuple):
            inputs = list_inputs(cut, recipe, inputs, root)
        taken = describe_taken_images(cut, recipe)
        self._opened = open_inputs(inputs, root, taken, _choose_videos(cut, recipe))
        opened = self._opened
        self._count = len(opened) if isinstance(opened, Source) else count_listed_inputs(inputs)
        self._first = self._find_typical_sample()

    def peek_inputs(self, count: int) -> list[Input]:
        """Return the first few inputs, without taking them away from the run."""
        if isinstance(self._opened, Source):
            return list(self._opened.inputs(range(min(count, len(self._opened)))))
        if not (head := list(islice(self._opened, count))):
            raise NoInputs
        self._opened = chain(head, self._opened)
        return head

    @cached_property
    def plan(self) -> Plan:
        """How inputs like the first one become rows."""
        with limit_cpus(self.session.resources.cpus):
            return self.planner.plan_rows(self._first)

    @cached_property
    def feeding_plan(self) -> Plan:
        """How such inputs are fed, for a caller that wants layers which may have no rows."""
        with limit_cpus(self.session.resources.cpus):
            return self.planner.plan_feeding(self._first)

    @cached_property
    def calibration_inputs(self) -> list[Input]:
        """The inputs that int8 is calibrated on: evenly spread ones, or the first of a stream."""
        if isinstance(source := self._opened, Source):
            return list(source.inputs(pick_evenly(range(len(source)), SAMPLE_SIZE)))
        return self.peek_inputs(SAMPLE_SIZE)

    @cached_property
    def precision(self) -> Precision:
        """The plan's precision, calibrated if need be. Set it to reuse an earlier calibration."""
        plan = self.plan
        if not plan.precision.needs_calibration:
            return plan.precision
        choose_engine(plan.network, "int8", self.session.resources)  # refuse before the work
        with limit_cpus(self.session.resources.cpus):
            rows = 0 if plan.splitter.columns else self._count
            return calibrate(plan, self.split_for_calibration(plan), rows)

    def split_for_calibration(self, plan: Plan) -> list[Piece]:
        """Return the pieces of `calibration_inputs`. A video contributes only its first frames."""
        inputs = self.calibration_inputs
        found = self.split_inputs(plan, inputs, -(-SAMPLE_SIZE // len(inputs))).pieces
        if not (pieces := list(filter(plan.accepts, found))):
            problem = "has a detectable face" if plan.splitter.detector else "could be read"
            raise InputError(f"int8 cannot be calibrated: none of the sampled inputs {problem}.")
        return pieces

    def split_inputs(self, plan: Plan, inputs: Sequence[Input], parts_per_video: int = 1) -> Split:
        """Return what the network would be fed for a few inputs, without running it."""
        splits = []
        with Session(self.session.resources) as session:  # it only runs a face detector
            for each in inputs:
                parts = islice(session.expand(plan, [each], {}), parts_per_video)
                splits += [session.split(plan, [part]) for part in parts]
        return Split.join(splits)

    def split_all(self, plan: Plan) -> Iterator[Split]:
        """Yield what the network would be fed for each input in turn, or each part of a video."""
        for part in self.session.expand(plan, self._iterate_inputs(), {}):
            yield self.session.split(plan, [part])

    def compute_batches(self) -> Iterator[RowBatch]:
        """Yield the rows of all the inputs, in their order."""
        plan = self._get_calibrated_plan()
        return log_warnings(self.session.run(plan, self._iterate_inputs(), count=self._count))

    def compute_by_input(self) -> Iterator[tuple[Input, RowBatch]]:
        """Yield each input in turn, with a batch of all its rows."""
        plan, (fed, echoed), parts = self._get_calibrated_plan(), tee(self._iterate_inputs()), []
        for batch in log_warnings(self.session.run(plan, fed, count=self._count)):
            for position in batch.inputs:
                parts.append(batch.select(position))
                if batch.span_of(position).is_last:
                    yield next(echoed), RowBatch.join(parts)
                    parts = []

    def compute_for_storing(
        self, source: Source, positions: Sequence[int], begun: Mapping[int, float]
    ) -> Iterator[RowBatch]:
        """Yield the rows of some of the inputs with their stamps, in any order.

        The work may go to other processes or to a Ray cluster. `begun` has the second at which to
        continue each half-finished video.
        """
        plan, session = self._get_calibrated_plan(), self.session
        resources = session.resources
        transport: Transport
        if resources.ray:
            from mxinspect.running.remote.cluster import Cluster

            transport = Cluster(plan, source, resources, resources.ray)
        elif is_worth_processes(plan, source, resources, len(positions)):
            transport = Processes(plan, source, resources)
        else:
            inputs = source.stamped_inputs(positions)
            return log_warnings(session.run(plan, inputs, begun, len(positions)))
        session.call_on_close(transport.close)
        dispatcher = Dispatcher(transport, session.status, bool(plan.splitter.sampling))
        return log_warnings(dispatcher.run(positions, begun))

    def _find_typical_sample(self) -> Sample:
        """Return the sample to plan for. If rows are per face anyway, any video is taken too."""
        if not isinstance(source := self._opened, Source):
            return self.peek_inputs(1)[0].sample
        if self.recipe.faces and (video := source.find_video()) and find_spec("av"):
            return video
        return next(source.samples([source.find_typical_row()]))

    def _get_calibrated_plan(self) -> Plan:
        return replace(self.plan, precision=self.precision)

    def _iterate_inputs(self) -> Iterator[Input]:
        opened = self._opened
        return opened.inputs(range(len(opened))) if isinstance(opened, Source) else opened


def _choose_videos(cut: Cut, recipe: Recipe, lists_videos: bool | None = None) -> Videos:
    """Decide whether videos count as inputs when they lie among images."""
    if recipe.every or cut.takes_clips:
        return Videos.TAKE
    is_wanted = bool(recipe.faces) if lists_videos is None else lists_videos
    return Videos.AMONG_IMAGES if is_wanted else Videos.SKIP
