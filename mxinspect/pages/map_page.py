"""The page of `plot`: a map of embeddings, with thumbnails and nearest neighbours."""

from pathlib import Path

import numpy as np

from mxinspect.inputs.file_names import is_video
from mxinspect.neighbours.nearest import find_nearest
from mxinspect.neighbours.vectors import Vectors
from mxinspect.pages.document import render_page
from mxinspect.pages.map_thumbnails import encode_thumbnails
from mxinspect.pictures.embedding_map import Embeddings, measure_map_accuracy, project_rows
from mxinspect.text import escape_controls
from mxinspect.types import Array

_NEIGHBOURS = 8
_MOST_LABELS = 4


def render_map_page(found: Embeddings, file_name: str, root: Path | None) -> str:
    """Return the page for a sample of a file's rows. `root` is where its inputs have moved to."""
    method, positions = project_rows(found.rows)
    positions = (positions.astype(float) / (np.abs(positions).max() or 1)).round(5)
    kinds = np.unique(found.labels[~np.isnan(found.labels)]).tolist()
    numbers = {kind: number for number, kind in enumerate(kinds)}
    pictures, note = encode_thumbnails(found, root)
    points = [
        {
            "id": escape_controls(found.ids[row]),
            "position": positions[row].tolist(),
            "classIndex": numbers.get(found.labels[row]),
            "remarks": _list_remarks(found, row),
            "picture": pictures[row],
            "neighbours": neighbours,
        }
        for row, neighbours in enumerate(_list_neighbours(found.rows))
    ]
    data = {
        "file": escape_controls(file_name),
        "layer": escape_controls(found.layer),
        "width": found.rows.shape[1],
        "method": method,
        "total": found.total,
        "pending": found.progress.pending,
        "failed": sum(found.progress.failures.values()),
        "accuracy": measure_map_accuracy(found.rows, found.labels),
        "note": note,
        "classes": [found.name_class(kind) for kind in kinds],
        "points": points,
    }
    return render_page("map", f"{file_name}: {found.layer}", data)


def _list_remarks(found: Embeddings, row: int) -> list[str]:
    """Describe a row's labels if they are not classes, and its time if it is from a video."""
    remarks = []
    if found.numeric_labels is not None and np.isnan(found.labels[row]):
        values = [f"{x:.6g}" for x in np.ravel(found.numeric_labels[row]) if not np.isnan(x)]
        if len(values) > _MOST_LABELS:
            values[_MOST_LABELS:] = ["…"]
        if values:
            remarks.append(f"label {', '.join(values)}")
    input_id, details = found.origins[row].input_id, found.origins[row].details
    if "times" in details and is_video(input_id):
        remarks.append(f"at {details['times'][0]:.2f} s")
    return remarks


def _list_neighbours(units: Array) -> list[list[tuple[int, float]]]:
    """Return for each row the nearest other rows and their cosines, in the order of `search`."""
    vectors, rows = Vectors(units, np.ones(len(units), bool)), np.arange(len(units))
    neighbours: list[list[tuple[int, float]]] = [[] for _ in rows]
    for start in range(0, len(rows), vectors.queries_at_once):
        own = rows[start : start + vectors.queries_at_once]
        hits = find_nearest(vectors, units[own], min(_NEIGHBOURS, len(rows) - 1), own=own)
        for query, row, score in zip(*(column.tolist() for column in hits), strict=True):
            neighbours[start + query].append((row, round(score, 3)))
    return neighbours
