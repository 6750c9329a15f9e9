"""No export takes its place before it has been loaded and compared with our engine."""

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
# OpenCV's kernels differ by a level between processors, and a second resize may magnify that.
_LEVELS = 3
_ROWS = 2


class Trial(NamedTuple):
    network: Network
    """Lowered for just these shapes."""
    fed: Arrays
    given: Arrays
    """What the export takes in place of `fed`."""


@contextmanager
def drafted(paths: Sequence[Path]) -> Iterator[Path]:
    """A folder to write files of these names into. They move into place if the block succeeds."""
    with ExitStack() as stack:
        drafts = [stack.enter_context(written_aside(path)) for path in paths]
        with writing(paths[0]), TemporaryDirectory(prefix=".", dir=paths[0].parent) as folder:
            yield Path(folder)
            for path, draft in zip(paths, drafts, strict=True):
                Path(folder, path.name).replace(draft)


def trials(subject: ExportSpec, free: ImageSizes | None) -> Iterator[Trial]:
    """Seeded inputs, at a second size too, if that is free."""
    network, axis = subject.network, subject.height_axis
    shapes = {n: feed.shape_at(network.fixed_rows or _ROWS) for n, feed in network.feeds.items()}
    yield seeded(subject, {} if network.fixed_rows else shapes)
    if free and axis is not None:
        ((name, shape),) = shapes.items()
        size = (
            _move_along(free.heights, shape[axis], 3),
            _move_along(free.widths, shape[axis + 1], 10),
        )
        yield seeded(subject, {name: (*shape[:axis], *size, *shape[axis + 2 :])})


def _move_along(sides: range, side: int, steps: int) -> int:
    """Return the element of `sides` that comes `steps` after `side`, wrapping around at the end."""
    return sides[(bisect_left(sides[: side + 1], side) + steps) % len(sides)]


def seeded(subject: ExportSpec, shapes: dict[str, Shape]) -> Trial:
    feeds = {n: replace(f, shape=shapes.get(n, f.shape)) for n, f in subject.network.feeds.items()}
    network = replace(subject.network, feeds=feeds, pinned=True)
    fed = seeded_inputs(network)
    if (steps := subject.transform) and not subject.takes_pixels:
        name = subject.cut.required[0].name
        pixels = seeded_pixels(feeds[name].shape)
        spread = steps.scale / np.mean(steps.std)
        fed[name] = ((pixels - steps.subtracted().mean()) * spread).astype(feeds[name].dtype)
    return Trial(network, fed, fed)


def check_network(path: Path, run: Run, cases: Iterable[Trial], same_kernels: Reference) -> None:
    """`same_kernels` runs the plain Program in the runtime that the export is for.

    It decides where rounding alone may set two runtimes apart, as in choosing between boxes.
    """
    worst, how = 0.0, ""
    for network, fed, given in cases:
        results = run(given)
        error, _ = _largest_error(results, run_in_onnxruntime(network, fed))
        if error > _TOLERANCE:
            how = " It magnifies rounding, so both sides ran on the same kernels."
            error = compare(path, results, same_kernels(network, fed))
        worst = max(worst, error)
    report(path, worst, how)


def compare(path: Path, results: Sequence[Array], expected: Arrays) -> float:
    error, layer = _largest_error(results, expected)
    if error > _TOLERANCE:
        raise mismatch(path, f"its {layer} differs from our engine's by {error:.2g}")
    return error


def report(path: Path, error: float, how: str = "") -> None:
    log.info("Checked %s against our engine: the largest error is %.1e.%s", path.name, error, how)


def check_resizing(path: Path, steps: Transform, pixels_of: Callable[[Array], Array]) -> None:
    """`pixels_of` takes an RGB image, and gives height × width × channels as they are fed."""
    coarse, worst = seeded_pixels((9, 9, max(steps.channels, 3))).astype(np.uint8), 0.0
    for height, width in ((301, 452), (57, 40)):
        image = cv2.resize(coarse, (width, height))
        ours, theirs = crop(image, steps)[0], pixels_of(image)
        worst = max(worst, np.abs(theirs - ours).max() if ours.shape == theirs.shape else np.inf)
    if not round(min(worst, 256)) <= _LEVELS:
        raise mismatch(path, f"its preprocessing differs from ours by {worst:.3g} levels of 255")
    log.info("Its preprocessing is within %.0f levels of OpenCV's.", worst)


def mismatch(path: Path, evidence: str) -> OutputError:
    return OutputError(f"{path} was not written: {evidence}. That is a fault in mxinspect.")


def _largest_error(results: Sequence[Array], expected: Arrays) -> tuple[float, str]:
    """As a share of the layer's largest value."""
    errors = []
    for actual, (layer, wanted) in zip(results, expected.items(), strict=True):
        if actual.dtype != wanted.dtype or (values := finite_values(actual, wanted)) is None:
            return np.inf, layer
        errors.append((relative_error(*values), layer))
    return max(errors)
