"""`Extractor`: a model's layers, computed on the chosen devices."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.api.pieces import ExtractOptions, configure_pieces
from mxinspect.engines.network import Network, Precision
from mxinspect.engines.resources import Resources
from mxinspect.errors import InputError, UsageError
from mxinspect.inputs.batches import Input, Rows, concatenate
from mxinspect.inputs.opening import Inputs, iterate
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.int8.calibration import SAMPLE_SIZE, calibrated, fitted
from mxinspect.planning.plan import Plan
from mxinspect.planning.planner import TensorShapes, plan, suited, takes_videos, tensor_shapes
from mxinspect.planning.recipe import Recipe
from mxinspect.running.batch import Batch, ByLayer, numbered, regrouped, watched
from mxinspect.running.session import Session
from mxinspect.types import Arrays, Layers, PathLike, Shape, ShapeOption

_SHAPES_KEPT = 4


class Extractor:
    """Computes `layers` of `model`. Use it as a context manager, which frees the devices.

    With no layers it takes a cut model's outputs, or a whole model's suggested embedding.
    `batch_size` is per device. `shape` is the input's shape, or a dict of them by name.
    `preset` and `preprocess` say how images become inputs; the graph decides by default.
    `pool`, `flip`, `l2` and `flatten` apply in that order, to `embed` and `batches` only.

    `faces` is a RetinaFace detector, which makes each face a row: those that score `min_score`
    (0.8) at `detect_size` (1280 px), and of them the `max_faces` largest. A video gives a row
    `every` so many seconds.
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
        faces: Model | PathLike | None = None,
        min_score: float | None = None,
        max_faces: int | None = None,
        detect_size: int | None = None,
        every: float | None = None,
    ) -> None:
        given = locals()
        options = cast(
            ExtractOptions, {name: given[name] for name in ExtractOptions.__annotations__}
        )
        self._cut, recipe, resources = configure_pieces(model, layers, options)
        self._recipe, self._session = recipe, Session(resources)
        self._plan = lru_cache(_SHAPES_KEPT)(partial(_plan, self._cut, recipe, resources))
        self._networks = deque[Network](maxlen=_SHAPES_KEPT)
        self._precision = Precision(recipe.precision)
        self._calibration: Precision | None = None

    @property
    def layers(self) -> list[str]:
        """The full output names, which key every result."""
        return list(self._cut.outputs)

    @property
    def preprocess(self) -> Preprocess | None:
        """All that is done to images, inferred or given. None if the model takes none."""
        transform = (
            self._plan(None, self._recipe.every).transform if self._cut.takes_images else None
        )
        return transform.as_preprocess() if transform else None

    def forward(self, inputs: Mapping[str, ArrayLike]) -> Arrays:
        """One pass on exactly these tensors, on the first device."""
        if not isinstance(inputs, Mapping):
            raise UsageError('Pass the tensors by input name, as in forward({"data": tensor}).')
        arrays = self._cut.select({name: np.asarray(x) for name, x in inputs.items()})
        network = self._network_for({name: array.shape for name, array in arrays.items()})
        fed = {
            name: np.ascontiguousarray(arrays[name], f.dtype) for name, f in network.feeds.items()
        }
        precision = fitted(self._precision, network, [fed])  # no other pass's ranges may fit
        return ByLayer(self._session.forward(network, precision, fed), self._cut.aliases)

    def batches(self, inputs: Inputs) -> Iterator[Batch]:
        """Stream the results in input order.

        `inputs` is a folder, list, record file or archive, or any iterable of paths, encoded
        bytes, arrays or PIL images. An unusable image gives a row of NaN and a warning.
        """
        videos = takes_videos(self._cut, self._recipe)
        remaining = iterate(inputs, self._cut.image_shape, videos=videos)
        if not (
            head := list(islice(remaining, SAMPLE_SIZE if self._precision.needs_calibration else 1))
        ):
            return
        planned = self._plan_for(head)
        found = _reporting(watched(self._session.run(planned, chain(head, remaining))))
        if planned.details:
            batches = numbered(found)
        else:
            batches = (
                Batch([*x.inputs], [*x.inputs.values()], x.per_input(), x.failures) for x in found
            )
            if size := self._session.resources.batch_size:
                batches = regrouped(batches, size)
        for batch in batches:
            yield replace(batch, features=ByLayer(batch.features, self._cut.aliases))

    def embed(self, inputs: Inputs) -> Arrays:
        """All the rows of `batches`, as one array per layer."""
        parts = [batch.features for batch in self.batches(inputs)]
        if not parts:
            raise InputError("There are no inputs to embed.")
        return ByLayer(concatenate(parts), self._cut.aliases)

    def close(self) -> None:
        """Free the devices. Using the Extractor again takes them anew."""
        self._session.close()
        self._session = Session(self._session.resources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        usual, path = vars(Recipe()), self._cut.checkpoint.symbol_path
        chosen = [
            f"{key}={x!r}" for key, x in vars(self._recipe).items() if str(x) != str(usual[key])
        ]
        where = ", ".join(self._session.resources.devices)
        return f"<Extractor {path} on {where}: {', '.join([*self.layers, *chosen])}>"

    def _plan_for(self, head: list[Input]) -> Plan:
        first = head[0].sample
        every = suited(self._cut, self._recipe, first).every
        found = self._plan(tensor_shapes(self._cut, first), every)
        if self._calibration:
            return replace(found, precision=self._calibration)
        found = calibrated(found, head, self._session.resources)
        if len(head) == SAMPLE_SIZE:  # fewer cannot speak for later inputs
            self._calibration = found.precision
        return found

    def _network_for(self, shapes: Mapping[str, Shape]) -> Network:
        for network in self._networks:
            if network.feeds.keys() == shapes.keys() and network.accepts(shapes):
                return network
        network = self._cut.bind(shapes)
        # A single row can change ranks, through squeeze for instance.
        self._networks.append(replace(network, pinned=True) if network.rows == 1 else network)
        return self._networks[-1]


def _plan(
    cut: Cut, recipe: Recipe, resources: Resources, shapes: TensorShapes, every: float | None
) -> Plan:
    return plan(cut, replace(recipe, every=every), resources, shapes)


def _reporting(found: Iterator[Rows]) -> Iterator[Rows]:
    for rows in found:
        outcome = "; its row is NaN" if rows.details is None else ""
        for position, reason in rows.failures.items():
            log.warning("Input %s failed (%s)%s.", rows.inputs[position], reason, outcome)
        yield rows
