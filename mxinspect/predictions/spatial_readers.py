"""The Readers whose answers have a place in the image: boxes, masks and keypoints."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mxinspect.findings.role.endings import Ending, Squashing
from mxinspect.findings.role.family import Family, find_family
from mxinspect.findings.role.final_layers import is_convolution, walk_back
from mxinspect.media.transform import Transform
from mxinspect.predictions.readers import Names, Reader, Row, get_class_name, to_short_floats
from mxinspect.predictions.results import Detection, Keypoint, Prediction, Segment, Segmentation
from mxinspect.predictions.selection import Selection
from mxinspect.types import Array, Shape


@dataclass
class BoxReader(Reader):
    """Reads a detector's rows of a class, a score and four corners, from one output or three."""

    layers: list[str]
    names: Names
    selection: Selection
    transform: Transform | None
    are_shares: bool
    """Whether corners run from 0 to 1, rather than in the pixels that were fed."""

    def read_prediction(self, row: Row) -> Prediction:
        columns = (row.outputs[layer] for layer in self.layers)
        table = np.hstack([column.reshape(len(column), -1) for column in columns])
        table = table[table[:, 0] >= 0]  # the rest is padding
        table = table[self.selection.pick_best(table[:, 1], top=None, min_score=0.5)]
        corners = table[:, 2:].reshape(-1, 2).astype(float)
        if row.placement is not None and self.transform:  # those of tensors stay as they are
            shares = corners if self.are_shares else corners / _find_fed_size(row, self.transform)
            corners = _place_points(shares.clip(0, 1), row.placement)
        found = zip(table[:, 0], to_short_floats(table[:, 1]), corners.reshape(-1, 4), strict=True)
        boxes = [
            Detection(int(index), get_class_name(self.names, int(index)), score, (*box.tolist(),))
            for index, score, box in found
        ]
        return Prediction(row.id, boxes=boxes)


@dataclass
class MapReader(Reader):
    """The base of the Readers for an output that has a map for each class or keypoint."""

    layer: str
    ending: Ending
    names: Names
    selection: Selection
    transform: Transform | None
    flattened_shape: Shape | None
    """The shape of the maps, if the output has merged their rows and columns."""

    def _read_maps(self, row: Row) -> Array:
        output = row.outputs[self.layer]
        return arrange_maps(output.reshape(self.flattened_shape or output.shape), self.ending)

    def _place_maps(self, row: Row, maps: Array) -> Array:
        """Return the matrix from the maps' cells to the pixels of the original image."""
        if row.placement is None or not self.transform:
            return np.eye(2, 3)
        cells = np.array(maps.shape[:0:-1])
        # Convolutions without padding, as in the first U-Net, leave out a border.
        covered = cells * self.ending.stride / _find_fed_size(row, self.transform)
        covered = covered.clip(0, 1) if self._loses_border else np.ones(2)
        (across, down), (left, top) = covered / cells, (1 - covered) / 2
        return np.asarray(row.placement @ [[across, 0, left], [0, down, top], [0, 0, 1]])

    @cached_property
    def _loses_border(self) -> bool:
        nodes = walk_back(self.ending.entry.node, lambda _: False)
        wide = (n for n in nodes if is_convolution(n) and max(n.setting("kernel") or [1]) > 1)
        is_padded = all(any(n.setting("pad") or [0]) for n in wide if "Deconv" not in n.op)
        return not (is_padded or any("Resize" in node.op for node in nodes))


class MaskReader(MapReader):
    """Reads the best class of each pixel."""

    def read_prediction(self, row: Row) -> Prediction:
        maps = self._read_maps(row)
        mask = self._choose_classes(maps)
        shares = np.bincount(mask.ravel()) / mask.size
        segments = [
            Segment(index, get_class_name(self.names, index), round(float(shares[index]), 6))
            for index in self.selection.pick_best(shares, top=None)
            if shares[index]
        ]
        mask = mask.astype(np.min_scalar_type(len(shares) - 1))
        found = Segmentation(segments, mask, self._place_maps(row, maps))
        return Prediction(row.id, segmentation=found)

    def _choose_classes(self, maps: Array) -> Array:
        if self.ending.squashing is Squashing.ARGMAX:
            return np.asarray(maps[0], np.int64)
        is_marked = maps.max(axis=0) > (0 if self.ending.is_linear else 0.5)
        if len(maps) == 1:
            return np.asarray(is_marked, np.int64)
        if has_independent_classes(self.ending):
            return np.where(is_marked, maps.argmax(axis=0), len(maps))
        return np.asarray(maps.argmax(axis=0))


class KeypointReader(MapReader):
    """Reads the peak of each heat map."""

    def read_prediction(self, row: Row) -> Prediction:
        maps = self._read_maps(row)
        cells = np.array([*map(_find_peak, maps)]) + self._offset_in_cell
        points = _place_points(cells, self._place_maps(row, maps))
        peaks = maps.max(axis=(1, 2))
        scores = to_short_floats(peaks)
        keypoints = [
            Keypoint(n, get_class_name(self.names, n), scores[n], *points[n].tolist())
            for n in sorted(self.selection.pick_best(peaks, top=None))
        ]
        return Prediction(row.id, keypoints=keypoints)

    @cached_property
    def _offset_in_cell(self) -> float:
        """The point in a cell that a peak means: the top left in GluonCV, and else the centre."""
        is_gluon = find_family(self.ending.checkpoint) in (Family.GLUON, Family.GLUONCV_EXPORT)
        return 0 if is_gluon else 0.5


def arrange_maps(output: Array, ending: Ending) -> Array:
    """Return a row of an output as channels × height × width."""
    output = output.reshape((1, 1, *output.shape)[-3:])
    width = 1 if ending.squashing is Squashing.ARGMAX else ending.width
    return np.moveaxis(output, 2, 0) if output.shape[2] == width != len(output) else output


def has_independent_classes(ending: Ending) -> bool:
    """Return whether each class has a sigmoid of its own, so that a pixel may have no class."""
    return Squashing.SIGMOID in (ending.squashing, ending.cut_off_squashing)


def _find_peak(heat: Array) -> tuple[float, float]:
    """Return x and y of the hottest cell, moved a quarter cell towards its hotter neighbours."""
    y, x = divmod(int(heat.argmax()), heat.shape[1])

    def refine(line: Array, place: int) -> float:
        if not 0 < place < len(line) - 1:
            return place
        slope = float(line[place + 1]) - float(line[place - 1])
        return place + 0.25 * float(np.sign(slope))

    return refine(heat[y], x), refine(heat[:, x], y)


def _find_fed_size(row: Row, transform: Transform) -> tuple[int, int]:
    """Return the width and height of the image that the network was fed."""
    if not transform.native or row.placement is None:
        return transform.width, transform.height
    width, height = (round(math.hypot(*side)) for side in row.placement.T[:2])
    return transform.compute_resized_size(height, width)[::-1]


def _place_points(points: Array, placement: Array) -> Array:
    return np.asarray(np.round(points @ placement[:, :2].T + placement[:, 2], 2))
