"""`--crops`: a PNG of what the network was fed for each row of an output.

The inputs are read again once the output is finished, so it does not matter where or in how many
runs the rows were computed. Faces are cropped by their stored landmarks, and not detected again.
"""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mxinspect.cpus import map_in_threads
from mxinspect.errors import OutputError, UsageError
from mxinspect.files import expand_home
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.source import Source
from mxinspect.inputs.sources.part import Part
from mxinspect.inputs.types import BadSample, Input
from mxinspect.media.decoding import decode
from mxinspect.media.large_images import holding_image
from mxinspect.notices import log
from mxinspect.pictures.crop_names import CropNames
from mxinspect.planning.splitters import FaceSplitter
from mxinspect.planning.video_splitters import FrameSplitter, VideoPart
from mxinspect.running.guard import OutputExists
from mxinspect.running.picture_folder import PictureFolder
from mxinspect.running.run import Run
from mxinspect.spelling import option
from mxinspect.store.formats import read_record
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status
from mxinspect.text import format_count
from mxinspect.types import Array, PathLike


class _Job(NamedTuple):
    """An image, or one frame or clip of a video, with the names of its rows' crops."""

    part: Input
    names: list[Path]
    landmarks: Array | None


class Crops:
    """A folder for the crops of one run. Making it checks that they can be written."""

    def __init__(self, folder: Path, run: Run, source: Source, overwrite: bool) -> None:
        # The parts of a job share a folder, so each one names and protects the inputs of all.
        self._whole = source.whole if isinstance(source, Part) else source
        self._start = source.start if isinstance(source, Part) else 0
        self._folder = PictureFolder(folder, "--crops", self._whole, overwrite)
        self._run, self._source, splitter = run, source, run.plan.splitter
        if not splitter.transform:
            raise UsageError(
                f"{option('--crops')} works only for images and video, but these inputs are "
                "tensors."
            )
        self._is_bgr = splitter.transform.bgr
        images = splitter.images if isinstance(splitter, FrameSplitter) else splitter
        self._faces = images if isinstance(images, FaceSplitter) else None

    def write(self, output: OutputPaths) -> None:
        """Write a crop for each finished row of the output."""
        folder, threads = self._folder.path, self._run.session.resources.cpus
        with read_record(output) as file:
            total = np.count_nonzero(file.status == Status.DONE)
            log.info("Writing %s to %s.", format_count(total, "crop"), folder)
            try:
                written = sum(map_in_threads(self._write_job, self._list_jobs(file), threads))
            except OutputError as error:
                message = f"{error} The rows in {output.path} are complete."
                if isinstance(error, OutputExists):  # overwriting alone would compute them again
                    both = f"{option('--update', True)} together with {option('--overwrite', True)}"
                    message += f" To keep them, pass {both}."
                raise OutputError(message) from None
        if written < total:
            rows = format_count(total - written, "row")
            log.warning(
                "%s has no crop for %s, because the input can no longer be read.", folder, rows
            )

    def _list_jobs(self, file: RecordReader) -> Iterator[_Job]:
        owners, details, names = file.owners, file.details, CropNames(self._whole)
        positions = np.unique(owners[file.status == Status.DONE])
        inputs = self._source.inputs(positions.data) if len(positions) else ()
        for part in self._run.session.expand(self._run.plan, inputs, {}):
            first, end = np.searchsorted(owners, [part.position, part.position + 1])
            start = first
            if isinstance(part, VideoPart):
                if not part.shot:
                    continue
                times, time = details["times"][first:end, 0], part.shot.times[0]
                start, end = (first + np.searchsorted(times, time, x) for x in ("left", "right"))
            numbers = range(start - first, end - first) if details else [None]
            landmarks = details["landmarks"][start:end] if self._faces else None
            if numbers:
                paths = [names.make_path(self._start + part.position, x) for x in numbers]
                yield _Job(part, paths, landmarks)

    def _write_job(self, job: _Job) -> int:
        """Write the crops of one job, and return their number."""
        crops = self._make_crops(job)
        for name, pixels in zip(job.names, crops, strict=False):
            self._folder.save(name, _encode_png(pixels, self._is_bgr))
        return len(crops)

    def _make_crops(self, job: _Job) -> list[Array]:
        """Return the pixels that were fed, or nothing if the input can no longer be read."""
        part, faces = job.part, self._faces
        if not faces or job.landmarks is None:
            pieces = self._run.session.split(self._run.plan, [part]).pieces
            return [pixels for piece in pieces for pixels in piece.arrays.values()]
        sample = part.shot.pixels if isinstance(part, VideoPart) and part.shot else part.sample
        try:
            with holding_image:
                photo = decode(sample, grey=False, exif=faces.exif)
                return [faces.crop_face(photo, points)[faces.name] for points in job.landmarks]
        except BadSample:
            return []


def refuse_folder_among_inputs(folder: Path, inputs: Inputs) -> None:
    """Raise an error if the next run would list the crops in this folder as inputs."""
    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if isinstance(each, str | os.PathLike) and _would_list_crops(each, folder.resolve()):
            raise UsageError(
                f"The folder for the crops, {folder}, is inside the inputs {each}, so the next "
                "run would treat the crops as inputs. Choose another folder with "
                f"{option('--crops')}."
            )


def _would_list_crops(name: PathLike, folder: Path) -> bool:
    """Return whether a folder of inputs, or a recursive glob, includes the PNGs of this folder."""
    real = os.path.realpath(expand_home(name))
    is_matched = "**" in real and fnmatch(str(folder / "0.png"), real.replace(f"**{os.sep}", "*"))
    return is_matched or folder.is_relative_to(real)


def _encode_png(pixels: Array, is_bgr: bool) -> bytes:
    """Encode fed pixels in the usual order of colours. The frames of a clip go side by side."""
    pixels = np.hstack(list(pixels)) if pixels.ndim == 4 else pixels
    if pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    elif is_bgr:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]
    content = BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()
