"""Writing each image with what was found in it."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from PIL import Image

from mxinspect.errors import UsageError
from mxinspect.inputs.source import Source
from mxinspect.inputs.types import BadSample, Input, Sample
from mxinspect.media.decoding import decode
from mxinspect.planning.video_splitters import ClipSplitter, VideoPart
from mxinspect.predictions.painting import can_paint, make_mask_image, paint_predictions
from mxinspect.predictions.predicting import Numbered
from mxinspect.predictions.results import Prediction, list_answers
from mxinspect.running.picture_folder import PictureFolder, split_into_safe_names
from mxinspect.running.run import Run
from mxinspect.spelling import option


class Drawings:
    """A folder of annotated images and video frames, named by the ids of their inputs."""

    def __init__(self, folder: Path, run: Run, source: Source, overwrite: bool) -> None:
        self._folder = PictureFolder(folder, "--draw", source, overwrite)
        if isinstance(run.plan.splitter, ClipSplitter):
            raise UsageError(
                f"{option('--draw')} works only for images and video frames, but this model takes "
                "video clips."
            )
        self._splitter, self._source = run.plan.splitter, source
        self._exif = not run.recipe.preprocess or run.recipe.preprocess.exif is not False
        self._taken = set[str]()

    def draw_each(self, found: Iterable[Numbered]) -> Iterator[Numbered]:
        """Yield the predictions unchanged, and draw them onto their images or frames."""
        # The inputs are read again, in step with the run, so that no frame is held for long.
        parts = self._splitter.expand(self._source.inputs(range(len(self._source))), {})
        for (position, time), group in groupby(found, lambda each: (each[0], each[1].time)):
            numbered = list(group)
            if answers := [each for _, each in numbered if not each.error]:
                part = next(x for x in parts if _is_part(x, position, time))
                self._draw_part(part, answers)
            yield from numbered

    def _draw_part(self, part: Input, answers: list[Prediction]) -> None:
        sample, name = part.sample, part.id
        if isinstance(part, VideoPart):
            if not part.shot or answers[0].time is None:  # it has no faces
                return
            sample, name = part.shot.pixels, f"{name}/{answers[0].time:010.3f}.jpg"
        if not all(map(can_paint, answers)):
            raise UsageError(
                f"This model returns only plain values, so {option('--draw')} has nothing to draw."
            )
        image, path = self._decode_image(sample, name), self._choose_path(name, part.position)
        self._save_image(paint_predictions(image, answers), path)
        heads = (x for each in answers for x in list_answers(each))
        for mask in filter(None, (x.segmentation for x in heads)):
            name = f"{path.with_suffix('')}.mask.png"
            self._save_image(
                make_mask_image(mask, image.size), self._choose_path(name, part.position)
            )

    def _save_image(self, image: Image.Image, path: Path) -> None:
        content = io.BytesIO()
        image.save(content, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)
        self._folder.save(path, content.getvalue())

    def _decode_image(self, sample: Sample, name: str) -> Image.Image:
        try:
            pixels, is_bgr, *_ = decode(sample, grey=False, exif=self._exif)
        except BadSample:
            raise UsageError(
                f"{option('--draw')} needs images, but {name} cannot be read as an image."
            ) from None
        return Image.fromarray(pixels[..., ::-1] if is_bgr else pixels).convert("RGB")

    def _choose_path(self, name: str, position: int) -> Path:
        """Return an unused path within the folder, made from an id that may be any text."""
        path = Path(*split_into_safe_names(name))
        if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            path = Path(f"{path}.jpg")
        while str(path).casefold() in self._taken:
            path = path.with_stem(f"{path.stem}-{position}")
        self._taken.add(str(path).casefold())
        return path


def _is_part(part: Input, position: int, time: float | None) -> bool:
    """Return whether a part is the input at `position`, or its frame at `time` if that is given."""
    start = part.shot.times[0] if isinstance(part, VideoPart) and part.shot else None
    return part.position == position and time in (None, start)
