"""`Plan`: all that a worker, here or on another machine, needs to turn inputs into rows."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from mxinspect.engines.base import Engine
from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.engines.network import Network, Precision
from mxinspect.errors import InputError
from mxinspect.faces.alignment import aligned, is_plainly_no_crop
from mxinspect.faces.detector import Detector, Forward
from mxinspect.inputs.batches import Input, Piece
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.input_warnings import InputWarning, tensor_doubt
from mxinspect.inputs.types import BadSample, Reason, as_tensors
from mxinspect.media.decoding import decode
from mxinspect.media.resizing import decode_for, fit
from mxinspect.media.sampling import Sampling
from mxinspect.media.transform import Transform
from mxinspect.ops.shapes import resized
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.row_layout import RowLayout
from mxinspect.similarity import unit_length
from mxinspect.types import Array, Arrays, Shape


@dataclass(frozen=True, eq=False)
class Plan:
    recipe: Recipe
    network: Network
    precision: Precision
    transform: Transform | None
    """None when the samples are tensors, which are fed as they are."""
    layouts: dict[str, RowLayout]
    origins: dict[str, str] = field(default_factory=dict)
    """How each field of the preprocessing is known."""
    pixel_range: tuple[float, float] | None = None
    """For tensors that stand for images: the values that images would be fed as."""
    sampling: Sampling | None = None
    """None unless the run takes videos."""
    wants_crops: bool = False
    """Whether the model is known to be one for aligned faces."""

    @property
    def details(self) -> tuple[str, ...]:
        """What tells an input's rows apart; nothing if each gives just one."""
        of_faces = ("boxes", "landmarks", "scores") if self.recipe.faces else ()
        return (*of_faces, "times") if self.sampling else of_faces

    @cached_property
    def piece_shapes(self) -> tuple[Shape, ...]:
        return tuple(resized(f.shape, f.batch_axis) for f in self.network.feeds.values())

    @cached_property
    def row_shapes(self) -> dict[str, Shape]:
        return {
            name: (math.prod(layout.shape),) if self.recipe.flatten else layout.shape
            for name, layout in self.layouts.items()
        }

    def split(self, inputs: Iterable[Input], begun: Mapping[int, float]) -> Iterable[Input]:
        """With each video in parts, which is how `pieces` takes it."""
        if self.sampling and self.transform:
            return self.sampling.split(inputs, self.transform, begun)
        return inputs

    def pieces(
        self, inputs: Sequence[Input], forward: Forward | None = None
    ) -> tuple[list[Piece], dict[int, Reason]]:
        """Those of the usable inputs, in order, and why the other inputs failed.

        Finding faces needs `forward`.
        """
        pieces, failures = [], {}
        for each in inputs:
            try:
                pieces += self._pieces_of(each, forward)
            except BadSample as error:
                failures[each.position] = error.reason
        return pieces, failures

    def takes(self, piece: Piece) -> bool:
        """Whether this Plan's own engines can be fed it."""
        if piece.shapes == self.piece_shapes:
            return True
        fed = {name: (self.network.rows, *array.shape) for name, array in piece.arrays.items()}
        return isinstance(self.network, ElasticNetwork) and self.network.accepts(fed)

    def stack(self, pieces: Sequence[Piece]) -> Arrays:
        """Pieces of one shape as the network takes them: along its batch axes, and enough."""
        missing = max(0, (self.network.fixed_rows or 0) - len(pieces))
        filled = [*pieces, *[pieces[-1]] * missing]
        fed = {}
        for name, feed in self.network.feeds.items():
            rows = np.array([piece.arrays[name] for piece in filled], feed.dtype)
            fed[name] = np.ascontiguousarray(np.moveaxis(rows, 0, feed.batch_axis))
        return fed

    def passes(self, pieces: Sequence[Piece]) -> list[Arrays]:
        """All that `compute` feeds, which no engine should have to wait for."""
        fed = self.stack(pieces)
        return [fed, {name: _mirrored(x) for name, x in fed.items()}] if self.recipe.flip else [fed]

    def compute(self, engine: Engine, passes: Sequence[Arrays]) -> Arrays:
        """One float32 row for each that `stack` gave."""
        features, *mirrors = (self._forward(engine, fed) for fed in passes)
        for mirror in mirrors:
            features = {name: features[name] + rows for name, rows in mirror.items()}
        if self.recipe.l2:
            features = {name: unit_length(rows) for name, rows in features.items()}
        return {name: x.reshape(len(x), *self.row_shapes[name]) for name, x in features.items()}

    def _pieces_of(self, each: Input, forward: Forward | None) -> list[Piece]:
        names, details = list(self.network.feeds), (each.times,) if self.sampling else ()
        if self.sampling and each.sample is None:  # the end of a video
            return []
        if self.sampling and self.sampling.length and isinstance(each.sample, np.ndarray):
            return [Piece(each, {names[0]: each.sample}, details=details)]
        tensors = as_tensors(each.sample, names, self.transform is not None)
        if self.transform and tensors is None:
            if is_video(each.sample):
                raise BadSample(Reason.VIDEO_AMONG_IMAGES)
            if self.recipe.faces:
                assert forward
                return list(self._faces_of(each, self.transform, self.recipe.faces, forward))
            return [self._crop_of(each, self.transform)._replace(details=details)]
        if self.transform or tensors is None:
            raise InputError(f"Input {each.id}: images and tensors cannot be mixed in one run.")
        if missing := [name for name in names if name not in tensors]:
            raise InputError(f"Input {each.id}: {missing[0]} is missing.")
        doubts = (tensor_doubt(tensors[name], self.pixel_range) for name in names)
        doubt = next(filter(None, doubts), None)
        return [Piece(each, {name: tensors[name] for name in names}, doubt=doubt)]

    def _crop_of(self, each: Input, steps: Transform) -> Piece:
        decoded = decode_for(each.sample, steps)
        pixels, region = fit(decoded, steps)
        if isinstance(self.network, ElasticNetwork) and not self.network.fits(*pixels.shape[:2]):
            raise BadSample(Reason.SIZE_DOES_NOT_FIT)
        is_photo = self.wants_crops and is_plainly_no_crop(decoded, steps)
        doubt = decoded.doubt or (InputWarning.NOT_A_CROP if is_photo else None)
        return Piece(each, dict.fromkeys(self.network.feeds, pixels), region, doubt)

    def _faces_of(
        self, each: Input, steps: Transform, detector: Detector, forward: Forward
    ) -> Iterator[Piece]:
        photo = decode(each.sample, grey=False, exif=steps.exif)
        for box, landmarks, score in zip(*detector.find(photo, forward), strict=True):
            pixels, _ = fit(aligned(photo, landmarks, steps), steps)
            details = (box, landmarks, score, each.times)[: len(self.details)]
            yield Piece(each, dict.fromkeys(self.network.feeds, pixels), None, photo.doubt, details)

    def _forward(self, engine: Engine, fed: Arrays) -> Arrays:
        name, feed = next(iter(self.network.feeds.items()))
        rows = fed[name].shape[feed.batch_axis]
        return {
            name: self.layouts[name].rows_first(output, rows).astype(np.float32, copy=False)
            for name, output in engine.run(fed).items()
        }


def _mirrored(pixels: Array) -> Array:
    """Channels come last. NumPy would copy them three bytes at a time."""
    return cv2.flip(pixels.reshape(-1, *pixels.shape[-2:]), 1).reshape(pixels.shape)
