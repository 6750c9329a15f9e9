"""Checking an export against our engine, before its files are moved into place."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from mxinspect.engines.free_axes import FreeAxis, SizeSearch
from mxinspect.engines.network import Network
from mxinspect.engines.not_finite import find_first_not_finite
from mxinspect.engines.trials import make_seeded_inputs, make_seeded_pixels, run_in_onnxruntime
from mxinspect.errors import OutputError
from mxinspect.exports.spec import ExportSpec
from mxinspect.media.resizing import decode_and_fit
from mxinspect.media.transform import Transform
from mxinspect.notices import log
from mxinspect.similarity import finite_values, relative_error
from mxinspect.text import format_count
from mxinspect.types import Array, Arrays, Shape

Trial = tuple[Arrays, Sequence[Array]]
"""The inputs that reached the exported network, and the outputs that it returned."""

_TOLERANCE = 1e-4
# In pixel levels. OpenCV differs by one between processors, and a second resize may magnify that.
_PIXEL_TOLERANCE = 3
_ROWS = 2
_LARGER, _SMALLER = (3, 10, 1), (-5, -2, -1)  # how many sizes further each free axis is tried


def make_inputs(spec: ExportSpec) -> Iterator[Arrays]:
    """Yield random inputs of the usual size, and of other sizes if the export takes them."""
    network, axes = spec.network, spec.free_axes
    moves = [_LARGER, _SMALLER] if axes else []
    if spec.image_sizes and spec.height_axis is not None:
        (name,) = network.feeds
        axes, moves = spec.image_sizes.as_axes(name, spec.height_axis), [_LARGER]
    search, rows = SizeSearch(network, axes), None if network.fixed_rows else _ROWS
    trials = [search.usual]
    trials += [tuple(map(_step_size, axes, search.usual, cycle(steps))) for steps in moves]
    for sizes in trials:
        yield _make_random_inputs(spec, search.get_input_shapes(sizes, rows))


def _step_size(axis: FreeAxis, size: int, steps: int) -> int:
    """Return the size that comes `steps` after `size`, wrapping around at the upper limit."""
    index = bisect_left(axis.sizes[: size + 1], size) + steps
    return axis.sizes[max(index, 0) % len(axis.sizes)]


def _make_random_inputs(spec: ExportSpec, shapes: dict[str, Shape]) -> Arrays:
    """Return random inputs of these shapes. An image gets normalised pixel values."""
    fed = make_seeded_inputs(spec.network.with_shapes(shapes))
    if (transform := spec.transform) and not spec.takes_pixels:
        name = spec.cut.required[0].name
        centred = make_seeded_pixels(shapes[name]) - transform.get_mean_array().mean()
        fed[name] = (centred * (transform.scale / np.mean(transform.std))).astype(fed[name].dtype)
    return fed


def check_outputs(
    path: Path, network: Network, trials: Iterable[Trial], same_kernels: Callable[..., Arrays]
) -> None:
    """Compare the outputs of an export with our engine's, and raise an error if they differ.

    Rounding alone can separate two runtimes, for example when a detector chooses between boxes.
    Then `same_kernels` decides: it runs the unoptimised Program in the export's own runtime.
    """
    worst, note = 0.0, ""
    for fed, results in trials:
        sized = network.with_shapes({name: array.shape for name, array in fed.items()})
        error, _ = _find_largest_error(results, compute_expected(path, sized, fed))
        if error > _TOLERANCE:
            note = " This network magnifies rounding errors, so both sides ran on the same kernels."
            error = compare_outputs(path, results, same_kernels(sized, fed))
        worst = max(worst, error)
    log_check_result(path, worst, note)


def compute_expected(path: Path, network: Network, fed: Arrays) -> Arrays:
    """Return our engine's outputs, or raise an error if one has no finite value to compare."""
    expected = run_in_onnxruntime(network, fed)
    for name, values in expected.items():
        if values.size and not np.isfinite(values).any():
            raise OutputError(
                f"{path} was not written: on test inputs, every value of {name} is NaN or "
                f"infinite. The first such layer is {find_first_not_finite(network, fed) or name}."
            )
    return expected


def compare_outputs(path: Path, results: Sequence[Array], expected: Arrays) -> float:
    """Return the largest relative error of an export's results, or raise if it is too large."""
    error, layer = _find_largest_error(results, expected)
    if error > _TOLERANCE:
        raise build_mismatch_error(
            path, f"its {layer} differs from mxinspect's result by {error:.2g}"
        )
    return error


def log_check_result(path: Path, error: float, note: str = "") -> None:
    log.info(
        "Checked %s against mxinspect's engine: the largest error is %.1e.%s",
        path.name,
        error,
        note,
    )


def check_resizing(path: Path, transform: Transform, pixels_of: Callable[[Array], Array]) -> None:
    """Compare an export's resizing with ours, and raise an error if they differ.

    `pixels_of` takes an RGB image and returns the height × width × channels pixels that are fed.
    """
    coarse, worst = make_seeded_pixels((9, 9, max(transform.channels, 3))).astype(np.uint8), 0.0
    for height, width in ((301, 452), (57, 40)):
        image = cv2.resize(coarse, (width, height))
        ours, theirs = decode_and_fit(image, transform)[0], pixels_of(image)
        worst = max(worst, np.abs(theirs - ours).max() if ours.shape == theirs.shape else np.inf)
    if not round(min(worst, 256)) <= _PIXEL_TOLERANCE:
        evidence = f"its preprocessing differs from mxinspect's by {worst:.3g} pixel levels of 255"
        raise build_mismatch_error(path, evidence)
    if levels := round(worst):
        difference = format_count(levels, "pixel level")
        log.info("Its preprocessing differs from OpenCV's by at most %s of 255.", difference)
    else:
        log.info("Its preprocessing is identical to OpenCV's.")


def build_mismatch_error(path: Path, evidence: str) -> OutputError:
    return OutputError(f"{path} was not written: {evidence}. This is a bug in mxinspect.")


def _find_largest_error(results: Sequence[Array], expected: Arrays) -> tuple[float, str]:
    """Return the largest error relative to its layer's largest value, and that layer's name."""
    errors = []
    for actual, (layer, wanted) in zip(results, expected.items(), strict=True):
        if actual.dtype != wanted.dtype or (values := finite_values(actual, wanted)) is None:
            return np.inf, layer
        errors.append((relative_error(*values), layer))
    return max(errors)
