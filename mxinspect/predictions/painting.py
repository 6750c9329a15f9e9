"""Painting a Prediction onto its image."""

import colorsys

import cv2
import numpy as np
from PIL import Image, ImageDraw

from mxinspect.fonts import fit_text_to_font
from mxinspect.predictions.results import (
    Detection,
    Face,
    Prediction,
    Segmentation,
    format_steps,
    list_answers,
)
from mxinspect.types import Array

_SMALLEST_SIDE = 256  # a digit is enlarged to hold its label
_GOLDEN_RATIO = 0.618
_MOST_CAPTIONS = 8
_UNSEEN = 255

Caption = tuple[str, int]
"""A line of text, and the class index that gives its colour."""


def can_paint(found: Prediction) -> bool:
    """Return whether an answer can be drawn. A plain list of values cannot."""
    if found.face or found.values is None:
        return True
    return any(head.values is None for head in (found.heads or {}).values())


def paint_predictions(image: Image.Image, predictions: list[Prediction]) -> Image.Image:
    """Return the image with its answers on it. With --faces it has one for each face."""
    answers = [x for each in predictions for x in list_answers(each)]
    for answer in answers:
        if answer.segmentation:
            image = _tint_segments(image, answer.segmentation)
    painter = _Painter(image)
    for answer in answers:
        for box in reversed(answer.boxes or []):  # the best ends up on top
            painter.draw_box(box, [(f"{box.label}: {box.score:.2f}", box.index)])
        for point in answer.keypoints or ():
            painter.draw_point(point.x, point.y, point.index)
    for each in predictions:
        if each.face:
            painter.draw_box(each.face, list_captions(each))
        else:
            painter.write_captions(list_captions(each), 0, 0)
    return painter.image


def make_mask_image(found: Segmentation, size: tuple[int, int]) -> Image.Image:
    """Return the class of each pixel of the original image, as a paletted or 16-bit image.

    The pixels that the model did not see have the highest value.
    """
    if found.mask.max() >= _UNSEEN:
        return Image.fromarray(_warp_mask(found, size, np.uint16))
    image = Image.fromarray(_warp_mask(found, size, np.uint8))
    image.putpalette([x for index in range(_UNSEEN) for x in _choose_colour(index)] + [0, 0, 0])
    return image


def list_captions(found: Prediction) -> list[Caption]:
    """Return the lines that sum up an answer in words."""
    if found.heads:
        lines = [
            (f"{name.removesuffix('_output')} = {text}", index)
            for name, head in found.heads.items()
            for text, index in list_captions(head)[:1]
        ]
        return lines[:_MOST_CAPTIONS]
    if found.segmentation:
        segments = found.segmentation.classes[:_MOST_CAPTIONS]
        return [(f"{each.label}: {each.share:.0%}", each.index) for each in segments]
    if found.steps:
        return [(format_steps(found.steps), 0)]
    if words := found.text or found.gender_age:
        return [(str(words), 0)]
    return [(f"{best.label}: {best.score:.2f}", best.index) for best in (found.classes or [])[:1]]


class _Painter:
    """Draws in the coordinates of an image, on a copy that is enlarged if the image is small."""

    def __init__(self, image: Image.Image) -> None:
        self._zoom = zoom = max(1, _SMALLEST_SIDE // max(image.size))
        size = zoom * image.width, zoom * image.height
        self.image = image.resize(size, Image.Resampling.NEAREST)
        self._pen, self._line = ImageDraw.Draw(self.image), max(2, max(size) // 400)

    def draw_box(self, found: Detection, captions: list[Caption]) -> None:
        left, top, right, bottom = (self._zoom * x for x in found.box)
        if left <= right and top <= bottom:
            colour = _choose_colour(found.index)
            self._pen.rectangle((left, top, right, bottom), outline=colour, width=self._line)
            self.write_captions(captions, left, top)
        for x, y in found.landmarks if isinstance(found, Face) else ():
            self.draw_point(x, y, found.index)

    def draw_point(self, x: float, y: float, index: int) -> None:
        centre = self._zoom * x, self._zoom * y
        self._pen.circle(centre, 1.5 * self._line, _choose_colour(index), "black")

    def write_captions(self, captions: list[Caption], left: float, bottom: float) -> None:
        """Write lines of text that end above `bottom`, or else start at the image's top."""
        height = 9 * self._line
        top = max(0, bottom - height * len(captions))
        for number, (text, index) in enumerate(captions):
            corner = left + self._line, top + number * height
            shown, font = fit_text_to_font(text, 7 * self._line)
            area = self._pen.textbbox(corner, shown, font, stroke_width=self._line)
            self._pen.rectangle(area, _choose_colour(index))
            self._pen.text(corner, shown, "black", font)


def _tint_segments(image: Image.Image, found: Segmentation) -> Image.Image:
    """Blend each pixel that the model saw with the colour of its class."""
    classes, count = _warp_mask(found, image.size, np.uint16), int(found.mask.max()) + 1
    colours = np.array([_choose_colour(index) for index in range(count)], np.uint8)
    pixels = np.asarray(image)
    tinted = pixels // 2 + colours.take(classes, axis=0, mode="clip") // 2
    return Image.fromarray(np.where((classes < count)[..., None], tinted, pixels))


def _warp_mask(
    found: Segmentation, size: tuple[int, int], dtype: type[np.uint8 | np.uint16]
) -> Array:
    # OpenCV counts from the centre of the first pixel, and the placement from its corner.
    matrix = found.placement.copy()
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    outside = (float(np.iinfo(dtype).max),)
    mask: Array = found.mask.astype(dtype)
    return cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST, borderValue=outside)


def _choose_colour(index: int) -> tuple[int, ...]:
    shares = colorsys.hsv_to_rgb(0.3 + index * _GOLDEN_RATIO, 0.6, 1)
    return tuple(round(255 * share) for share in shares)
