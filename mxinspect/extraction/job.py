"""`Job`: all that a worker, here or on another machine, needs to turn samples into rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxinspect.data.preprocessing import Preprocessing
from mxinspect.data.samples import BadSample, Item, Reason, as_tensors
from mxinspect.engines.base import Engine, EngineOptions
from mxinspect.engines.network import Network
from mxinspect.engines.placement import choose_engine
from mxinspect.errors import InputError
from mxinspect.extraction.rows import RowLayout
from mxinspect.ops.shapes import resized
from mxinspect.types import Array, Arrays, Shape


@dataclass(frozen=True)
class Postprocessing:
    pool: str | None = None
    flatten: bool = False
    flip: bool = False
    l2: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    network: Network
    layouts: dict[str, RowLayout]
    preprocessing: Preprocessing | None
    """None when the samples are tensors, which are fed as they are."""
    postprocessing: Postprocessing
    engine: str
    options: EngineOptions

    @property
    def row_shapes(self) -> dict[str, Shape]:
        flatten = self.postprocessing.flatten
        return {
            name: (math.prod(layout.shape),) if flatten else layout.shape
            for name, layout in self.layouts.items()
        }

    def load(self, items: Sequence[Item]) -> tuple[Arrays, dict[int, Reason]]:
        """The usable samples as one array per input, rows first, and why the others failed."""
        stacked = {
            name: np.empty((len(items), *resized(feed.shape, feed.batch_axis)), feed.dtype)
            for name, feed in self.network.feeds.items()
        }
        count, failures = 0, {}
        for item in items:
            try:
                for name, array in self._arrays(item, stacked).items():
                    stacked[name][count] = array
                count += 1
            except BadSample as error:
                failures[item.row] = error.reason
        return {name: array[:count] for name, array in stacked.items()}, failures

    def compute(self, engine: Engine, inputs: Arrays) -> Arrays:
        """One float32 row for each row of `inputs`."""
        features = self._forward(engine, inputs)
        if self.postprocessing.flip:
            mirrored = self._forward(engine, {name: x[:, :, ::-1] for name, x in inputs.items()})
            features = {name: rows + mirrored[name] for name, rows in features.items()}
        if self.postprocessing.l2:
            features = {name: _unit_length(rows) for name, rows in features.items()}
        shapes = self.row_shapes
        return {name: rows.reshape(len(rows), *shapes[name]) for name, rows in features.items()}

    def _arrays(self, item: Item, stacked: Arrays) -> Arrays:
        names = list(stacked)
        tensors = as_tensors(item.sample, names, self.preprocessing is not None)
        if self.preprocessing and tensors is None:
            return {names[0]: self.preprocessing.pixels(item.sample)}
        if self.preprocessing or tensors is None:
            raise InputError(f"Input {item.id}: images and tensors cannot be mixed in one run.")
        for name, batch in stacked.items():
            found = tensors[name].shape if name in tensors else "missing"
            if found != batch.shape[1:]:
                raise InputError(f"Input {item.id}: {name} is {found}, not {batch.shape[1:]}.")
        return {name: tensors[name] for name in names}

    def as_fed(self, inputs: Arrays) -> Arrays:
        """What `load` gave, with each batch axis in place and of a size that the graph takes."""
        fed = {}
        for name, feed in self.network.feeds.items():
            array = inputs[name]
            if rows := self.network.fixed_rows:  # the last row is repeated to fill the batch
                array = array[np.minimum(np.arange(rows), len(array) - 1)]
            fed[name] = np.ascontiguousarray(np.moveaxis(array, 0, feed.batch_axis))
        return fed

    def placed_on(self, devices: Sequence[str]) -> "Job":
        """With "auto" replaced by the engine that suits these devices."""
        engine = choose_engine(self.engine, self.network, devices, self.options.precision)
        return replace(self, engine=engine)

    def _forward(self, engine: Engine, inputs: Arrays) -> Arrays:
        count = len(next(iter(inputs.values())))
        rows = self.network.fixed_rows or count
        return {
            name: self.layouts[name].rows_first(output, rows)[:count].astype(np.float32, copy=False)
            for name, output in engine.run(self.as_fed(inputs)).items()
        }


def _unit_length(rows: Array) -> Array:
    """A row of zeros stays as it is."""
    flat = rows.reshape(len(rows), -1)
    norms = np.sqrt(np.square(flat, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(flat / np.where(norms == 0, 1, norms), np.float32)
