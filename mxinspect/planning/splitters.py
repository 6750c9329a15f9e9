"""Splitters turn inputs into pieces. A piece is what the network is fed to compute one row.

There is one for each kind of run. Those for frames and clips are in `video_splitters.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mxinspect.engines.elastic import ElasticNetwork
from mxinspect.errors import InputError
from mxinspect.faces.alignment import align_face, is_whole_photo
from mxinspect.faces.detector import Detector, Forward
from mxinspect.inputs.batches import DETAILS, Region, RowBatch
from mxinspect.inputs.checksums import read_and_stamp
from mxinspect.inputs.file_names import is_video
from mxinspect.inputs.input_warnings import InputWarning, find_tensor_warning
from mxinspect.inputs.reading import keeping_containers_open
from mxinspect.inputs.sources.memory import is_pil_image
from mxinspect.inputs.stamps import NO_STAMP
from mxinspect.inputs.types import (
    BadSample,
    Encoded,
    Input,
    Reason,
    as_tensors,
    get_held_bytes,
    is_encoded,
)
from mxinspect.media.decoding import Decoded, decode, decode_plain_jpeg
from mxinspect.media.large_images import holding_image
from mxinspect.media.resizing import decode_for_transform, resize_and_crop
from mxinspect.media.sampling import Sampling
from mxinspect.media.transform import Transform
from mxinspect.ndarrays.casting import fits_dtype
from mxinspect.types import Array, Arrays, Shape

_MIXED = "Input {}: images and tensors cannot be mixed in one run."
_PHOTOS_PER_CHUNK = 8
_GROUP_BYTES = 256 << 10


@dataclass(slots=True)
class Piece:
    """What the network is fed for one row, such as a crop."""

    input_id: str
    arrays: Arrays
    """By the name of the network's input, without a batch axis."""
    region: Region | None = None
    warning: InputWarning | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """The row's value in each of its Splitter's `columns`."""
    is_left_out: bool = False
    """If so, it gives no row, and only carries its warning."""

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple([array.shape for array in self.arrays.values()])


class Split(NamedTuple):
    """The pieces of some inputs, and the batch that lacks only their features."""

    pieces: list[Piece]
    batch: RowBatch

    @classmethod
    def join(cls, splits: Sequence["Split"]) -> "Split":
        pieces = [piece for split in splits for piece in split.pieces]
        return cls(pieces, RowBatch.join([split.batch for split in splits]))


class Splitter(ABC):
    """Turns inputs into pieces. It is used by several threads at once, and pickled for workers."""

    transform: Transform | None = None
    """How images are prepared. None for tensors."""
    detector: Detector | None = None
    sampling: Sampling | None = None
    """Which frames of a video are used. None unless it takes video."""
    columns: tuple[str, ...] = ()
    """The DETAILS that describe its rows. With none, each input gives exactly one row."""

    def expand(self, inputs: Iterable[Input], begun: Mapping[int, float]) -> Iterator[Input]:
        """Yield the inputs in parts that threads can split independently. Only a video has several.

        `begun` has the second at which to continue each half-finished video.
        """
        return iter(inputs)

    def take_chunk(self, parts: Iterator[Input], most: int) -> list[Input]:
        """Take as many of the next parts as one thread should split at a time."""
        return list(islice(parts, most))

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        """Return whether splitting these parts is worth sending them to another process."""
        return all(is_encoded(part.sample) for part in parts)

    def split(self, parts: Sequence[Input], forward: Forward) -> Split:
        """Turn a chunk of parts into pieces. `forward` runs a face detector."""
        pieces = list[Piece]()
        return Split(pieces, self.split_into(pieces.append, parts, forward))

    def split_into(
        self, store: Callable[[Piece], None], parts: Sequence[Input], forward: Forward
    ) -> RowBatch:
        """Pass each piece of these parts to `store`, and return their batch without features."""
        batch, details = RowBatch(), []
        with keeping_containers_open():
            for part in self._read_in_groups(parts, batch):
                try:
                    with holding_image:
                        found = self.make_pieces(part, forward)
                except BadSample as error:
                    batch.failures[part.position] = error.reason
                    continue
                for piece in found:
                    if not piece.is_left_out:
                        store(piece)
                        batch.owners.append(part.position)
                        batch.regions.append(piece.region)
                        details.append(piece.details)
                    if piece.warning:
                        batch.warnings[part.position] = piece.warning
        batch.failures = dict(sorted(batch.failures.items()))
        for name in self.columns:
            values = np.array([each[name] for each in details], DETAILS[name].base)
            batch.details[name] = values.reshape(-1, *DETAILS[name].shape)
        return batch

    def _read_in_groups(self, parts: Sequence[Input], batch: RowBatch) -> Iterator[Input]:
        """Yield the parts that can be read. Small ones are read in groups, which is faster."""
        group, size = [], 0
        for part in parts:
            batch.inputs[part.position] = part.id
            try:
                group.append(part := self.record_part(part, batch))
            except BadSample as error:
                batch.failures[part.position] = error.reason
                continue
            size += len(get_held_bytes(part.sample)) or _GROUP_BYTES
            if size >= _GROUP_BYTES:
                yield from group
                group, size = [], 0
        yield from group

    def record_part(self, part: Input, batch: RowBatch) -> Input:
        """Read a part, and return it. Put its stamp in the batch if the run is stored."""
        if is_video(part.sample) or not (part.stamp or isinstance(part.sample, str | Encoded)):
            return part
        sample, stamp = read_and_stamp(part.sample, part.stamp or NO_STAMP)
        if part.stamp:
            batch.stamps[part.position] = stamp
        return Input(part.position, part.id, sample)

    @abstractmethod
    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        """Return the pieces of one input, or of one part of a video. Raises BadSample."""


@dataclass
class TensorSplitter(Splitter):
    """Feeds each input's arrays as they are."""

    dtypes: Mapping[str, DTypeLike]
    """The type of each of the network's inputs, by name."""
    pixel_range: tuple[float, float] | None
    """The range in which images would be fed, if the network takes images."""

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        return False

    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        if (tensors := as_tensors(part.sample, list(self.dtypes), takes_images=False)) is None:
            raise InputError(_MIXED.format(part.id))
        if missing := [name for name in self.dtypes if name not in tensors]:
            raise InputError(f"Input {part.id} has no array {missing[0]}, which the model needs.")
        arrays = {name: tensors[name] for name in self.dtypes}
        if not all(fits_dtype(arrays[name], dtype) for name, dtype in self.dtypes.items()):
            raise BadSample(Reason.VALUE_DOES_NOT_FIT_INPUT_TYPE)
        warnings = (find_tensor_warning(array, self.pixel_range) for array in arrays.values())
        return [Piece(part.id, arrays, warning=next(filter(None, warnings), None))]


@dataclass
class CropSplitter(Splitter):
    """Resizes and crops each image."""

    name: str
    transform: Transform = field()
    expects_aligned_faces: bool = False
    any_size: ElasticNetwork | None = None
    """The network, if images keep their own size. It may not take every size."""

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        """Return False for images that keep their own size, as each needs its own pass anyway."""
        return not self.any_size and super().suits_processes(parts)

    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        if whole := self._region_if_unchanged:
            data, wanted = get_held_bytes(part.sample), self.transform
            pixels = decode_plain_jpeg(data, wanted.height, wanted.width, wanted.bgr)
            if pixels is not None:
                return [Piece(part.id, {self.name: pixels}, whole)]
        _check_is_image(part, self.name)
        decoded = decode_for_transform(part.sample, self.transform)
        pixels, region = resize_and_crop(decoded, self.transform)
        if self.any_size and not self.any_size.accepts_image_size(*pixels.shape[:2]):
            raise BadSample(Reason.SIZE_DOES_NOT_FIT)
        is_photo = self.expects_aligned_faces and is_whole_photo(decoded, self.transform)
        warning = decoded.warning or (InputWarning.NOT_A_CROP if is_photo else None)
        return [Piece(part.id, {self.name: pixels}, region, warning)]

    @cached_property
    def _region_if_unchanged(self) -> Region | None:
        """The region of a colour image that has the network's size, if it is fed as it is."""
        size = height, width = self.transform.height, self.transform.width
        is_resized = self.transform.compute_resized_size(height, width) != size
        return None if is_resized or self.transform.channels != 3 else Region(0, 0, width, height)


@dataclass
class DetectionSplitter(Splitter):
    """Finds the faces in each image. Its pieces describe them, and hold nothing to feed."""

    name: str
    detector: Detector = field()
    exif: bool
    columns = ("boxes", "landmarks", "scores")

    def take_chunk(self, parts: Iterator[Input], most: int) -> list[Input]:
        """Take only a few photos, so that threads share the slow face detection of one batch."""
        return super().take_chunk(parts, min(most, _PHOTOS_PER_CHUNK))

    def suits_processes(self, parts: Sequence[Input]) -> bool:
        """Return True for decoded arrays too, because the face search holds the GIL for long."""
        return not any(is_pil_image(part.sample) for part in parts)

    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        if as_tensors(part.sample, [self.name], takes_images=True):
            raise InputError(f"Input {part.id} is a tensor, but faces can be found only in images.")
        _check_is_image(part, self.name)
        photo, pieces = decode(part.sample, grey=False, exif=self.exif), []
        faces, left_out = self.detector.find_faces(photo, forward)
        for box, landmarks, score in zip(*faces, strict=True):
            details = {"boxes": box, "landmarks": landmarks, "scores": score}
            arrays = self.crop_face(photo, landmarks)
            pieces.append(Piece(part.id, arrays, None, photo.warning, details))
        if left_out:
            pieces.append(Piece(part.id, {}, warning=InputWarning.FACE_LEFT_OUT, is_left_out=True))
        return pieces

    def crop_face(self, photo: Decoded, landmarks: Array) -> Arrays:
        """Return what the network is fed for the face that has these landmarks."""
        return {}


@dataclass
class FaceSplitter(DetectionSplitter):
    """Finds the faces in each image, and aligns each of them for a face model."""

    transform: Transform = field()

    def crop_face(self, photo: Decoded, landmarks: Array) -> Arrays:
        aligned = align_face(photo, landmarks, self.transform)
        return {self.name: resize_and_crop(aligned, self.transform)[0]}


def _check_is_image(part: Input, input_name: str) -> None:
    if as_tensors(part.sample, [input_name], takes_images=True) is not None:
        raise InputError(_MIXED.format(part.id))
    if is_video(part.sample):
        raise BadSample(Reason.VIDEO_AMONG_IMAGES)
