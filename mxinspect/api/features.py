"""`open_features`: reading, searching and scoring what `extract` wrote."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from mxinspect.cpus import limit_cpus
from mxinspect.errors import OutputError, UsageError, refuse_url
from mxinspect.files import expand_home
from mxinspect.neighbours.galleries import check_comparable, is_fed_from, open_if_output
from mxinspect.neighbours.metrics import check_far
from mxinspect.neighbours.outputs import find_output_errors, score_output
from mxinspect.neighbours.records import (
    Description,
    prefer_record,
    warn_of_lost_inputs,
    warn_of_pending,
)
from mxinspect.neighbours.scoring import LayerScore
from mxinspect.neighbours.searching import Neighbours, Searcher
from mxinspect.neighbours.suspects import SuspectLabel
from mxinspect.spelling import option
from mxinspect.store.formats import open_output
from mxinspect.store.overview import Overview
from mxinspect.store.reader import RowReader
from mxinspect.store.record import Status
from mxinspect.types import Array, Arrays, PathLike

if TYPE_CHECKING:
    from mxinspect.inputs.opening import Inputs
    from mxinspect.model import Model


class SearchOptions(TypedDict, total=False):
    """The keywords of `Features.search`."""

    ids: str | Sequence[str]
    """The ids of stored rows to use as queries."""
    vectors: ArrayLike
    """One or more vectors of your own to use as queries."""
    every: bool
    """Use every stored row as a query."""
    layer: str | None
    top: int | None
    """The most matches for each query. The default is five, or no limit with `min_score`."""
    min_score: float | None
    model: "Model | None"
    """The model that embeds images. By default, it is loaded from the path in the file."""
    faces: "Model | None"
    """The face detector. By default, it is loaded from the path in the file."""
    threads: int | None
    """The most CPUs to use for embedding images."""
    sheet: PathLike | None
    """The path of a picture to draw, which shows the first queries beside their matches."""
    root: PathLike | None
    """For the sheet: the folder that the stored ids are relative to, if the inputs have moved."""
    overwrite: bool
    """Let the sheet replace a file that is not an earlier sheet."""


class Features:
    """A file that `extract` wrote, finished or not. Get one from `open_features`.

    It stays open until `close`, or the end of a `with` block.
    """

    def __init__(self, path: PathLike) -> None:
        refuse_url(path)
        self.path = expand_home(path)
        self._file = open_output(self.path)

    @property
    def layers(self) -> list[str]:
        """The full output names."""
        return self._file.info.layers

    @cached_property
    def ids(self) -> list[str]:
        return self._file.read_ids(np.arange(len(self)))

    @property
    def labels(self) -> Array | None:
        """Indices into `classes`, with -1 for none, or else numbers."""
        return self._file.labels

    @property
    def classes(self) -> list[str]:
        return self._file.classes

    @property
    def done(self) -> Array:
        """For each row, whether it was computed. The others are NaN."""
        return np.asarray(self._file.status == Status.DONE)

    @property
    def details(self) -> Arrays:
        """For faces and video: each row's `boxes`, `landmarks`, `scores` or `times`."""
        return self._file.details

    def __len__(self) -> int:
        return len(self._file.status)

    def __getitem__(self, layer: str) -> Array:
        """Read all of a layer's rows into memory."""
        rows: Array = self._file.open_layer(self._file.find_layer(layer))[:]
        return np.array(rows) if isinstance(rows, np.memmap) else rows

    def info(self) -> Overview:
        """Return what `mxinspect info` reports about the file."""
        return Overview.of(self._file)

    def search(
        self, images: "Inputs | Features | None" = None, **options: Unpack[SearchOptions]
    ) -> list[Neighbours]:
        """Return the `top` rows nearest to each query, by cosine. A row is not its own match.

        `images` are any inputs, and are embedded as the stored rows were. Or they are another
        feature file, open or by its path, and each of its rows is a query.
        """
        return list(self.iter_search(images, **options))

    def iter_search(
        self, images: "Inputs | Features | None" = None, **options: Unpack[SearchOptions]
    ) -> Iterator[Neighbours]:
        """Yield the results of `search` one by one, as they are found."""
        if unknown := options.keys() - SearchOptions.__annotations__.keys():
            raise TypeError(f"There is no option {min(unknown)}.")
        file, ids, vectors = self._file, options.get("ids", ()), options.get("vectors")
        if images is None and vectors is None and not len(ids) and not options.get("every"):
            raise UsageError(
                "There is nothing to search with. Pass a feature file, images, "
                f"{option('--id')} or {option('--all', True)}."
            )
        layer = file.find_layer(options.get("layer"))
        searcher = Searcher(file, layer, options.get("top"), options.get("min_score"))
        warn_of_pending(file)

        found: list[Iterable[Neighbours]] = [
            searcher.search_ids([ids] if isinstance(ids, str) else ids)
        ]
        if vectors is not None:
            values = np.atleast_2d(np.asarray(vectors))
            names = [Description(str(number)) for number in range(len(values))]
            found.append(searcher.search_values(names, values))
        if options.get("every"):
            found.append(searcher.search_all_rows())
        with ExitStack() as opened:
            if probes := self._open_if_features(images, opened):
                _check_probes(file, probes, options)
                found.insert(0, searcher.search_probes(probes))
                images = None
            results: Iterator[Neighbours] = chain(*found)
            sheet, asked = options.get("sheet"), None
            if images is None and not sheet:
                return _close_afterwards(results, opened.pop_all())

            from mxinspect.api import image_search  # slow to import

            if images is not None:
                models = options.get("model"), options.get("faces")
                with limit_cpus(options.get("threads")):
                    asked = image_search.ImageQueries(file, layer, cast("Inputs", images), *models)
                results = chain(asked.search(searcher), results)
            if sheet:
                drawn = image_search.StoredQueries(probes) if probes else asked
                root, overwrite = options.get("root"), options.get("overwrite", False)
                path = expand_home(sheet)
                results = image_search.add_sheet(results, file, drawn, path, root, overwrite)
            return _close_afterwards(results, opened.pop_all())

    def score(
        self,
        probes: "Features | PathLike | None" = None,
        *,
        layer: str | None = None,
        far: float = 1e-3,
    ) -> list[LayerScore]:
        """Rank the layers by how well they tell the labels apart. `far` is a false-accept rate.

        With `probes`, which is another feature file, this file is their gallery.
        """
        check_far(far)
        layers = [self._file.find_layer(layer)] if layer else self.layers
        with self._open_for_scoring(probes) as (file, asked):
            scores = score_output(file, asked, layers, far)
        return sorted(scores, key=lambda x: (-x.accuracy, -x.map))

    def find_errors(
        self, probes: "Features | PathLike | None" = None, *, layer: str | None = None
    ) -> list[SuspectLabel]:
        """Return the rows whose neighbours disagree with their label, most confident first.

        With `probes`, it returns rows of that file, and their neighbours are the rows of this one.
        """
        layer = self._file.find_layer(layer)
        with self._open_for_scoring(probes) as (file, asked):
            return find_output_errors(file, asked, layer)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Features {self.path}: {', '.join(self.layers)}>"

    def _open_if_features(self, queries: Any, opened: ExitStack) -> RowReader | None:
        """Return the reader of the feature file that the queries are, if they are one."""
        listed = queries if isinstance(queries, list | tuple) else [queries]
        for each in listed:
            is_open = isinstance(each, Features)
            probes = _open_reader(each, opened) if is_open else open_if_output(each, opened)
            if not probes or (not is_open and is_fed_from(self._file, probes)):
                continue
            if len(listed) > 1:
                raise UsageError(f"The feature file {probes.path} must be the only query file.")
            return probes
        return None

    @contextmanager
    def _open_for_scoring(
        self, probes: "Features | PathLike | None"
    ) -> Iterator[tuple[RowReader, RowReader | None]]:
        with ExitStack() as opened:
            file, asked = opened.enter_context(prefer_record(self._file)), None
            if probes is not None:
                asked = opened.enter_context(prefer_record(_open_reader(probes, opened)))
            yield file, asked


def _open_reader(features: Features | PathLike, opened: ExitStack) -> RowReader:
    if not isinstance(features, Features):
        try:
            features = opened.enter_context(Features(features))
        except OutputError as error:
            advice = "The probes must be a file that extract wrote, with the gallery's recipe."
            raise OutputError(f"{error} {advice}") from None
    return features._file  # noqa: SLF001


def _check_probes(gallery: RowReader, probes: RowReader, options: SearchOptions) -> None:
    if options.get("model") or options.get("faces"):
        raise UsageError(
            f"The queries in {probes.path} are embedded already, so no model or detector is needed."
        )
    check_comparable(gallery, probes)
    warn_of_pending(probes)
    warn_of_lost_inputs(probes)


def _close_afterwards(results: Iterator[Neighbours], opened: ExitStack) -> Iterator[Neighbours]:
    with opened:
        yield from results


def open_features(path: PathLike) -> Features:
    """Open an HDF5, .npy, Parquet or CSV file that `extract` wrote."""
    return Features(path)
