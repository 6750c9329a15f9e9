"""Aligning faces on the landmarks that a list supplies, without a detector."""

from dataclasses import dataclass, field
from functools import partial

from mxinspect.checkpoint.view import View
from mxinspect.faces.alignment import align_face
from mxinspect.faces.detector import Forward
from mxinspect.findings.role.meanings import Meaning, Output
from mxinspect.findings.role.task import Task, infer_task, takes_aligned_faces
from mxinspect.inputs.landmarks import LandmarkUse, check_landmarks
from mxinspect.inputs.sources.one_image import ImageShape
from mxinspect.inputs.types import BadSample, Input, ListedFace, Reason
from mxinspect.media.decoding import decode
from mxinspect.media.preprocess import Preprocess
from mxinspect.media.resizing import resize_and_crop
from mxinspect.media.transform import Transform
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.splitters import Piece, Splitter
from mxinspect.spelling import has_option, option


@dataclass
class LandmarkSplitter(Splitter):
    """Aligns the face in each image on its listed landmarks.

    An image without landmarks fails, unless it has the size of an aligned crop.
    """

    name: str
    transform: Transform = field()

    def make_pieces(self, part: Input, forward: Forward) -> list[Piece]:
        sample, transform = part.sample, self.transform
        image = decode(sample, grey=False, exif=transform.exif)
        height, width = image.size
        if isinstance(sample, ListedFace) and sample.landmarks is not None:
            check_landmarks(sample.landmarks, height, width)
            image = align_face(image, sample.landmarks, transform)
        elif (height, width) != (transform.height, transform.width):
            raise BadSample(Reason.NO_LANDMARKS)
        elif transform.channels == 1:
            image = decode(sample, grey=True, exif=transform.exif)
        pixels, _ = resize_and_crop(image, transform)
        return [Piece(part.id, {self.name: pixels}, warning=image.warning)]


def describe_taken_images(cut: Cut, recipe: Recipe) -> ImageShape | None:
    """Return the shape of the model's images, and whether listed landmarks align them."""
    shape = cut.image_shape
    if shape is None or shape.channels == 4:
        return shape
    return shape._replace(choose_landmark_use=partial(_choose_landmark_use, cut, recipe))


def _choose_landmark_use(cut: Cut, recipe: Recipe) -> LandmarkUse:
    answer = infer_task(View(cut.checkpoint))
    if any(map(_gives_points, answer.outputs)):
        return LandmarkUse()
    if not (takes_aligned_faces(cut.checkpoint) or recipe.preset == "insightface"):
        doubt = "this is not known to be a face model"
        if has_option("--preset"):
            doubt += (
                f". If it is one, pass {option('--preset', 'insightface')}. Unless it takes "
                f"pixels in 0–255, also set {option('--mean')} and {option('--std')}"
            )
        return LandmarkUse(why_not=doubt if answer.task is Task.EMBEDDING else "")
    given = recipe.preprocess or Preprocess()
    overriding = {
        option("--faces"): recipe.faces,
        option("--every"): recipe.every,
        option("--crop"): given.crop,
        option("--resize"): given.resize,
        option("--size", "native"): given.is_native,
    }
    if names := [name for name, value in overriding.items() if value]:
        # `search` has no --every, and takes the stored output's.
        is_stored = not recipe.faces and recipe.every and not has_option("--every")
        return LandmarkUse(
            why_not="the output is of video" if is_stored else f"{names[0]} is given"
        )
    return LandmarkUse(aligns=True)


def _gives_points(output: Output) -> bool:
    """Return whether an output may predict landmarks, so that listed ones are its targets."""
    if output.meaning is Meaning.UNCLEAR:
        return output.ending.width == 10
    return output.meaning is Meaning.VALUES and output.ending.width >= 10
