"""`Extractor`: a model's layers, computed on the chosen devices."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.data.preprocessing import Preprocess
from mxinspect.data.samples import Item
from mxinspect.data.sources import Inputs, stream
from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.devices import cpu_budget
from mxinspect.engines.network import Network
from mxinspect.engines.placement import choose_devices, choose_engine, engine_class
from mxinspect.errors import InputError, UsageError
from mxinspect.extraction.batch import Batch, regrouped, watched
from mxinspect.extraction.binding import Cut, Layers, default_layers
from mxinspect.extraction.calibration import SAMPLE_SIZE, calibrated, with_ranges
from mxinspect.extraction.job import Job, Postprocessing
from mxinspect.extraction.pipeline import Pipeline
from mxinspect.extraction.planning import Planner
from mxinspect.model import Model, require_model
from mxinspect.notices import log
from mxinspect.types import Arrays, Shape, ShapeOption

# With fewer, some CPUs would have no pass of their own, so all of them share each pass.
_INPUTS_PER_CPU = 4


class Extractor:
    """Computes `layers` of `model`. Use it as a context manager, which frees the devices.

    With no layers it takes a cut model's outputs, or a whole model's suggested embedding.
    `batch_size` is per device. `shape` is the input's shape, or a dict of them by name.
    `preset` and `preprocess` say how images become inputs; the graph decides by default.
    `pool`, `flip`, `l2` and `flatten` apply in that order, to `embed` and `batches` only.
    """

    def __init__(
        self,
        model: Model,
        layers: Layers = None,
        *,
        gpus: Sequence[int] | Literal["all"] | None = None,
        devices: Sequence[str] | None = None,
        engine: str = "auto",
        precision: str = "fp32",
        batch_size: int | None = None,
        shape: ShapeOption = None,
        preset: str | None = None,
        preprocess: Preprocess | None = None,
        pool: Literal["avg", "max"] | None = None,
        flip: bool = False,
        l2: bool = False,
        flatten: bool = False,
        winograd: bool = True,
        gpu_memory_fraction: float | None = None,
        allow_soft_placement: bool = False,
        log_placement: bool = False,
    ) -> None:
        require_model(model)
        if not isinstance(preprocess, Preprocess | None):
            raise UsageError("preprocess must be a mxinspect.Preprocess.")
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"The batch size must be at least 1, not {batch_size}.")
        if pool not in (None, "avg", "max"):
            raise UsageError(f"pool must be avg or max, not {pool}.")
        if gpu_memory_fraction is not None and not 0 < gpu_memory_fraction <= 1:
            raise UsageError("The GPU memory fraction must be above 0 and at most 1.")
        self._planner = Planner(
            Cut(model, layers or default_layers(model), shape),
            preset,
            preprocess or Preprocess(),
            Postprocessing(pool, flatten, flip, l2),
            engine,
            EngineOptions(precision, cpu_budget(), batch_size, winograd, gpu_memory_fraction),
        )
        self._devices = choose_devices(gpus, devices, allow_soft_placement)
        self._log_placement = log_placement
        self._calibrated: EngineOptions | None = None
        self._forward_engines: list[Engine] = []
        self._pipelines: dict[object, Pipeline] = {}

    @property
    def layers(self) -> list[str]:
        """The full output names, which key every result."""
        return list(self._planner.cut.outputs)

    def forward(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """One pass on exactly these tensors, on the first device."""
        if not isinstance(inputs, Mapping):
            raise UsageError('Pass the tensors by input name, as in forward({"data": tensor}).')
        arrays = self._planner.cut.select({name: np.asarray(x) for name, x in inputs.items()})
        engine = self._forward_engine(arrays)
        return engine.run(_typed_for(engine.network, arrays))

    def batches(self, inputs: Inputs) -> Iterator[Batch]:
        """Stream the results in input order.

        `inputs` is a folder, list, record file or archive, or any iterable of paths, encoded
        bytes, arrays or PIL images. An unusable image gives a row of NaN and a warning.
        """
        items = stream(inputs)
        options = self._planner.options
        sample_size = SAMPLE_SIZE if options.precision == "int8" else 0
        head = list(islice(items, max(_INPUTS_PER_CPU * options.cpus, sample_size)))
        if not head:
            return
        with self._pipeline_for(head) as pipeline:
            size = options.batch_size or pipeline.batch_size
            for batch in regrouped(watched(pipeline.run(chain(head, items))), size):
                for row, name in zip(batch.rows, batch.ids, strict=True):
                    if reason := batch.failures.get(row):
                        log.warning("Input %s failed (%s); its row is NaN.", name, reason)
                yield batch

    def embed(self, inputs: Inputs) -> Arrays:
        """All the rows of `batches`, as one array per layer."""
        parts = [batch.features for batch in self.batches(inputs)]
        if not parts:
            raise InputError("There are no inputs to embed.")
        return {name: np.concatenate([part[name] for part in parts]) for name in self.layers}

    def close(self) -> None:
        """Free the devices. Using the Extractor again takes them anew."""
        while self._pipelines:
            self._pipelines.popitem()[1].close()
        while self._forward_engines:
            self._forward_engines.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _forward_engine(self, arrays: Arrays) -> Engine:
        shapes = {name: array.shape for name, array in arrays.items()}
        for engine in self._forward_engines:
            if _accepts(engine.network, shapes) and not engine.options.ranges:
                return engine
        network, options = self._planner.cut.bind(shapes), self._planner.options
        if network.rows == 1:  # a single row can change ranks, through squeeze for instance
            network = replace(network, pinned=True)
        if len(self._forward_engines) > 1:
            self._forward_engines.pop(0).close()
        name = choose_engine(self._planner.engine, network, self._devices, options.precision)
        if options.precision == "int8":  # each pass has its own ranges, as no other's may fit it
            options = with_ranges(options, network, [_typed_for(network, arrays)])
        self._forward_engines.append(engine_class(name)(network, self._devices[0], options))
        return self._forward_engines[-1]

    @contextmanager
    def _pipeline_for(self, head: list[Item]) -> Iterator[Pipeline]:
        """`head` is the start of the inputs, and all of them if they are few."""
        kind = str(self._planner.tensor_shapes(head[0].sample)), self._are_many(len(head))
        if kind not in self._pipelines:
            job = self._planner.job_for(head[0].sample)
            if job.options.precision == "int8":
                job = replace(job, options=self._calibrated or calibrated(job, head)[0].options)
                if not self._calibrated and len(head) < SAMPLE_SIZE:  # too few to speak for others
                    with closing(self._start(job, len(head))) as pipeline:
                        yield pipeline
                    return
                self._calibrated = job.options
            self._pipelines[kind] = self._start(job, len(head))
        yield self._pipelines[kind]

    def _are_many(self, count: int) -> bool:
        return count >= _INPUTS_PER_CPU * self._planner.options.cpus

    def _start(self, job: Job, count: int) -> Pipeline:
        """`count` is the number of inputs, as far as it is known."""
        options = replace(job.options, many_inputs=self._are_many(count))
        job = replace(job, options=options).placed_on(self._devices)
        where = f"{job.engine} on {', '.join(self._devices)} in {job.options.precision}"
        log.info("Computing %s with %s.", ", ".join(self.layers), where)
        pipeline = Pipeline(job, self._devices)
        if self._log_placement:
            log.warning("%s", "\n".join(pipeline.placement()))
        return pipeline


def _typed_for(network: Network, arrays: Arrays) -> Arrays:
    return {name: np.ascontiguousarray(arrays[name], f.dtype) for name, f in network.feeds.items()}


def _accepts(network: Network, shapes: Mapping[str, Shape]) -> bool:
    feeds = network.feeds
    if all(shapes[name] == feed.shape for name, feed in feeds.items()):
        return True
    name, first = next(iter(feeds.items()))
    if network.fixed_rows or len(shapes[name]) != len(first.shape):
        return False
    rows = shapes[name][first.batch_axis]
    return rows > 1 and all(shapes[name] == feed.shape_at(rows) for name, feed in feeds.items())
