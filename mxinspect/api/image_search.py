"""The parts of a search that deal with images: embedding queries, and drawing the sheet."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import CheckpointError, UsageError
from mxinspect.files import expand_home
from mxinspect.inputs.batches import RowBatch, with_row_ids
from mxinspect.inputs.opening import Inputs
from mxinspect.inputs.sources.folders import exists
from mxinspect.model import Model, load, view_of
from mxinspect.neighbours.records import Description, describe_row
from mxinspect.neighbours.searching import Match, Neighbours, Searcher
from mxinspect.notices import log
from mxinspect.pictures.sheet import (
    MOST_MATCHES,
    MOST_QUERIES,
    Line,
    Tile,
    check_sheet_name,
    draw_sheet,
)
from mxinspect.pictures.stored_inputs import find_samples, list_input_files, read_origins
from mxinspect.running.guard import guard_outputs
from mxinspect.running.queries import embed_queries
from mxinspect.spelling import option
from mxinspect.store.reader import RowReader
from mxinspect.types import PathLike


class _Query(NamedTuple):
    name: str
    batch: RowBatch
    """The results of its input."""
    row: int | None
    """Its row in that batch, or None if the input gave none."""

    def describe(self) -> Description:
        if self.row is None:
            return Description(self.name)
        return describe_row(self.name, None, self.batch.details, self.row)


class ImageQueries:
    """Query inputs, which are embedded with the recipe of the file that is searched."""

    def __init__(
        self, file: RowReader, layer: str, images: Inputs, model: Model | None, faces: Model | None
    ) -> None:
        info, where = file.info, file.info.model or {}
        paths = where.get("symbol"), where.get("params")
        options = where.get("network"), where.get("constants")
        view = view_of(model or _load_stored_model(file, "--model", *paths, *options))
        if faces and not (info.faces or info.face_alignment):
            raise UsageError(
                f"{file.path} was made without face detection, and queries must be embedded in "
                f"the same way. Leave out {option('--faces')}."
            )
        if info.faces:
            faces = faces or _load_stored_model(file, "--faces", info.detector)
        detector = view_of(faces) if faces else None
        self._source, batches = embed_queries(file, view, detector, images)
        self._layer = layer
        self.read = self._source, view.checkpoint, detector.checkpoint if detector else None
        self.queries = [
            _Query(name, batch, row if batch.owners else None)
            for batch, ids in with_row_ids(batches)
            for row, name in enumerate(ids or batch.inputs.values())
        ]

    def search(self, searcher: Searcher) -> Iterator[Neighbours]:
        """Yield the matches of each query in turn."""
        usable = [query for query in self.queries if query.row is not None]
        values = np.array([x.batch.features[self._layer][x.row] for x in usable])
        found = searcher.search_values([query.describe() for query in usable], values)
        return (Neighbours(x.name) if x.row is None else next(found) for x in self.queries)

    def make_tiles(self, numbers: Iterable[int]) -> dict[int, Tile]:
        """Return a tile for each of these results that is of one of the queries."""
        tiles = {}
        for number in (number for number in numbers if number < len(self.queries)):
            name, batch, row = self.queries[number]
            details = {key: values[row] for key, values in batch.details.items()}
            sample = next(self._source.samples([*batch.inputs]))
            tiles[number] = Tile(name, "", sample, details)
        return tiles


class StoredQueries:
    """The rows of another output as queries on a sheet. Their inputs must not have moved."""

    def __init__(self, probes: RowReader) -> None:
        self._probes, self._root = probes, Path(probes.info.inputs_root)
        self.read = probes.path, list_input_files(probes, self._root)

    def make_tiles(self, numbers: Iterable[int]) -> dict[int, Tile]:
        """Return a tile for each of these results that is of one of the rows."""
        rows = [number for number in numbers if number < len(self._probes.status)]
        return _make_stored_tiles(self._probes, rows, self._root)


def add_sheet(
    found: Iterable[Neighbours],
    file: RowReader,
    asked: ImageQueries | StoredQueries | None,
    sheet: Path,
    root: PathLike | None,
    overwrite: bool,
) -> Iterator[Neighbours]:
    """Pass the results on, and draw them on a sheet at the end. Those for `asked` come first."""
    check_sheet_name(sheet)
    base = expand_home(root or file.info.inputs_root)
    read = [file.path, *(asked.read if asked else ())]
    if sheet.exists():  # it may be any of the stored images, drawn or not
        read.append(list_input_files(file, base))
    guard_outputs([sheet], *read, overwrite=overwrite)

    drawn, undrawn = dict[int, Neighbours](), 0
    for number, each in enumerate(found):
        yield each
        if each.matches and len(drawn) == MOST_QUERIES:
            undrawn += 1
        elif each.matches:
            drawn[number] = each
    lines = list(_make_lines(drawn, file, asked.make_tiles(drawn) if asked else {}, base))
    draw_sheet(lines, undrawn, sheet, file.info.preprocessing.get("exif", True))
    queries = f" of the first {len(lines)} of {len(lines) + undrawn:,} queries" if undrawn else ""
    log.info("Drew the matches%s in %s.", queries, sheet)
    if left_out := sum(line.undrawn for line in lines):
        log.info(
            "The sheet shows up to %d matches for each query, and leaves out %d.",
            MOST_MATCHES,
            left_out,
        )


def _make_lines(
    drawn: Mapping[int, Neighbours], file: RowReader, asked: Mapping[int, Tile], root: Path
) -> Iterator[Line]:
    """Yield the sheet's line for each query. The queries are keyed by their number."""
    matched = {match.row for each in drawn.values() for match in each.matches[:MOST_MATCHES]}
    rows = sorted(matched | {each.row for each in drawn.values() if each.row is not None})
    stored = _make_stored_tiles(file, rows, root)
    for number, each in drawn.items():
        query = asked.get(number) if each.row is None else stored[each.row]
        tiles = [_set_caption(query or Tile(each.query, "", None, {}), "query", each)]
        for match in each.matches[:MOST_MATCHES]:
            tiles.append(_set_caption(stored[match.row], f"{match.score:.3f}", match))
        yield Line(tiles, len(each.matches[MOST_MATCHES:]))


def _make_stored_tiles(file: RowReader, rows: list[int], root: Path) -> dict[int, Tile]:
    """Return a tile without a caption for each of these ascending rows."""
    if not rows:
        return {}
    names, origins = file.read_ids(np.array(rows)), read_origins(file, np.array(rows))
    found = zip(rows, names, find_samples(origins, root), origins, strict=True)
    return {row: Tile(name, "", sample, origin.details) for row, name, sample, origin in found}


def _set_caption(tile: Tile, text: str, shown: Match | Neighbours) -> Tile:
    """Caption a tile with a text, and then the row's time and the start of its label."""
    time = "" if shown.time is None else f"{shown.time:.1f} s"
    label = "" if shown.label is None else str(shown.label)[: 6 if time else 14]
    return tile._replace(caption="  ".join(filter(None, [text, time, label])))


def _load_stored_model(
    file: RowReader,
    flag: str,
    model: str | None,
    params: str | None = None,
    network: str | None = None,
    constants: Mapping[str, object] | None = None,
) -> Model:
    """Load the model at the paths that the file stores. Its hashes are checked later."""
    gone = [path for path in (model, params) if path and not exists(Path(path))]
    if gone or not model:
        problem = "does not store the model's path"
        if gone:
            problem = f"was made with {gone[0]}, which no longer exists"
        raise CheckpointError(f"{file.path} {problem}. Name the model with {option(flag)}.")
    params = None if params == model else params
    if network:  # a zoo's weights may fit several
        with suppress(UsageError):  # an export of it, which has its own graph
            return load(model, params=params, network=network)
    return load(model, params=params, constants=constants)
