"""`Extractor`: a model's layers, computed on the chosen devices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.data.preprocessing import Preprocess
from mxinspect.data.samples import Sample, as_tensors
from mxinspect.data.sources import Inputs, stream
from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.devices import cpu_budget
from mxinspect.engines.network import Network
from mxinspect.engines.placement import choose_devices, choose_engine, engine_class
from mxinspect.errors import InputError, UsageError, abridge
from mxinspect.extraction.binding import Cut, Layers, default_layers
from mxinspect.extraction.job import Job, Postprocessing
from mxinspect.extraction.pipeline import Batch, Pipeline
from mxinspect.extraction.presets import choose_preprocessing
from mxinspect.extraction.rows import find_rows
from mxinspect.extraction.wrapping import pooled, taking_pixels
from mxinspect.findings.inputs import Origin
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.types import Arrays, Shape, ShapeOption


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
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"The batch size must be at least 1, not {batch_size}.")
        if pool not in (None, "avg", "max"):
            raise UsageError(f"pool must be avg or max, not {pool}.")
        if gpu_memory_fraction is not None and not 0 < gpu_memory_fraction <= 1:
            raise UsageError("The GPU memory fraction must be above 0 and at most 1.")
        self._cut = Cut(model, layers or default_layers(model), shape)
        self._devices = choose_devices(gpus, devices, allow_soft_placement)
        self._engine = engine
        self._options = EngineOptions(
            precision, cpu_budget(), batch_size, winograd, gpu_memory_fraction
        )
        self._preset, self._preprocess = preset, preprocess or Preprocess()
        self._postprocessing = Postprocessing(pool, flatten, flip, l2)
        self._log_placement = log_placement
        self._forward_engines: list[Engine] = []
        self._pipelines: dict[object, Pipeline] = {}

    @property
    def layers(self) -> list[str]:
        """The full output names, which key every result."""
        return list(self._cut.outputs)

    def forward(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """One pass on exactly these tensors, on the first device."""
        arrays = self._needed({name: np.asarray(value) for name, value in inputs.items()})
        engine = self._forward_engine({name: array.shape for name, array in arrays.items()})
        feeds = engine.network.feeds
        return engine.run({n: np.ascontiguousarray(a, feeds[n].dtype) for n, a in arrays.items()})

    def batches(self, inputs: Inputs) -> Iterator[Batch]:
        """Stream the results in input order.

        `inputs` is a folder, list, record file or archive, or any iterable of paths, encoded
        bytes, arrays or PIL images. An unusable image gives a row of NaN and a warning.
        """
        items = stream(inputs)
        first = next(items, None)
        if first is None:
            return
        for batch in self._pipeline_for(first.sample).run(chain([first], items)):
            for row, name in zip(batch.rows, batch.ids, strict=True):
                if row in batch.failures:
                    log.warning("Input %s failed (%s); its row is NaN.", name, batch.failures[row])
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

    def _needed(self, arrays: Arrays) -> Arrays:
        names = [found.name for found in self._cut.inputs]
        if missing := [name for name in names if name not in arrays]:
            raise InputError(
                f"{abridge(self.layers)} needs the input {abridge(missing)}, "
                f"but was given {abridge(arrays) or 'none'}."
            )
        return {name: arrays[name] for name in names}

    def _forward_engine(self, shapes: dict[str, Shape]) -> Engine:
        for engine in self._forward_engines:
            if _accepts(engine.network, shapes):
                return engine
        network = self._cut.bind(shapes)
        if network.rows == 1:  # a single row can change ranks, through squeeze for instance
            network = replace(network, pinned=True)
        if len(self._forward_engines) > 1:
            self._forward_engines.pop(0).close()
        name = choose_engine(self._engine, network, self._devices, self._options.precision)
        self._forward_engines.append(engine_class(name)(network, self._devices[0], self._options))
        return self._forward_engines[-1]

    def _tensor_shapes(self, sample: Sample) -> dict[str, Shape] | None:
        """The input shapes that samples like this one imply; None for an image."""
        inputs = self._cut.inputs
        if not inputs:
            raise UsageError(f"{abridge(self.layers)} does not depend on any input.")
        takes_images = len(inputs) == 1 and (inputs[0].layout is not None or not inputs[0].shape)
        tensors = as_tensors(sample, [found.name for found in inputs], takes_images)
        if tensors is None:
            return None
        shapes = {}
        for found, tensor in zip(inputs, self._needed(tensors).values(), strict=True):
            axis = found.batch_axis
            rows = found.shape[axis] if found.shape else 1
            implied = (*tensor.shape[:axis], rows, *tensor.shape[axis:])
            shapes[found.name] = (found.origin is Origin.GIVEN and found.shape) or implied
        return shapes

    def _pipeline_for(self, sample: Sample) -> Pipeline:
        key = str(self._tensor_shapes(sample))
        if key not in self._pipelines:
            self._pipelines[key] = Pipeline(self._job_for(sample), self._devices)
        return self._pipelines[key]

    def _job_for(self, sample: Sample) -> Job:
        """Plan a run over samples like this one."""
        preprocessing = None
        if shapes := self._tensor_shapes(sample):
            if self._postprocessing.flip or self._preset or self._preprocess != Preprocess():
                raise UsageError(
                    "These inputs are tensors, which are fed as they are. "
                    "Flipping and preprocessing apply to images, such as uint8 arrays."
                )
            network = self._cut.bind(shapes)
        else:
            image, *others = self._cut.inputs
            if others:
                raise InputError(
                    f"{abridge(self.layers)} needs {abridge(found.name for found in others)} as "
                    f"well as {image.name}. Pass an .npz with an array for each, or cut earlier."
                )
            preprocessing = choose_preprocessing(
                self._cut.model, image, self._preset, self._preprocess
            )
            sizes = {
                "N": image.shape[0] if image.shape else 1,
                "C": preprocessing.channels,
                "H": preprocessing.height,
                "W": preprocessing.width,
            }
            layout = image.layout or "NCHW"
            bound = self._cut.bind({image.name: tuple(sizes[axis] for axis in layout)})
            network = taking_pixels(bound, preprocessing, channels_first=layout == "NCHW")

        engine = choose_engine(self._engine, network, self._devices, self._options.precision)
        exact = replace(self._options, precision="fp32", winograd=False, batch_size=None)
        layouts = find_rows(network, lambda: engine_class(engine)(network, self._devices[0], exact))
        if self._postprocessing.pool:
            network, layouts = pooled(network, layouts, self._postprocessing.pool)
        self._announce(network, engine)
        return Job(network, layouts, preprocessing, self._postprocessing, engine, self._options)

    def _announce(self, network: Network, engine: str) -> None:
        where = f"{engine} on {', '.join(self._devices)} in {self._options.precision}"
        log.info("Computing %s with %s.", ", ".join(self.layers), where)
        if self._log_placement:
            for node in network.graph.computed:
                if not node.is_variable:
                    log.warning("%s: %s", node, where)


def _accepts(network: Network, shapes: Mapping[str, Shape]) -> bool:
    feeds = network.feeds
    if all(shapes[name] == feed.shape for name, feed in feeds.items()):
        return True
    name, first = next(iter(feeds.items()))
    if network.fixed_rows or len(shapes[name]) != len(first.shape):
        return False
    rows = shapes[name][first.batch_axis]
    return rows > 1 and all(shapes[name] == feed.shape_at(rows) for name, feed in feeds.items())
