"""Checking an export against our engine, before its files are moved into place."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

from mxinspect.engines.elastic import ImageSizes
from mxinspect.engines.network import Network
from mxinspect.engines.trials import run_in_onnxruntime, seeded_inputs, seeded_pixels
from mxinspect.errors import OutputError
from mxinspect.exports.subject import ExportSpec
from mxinspect.files import writing, written_aside
from mxinspect.media.resizing import crop
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.similarity import finite_values, relative_error
from mxinspect.types import Array, Arrays, Shape

Run = Callable[[Arrays], Sequence[Array]]
Reference = Callable[[Network, Arrays], Arrays]

_TOLERANCE = 1e-4
# In pixel levels. OpenCV differs by one between processors, and a second resize may magnify that.
_PIXEL_TOLERANCE = 3
_ROWS = 2


class Trial(NamedTuple):
    """The inputs for one comparison of an export with our engine."""

    network: Network
    """The network at exactly the shapes of `fed`."""
    fed: Arrays
    given: Arrays
    """The export's own inputs, which differ from `fed` if it resizes images."""


@contextmanager
def open_draft_folder(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield a temporary folder for these files, and move them into place if the block succeeds."""
    with ExitStack() as stack:
        drafts = [stack.enter_context(written_aside(path)) for path in paths]
        with writing(paths[0]), TemporaryDirectory(prefix=".", dir=paths[0].parent) as folder:
            yield Path(folder)
            for path, draft in zip(paths, drafts, strict=True):
                Path(folder, path.name).replace(draft)


def make_trials(spec: ExportSpec, image_sizes: ImageSizes | None) -> Iterator[Trial]:
    """Yield a trial at the usual size, and one at another image size if the export takes it."""
    network, axis = spec.network, spec.height_axis
    shapes = {n: feed.shape_at(network.fixed_rows or _ROWS) for n, feed in network.feeds.items()}
    yield make_trial(spec, {} if network.fixed_rows else shapes)
    if image_sizes and axis is not None:
        ((name, shape),) = shapes.items()
        size = (
            _move_along(image_sizes.heights, shape[axis], 3),
            _move_along(image_sizes.widths, shape[axis + 1], 10),
        )
        yield make_trial(spec, {name: (*shape[:axis], *size, *shape[axis + 2 :])})


def _move_along(sides: range, side: int, steps: int) -> int:
    """Return the element of `sides` that comes `steps` after `side`, wrapping around at the end."""
    return sides[(bisect_left(sides[: side + 1], side) + steps) % len(sides)]


def make_trial(spec: ExportSpec, shapes: dict[str, Shape]) -> Trial:
    """Return a trial with random inputs of these shapes. Images get normalised pixel values."""
    feeds = {n: replace(f, shape=shapes.get(n, f.shape)) for n, f in spec.network.feeds.items()}
    network = replace(spec.network, feeds=feeds, pinned=True)
    fed = seeded_inputs(network)
    if (transform := spec.transform) and not spec.takes_pixels:
        name = spec.cut.required[0].name
        pixels = seeded_pixels(feeds[name].shape)
        spread = transform.scale / np.mean(transform.std)
        fed[name] = ((pixels - transform.subtracted().mean()) * spread).astype(feeds[name].dtype)
    return Trial(network, fed, fed)


def check_network(path: Path, run: Run, cases: Iterable[Trial], same_kernels: Reference) -> None:
    """Compare the outputs of an export with our engine's, and raise an error if they differ.

    Rounding alone can separate two runtimes, for example when a detector chooses between boxes.
    Then `same_kernels` decides: it runs the unoptimised Program in the export's own runtime.
    """
    worst, remark = 0.0, ""
    for network, fed, given in cases:
        results = run(given)
        error, _ = _find_largest_error(results, run_in_onnxruntime(network, fed))
        if error > _TOLERANCE:
            remark = " It magnifies rounding, so both sides ran on the same kernels."
            error = compare_outputs(path, results, same_kernels(network, fed))
        worst = max(worst, error)
    log_check_result(path, worst, remark)


def compare_outputs(path: Path, results: Sequence[Array], expected: Arrays) -> float:
    """Return the largest relative error of an export's results, or raise if it is too large."""
    error, layer = _find_largest_error(results, expected)
    if error > _TOLERANCE:
        raise make_mismatch_error(path, f"its {layer} differs from our engine's by {error:.2g}")
    return error


def log_check_result(path: Path, error: float, remark: str = "") -> None:
    log.info(
        "Checked %s against our engine: the largest error is %.1e.%s", path.name, error, remark
    )


def check_resizing(path: Path, transform: Transform, pixels_of: Callable[[Array], Array]) -> None:
    """Compare an export's resizing with ours, and raise an error if they differ.

    `pixels_of` takes an RGB image and returns the height × width × channels pixels that are fed.
    """
    coarse, worst = seeded_pixels((9, 9, max(transform.channels, 3))).astype(np.uint8), 0.0
    for height, width in ((301, 452), (57, 40)):
        image = cv2.resize(coarse, (width, height))
        ours, theirs = crop(image, transform)[0], pixels_of(image)
        worst = max(worst, np.abs(theirs - ours).max() if ours.shape == theirs.shape else np.inf)
    if not round(min(worst, 256)) <= _PIXEL_TOLERANCE:
        raise make_mismatch_error(
            path, f"its preprocessing differs from ours by {worst:.3g} levels of 255"
        )
    log.info("Its preprocessing is within %.0f levels of OpenCV's.", worst)


def make_mismatch_error(path: Path, evidence: str) -> OutputError:
    return OutputError(f"{path} was not written: {evidence}. That is a fault in mxinspect.")


def _find_largest_error(results: Sequence[Array], expected: Arrays) -> tuple[float, str]:
    """Return the largest error relative to its layer's largest value, and that layer's name."""
    errors = []
    for actual, (layer, wanted) in zip(results, expected.items(), strict=True):
        if actual.dtype != wanted.dtype or (values := finite_values(actual, wanted)) is None:
            return np.inf, layer
        errors.append((relative_error(*values), layer))
    return max(errors)
