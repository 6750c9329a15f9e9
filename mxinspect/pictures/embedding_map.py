"""A two-dimensional map of an output file's embeddings."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mxinspect.errors import InputError
from mxinspect.neighbours.pairs import find_pairs
from mxinspect.neighbours.scoring import measure_nearest_accuracy
from mxinspect.neighbours.vectors import Vectors
from mxinspect.pictures.figures import import_plotting, open_figure
from mxinspect.pictures.stored_inputs import RowOrigin, read_origins
from mxinspect.similarity import unit_length
from mxinspect.store.formats import open_output
from mxinspect.store.reader import Progress
from mxinspect.store.record import Status
from mxinspect.store.run_info import RunInfo
from mxinspect.text import escape_controls
from mxinspect.types import Array

_MOST_VALUES = 2**27
_ROWS_PER_CLASS = 10
_FEWEST_FOR_TSNE = 30
_MOST_IN_LEGEND = 20


@dataclass(frozen=True)
class Embeddings:
    """The rows of an output that a map shows, in their stored order."""

    layer: str
    rows: Array
    """Flattened, with length 1."""
    labels: Array
    """NaN where a row has none."""
    classes: list[str]
    numeric_labels: Array | None
    """The labels as they are stored, if they are numbers rather than names."""
    total: int
    """The number of finished rows in the file."""
    progress: Progress
    ids: list[str]
    origins: list[RowOrigin]
    info: RunInfo

    def name_class(self, label: float) -> str:
        """Return the printable name of a label's class, or else its number."""
        return escape_controls(self.classes[int(label)]) if self.classes else f"{label:.0f}"


def draw_map_picture(found: Embeddings, output: Path) -> None:
    """Draw the rows in two dimensions, coloured by label."""
    with open_figure(output, (8.5, 7)) as figure:
        method, points = project_rows(found.rows)
        count = f"{len(points):,}" + (f" of {found.total:,}" if len(points) < found.total else "")
        title = f"{escape_controls(found.layer)}: {method} of {count} rows"
        if (accuracy := measure_map_accuracy(found.rows, found.labels)) is not None:
            title += f"\nleave-one-out nearest-neighbour accuracy {accuracy:.1%} (cosine)"
        axes = figure.subplots()
        axes.set(title=title, xticks=[], yticks=[])
        _draw_points_and_legend(axes, points, found)


def read_sample(path: Path, layer: str | None, most: int) -> Embeddings:
    """Read a random sample of up to `most` finished rows.

    Among many classes it picks only a few, so that each sampled row has others of its class.
    """
    with open_output(path) as file:
        stored = file.open_layer(name := file.find_layer(layer))
        labels, classes = file.read_class_numbers(), file.classes
        if find_pairs(file):  # their labels are not classes
            labels = np.full_like(labels, np.nan)
        done = np.flatnonzero(file.status == Status.DONE)

        most = min(most, _MOST_VALUES // max(1, math.prod(stored.shape[1:])))
        random, chosen = np.random.default_rng(0), done
        kinds, counts = np.unique(labels[done], return_counts=True)
        if len(done) > most and len(kinds) > most / _ROWS_PER_CLASS:
            order = random.permutation(len(kinds))
            enough = np.cumsum(np.minimum(counts[order], _ROWS_PER_CLASS)) <= most
            chosen = done[np.isin(labels[done], kinds[order[enough]])]
        chosen = np.sort(random.permutation(chosen)[:most])
        rows = np.array([stored[row].ravel() for row in chosen], np.float32, ndmin=2)

        finite = np.isfinite(rows).all(axis=1)
        if finite.sum() < 2:
            raise InputError(
                f"{path} has fewer than two finished rows with finite values, so a map cannot be "
                "drawn."
            )
        chosen, numbers = chosen[finite], None if classes else file.labels
        return Embeddings(
            layer=name,
            rows=unit_length(rows[finite]),
            labels=labels[chosen],
            classes=classes,
            numeric_labels=None if numbers is None else numbers[chosen],
            total=len(done),
            progress=file.count_progress(),
            ids=file.read_ids(chosen),
            origins=read_origins(file, chosen),
            info=file.info,
        )


def measure_map_accuracy(units: Array, labels: Array) -> float | None:
    """Return the share of labelled rows whose nearest other labelled row has the same label."""
    known = ~np.isnan(labels)
    if len(np.unique(labels[known])) < 2:
        return None
    return measure_nearest_accuracy(Vectors(units, known), labels, np.flatnonzero(known))


def project_rows(units: Array) -> tuple[str, Array]:
    """Return the method's name and the rows in two dimensions: t-SNE, or PCA for few rows."""
    padded = np.pad(units, ((0, 0), (0, max(0, 2 - units.shape[1]))))
    pca = import_plotting("sklearn.decomposition").PCA(min(50, *padded.shape), random_state=0)
    with np.errstate(invalid="ignore"):  # equal rows have no variance to explain
        reduced = pca.fit_transform(padded)
    if len(units) < _FEWEST_FOR_TSNE or not reduced.any():
        return "PCA", reduced[:, :2]
    # The default rate, at least 50, moves single points far from the others in a small sample.
    settings = {"perplexity": min(30, len(units) / 5), "learning_rate": max(10, len(units) / 48)}
    tsne = import_plotting("sklearn.manifold").TSNE(random_state=0, **settings)
    return "t-SNE", tsne.fit_transform(reduced)


def _draw_points_and_legend(axes: Any, points: Array, sample: Embeddings) -> None:
    known = ~np.isnan(sample.labels)
    kinds, codes = np.unique(sample.labels[known], return_inverse=True)
    palette = import_plotting("matplotlib").colormaps["tab10" if len(kinds) <= 10 else "tab20"]
    dots = {"s": np.clip(5000 / len(points), 7, 45), "linewidths": 0}
    axes.scatter(*points[~known].T, color="grey", **dots)
    axes.scatter(*points[known].T, color=palette(codes % palette.N), **dots)
    if 0 < len(kinds) <= _MOST_IN_LEGEND:
        keys = [axes.scatter([], [], color=palette(code)) for code in range(len(kinds))]
        legend = axes.figure.legend(keys, ["label"] * len(keys), loc="outside right center")
        for text, kind in zip(legend.get_texts(), kinds, strict=True):
            text.set_text(sample.name_class(kind)[:40])  # passed directly, "_name" would be hidden
