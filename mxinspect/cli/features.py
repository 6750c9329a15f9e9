"""The commands that search and score a feature file."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import FeaturesPath, Json, NetworkName, Overwrite, Params, StoredLayer
from mxinspect.cli.output import print_json, print_json_line, print_table
from mxinspect.cli.run_options import Threads
from mxinspect.cli.scores import Far, print_scores, print_suspects
from mxinspect.errors import UsageError
from mxinspect.model import Model

if TYPE_CHECKING:
    from mxinspect.neighbours.searching import Match, Neighbours

_QUERIES_PER_TABLE = 200  # a long search shows its results as it goes
_DETAILS = ("label", "time", "box")
_COLUMNS = ("Query", *(f"Query {x}" for x in _DETAILS), "Score", "Match", "Label", "Time", "Box")


def search(
    features: FeaturesPath,
    images: Annotated[
        list[str] | None,
        Argument(
            metavar="[IMAGE]...",
            help="The queries: any inputs that `extract` takes, or another feature file.",
        ),
    ] = None,
    *,
    ids: Annotated[
        list[str] | None,
        option("Queries", "Search with this stored row. Repeat for several.", "--id", metavar="ID"),
    ] = None,
    every: Annotated[bool, option("Queries", "Search with every stored row.", "--all")] = False,
    model: Annotated[
        Text,
        option(
            "Model", "The model that made the file, if it has moved.", "--model", metavar="MODEL"
        ),
    ] = None,
    params: Params = None,
    network: NetworkName = None,
    faces: Annotated[
        Text, option("Model", "The file's face detector, if it has moved.", metavar="DETECTOR")
    ] = None,
    layer: StoredLayer = None,
    top: Annotated[
        int | None,
        option(
            "Output",
            "The most matches for a query. The default is 5, or no limit with --min-score.",
            metavar="N",
        ),
    ] = None,
    min_score: Annotated[
        float | None,
        option("Output", "Show only matches with at least this cosine similarity.", metavar="X"),
    ] = None,
    sheet: Annotated[
        Path | None,
        option(
            "Output",
            "Draw the queries beside their matches, in a .png or .jpg file.",
            metavar="FILE",
        ),
    ] = None,
    root: Annotated[
        Path | None,
        option(
            "Output",
            "The folder of the stored inputs, for --sheet, if they have moved.",
            metavar="DIR",
        ),
    ] = None,
    overwrite: Overwrite = False,
    threads: Threads = None,
    as_json: Annotated[bool, option("Output", "Print JSON Lines.", "--json")] = False,
) -> None:
    """Find the stored rows nearest to new images, to another file's rows, or to each other.

    Example: mxinspect search features.h5 models/samples/7/027.png --top 3
    """
    if not images and (model or params or network or faces):
        raise UsageError("--model, --params, --network and --faces apply only to image queries.")
    with mxinspect.open_features(features) as file:
        found = file.iter_search(
            images or None,
            ids=ids or (),
            every=every,
            layer=layer,
            top=top,
            min_score=min_score,
            model=_load_query_model(file, model, params, network),
            faces=mxinspect.load(faces) if faces else None,
            threads=threads,
            sheet=sheet,
            root=root,
            overwrite=overwrite,
        )
        if as_json:
            for each in found:
                matches = [{"id": x.id, "score": x.score} | _to_json(x) for x in each.matches]
                print_json_line({"query": each.query, **_to_json(each), "matches": matches})
        else:
            _print_matches(each for each in found if each.matches or not every)


def _load_query_model(
    file: "mxinspect.Features", model: Text, params: Path | None, network: Text
) -> Model | None:
    """Load the model that the flags name, or return None if no flag was given.

    Without --model, the other two flags apply to the model whose paths the file stores.
    """
    if model:
        constants = file.info().recipe.get("model", {}).get("constants")
        return mxinspect.load(model, params=params, network=network, constants=constants)
    if not (params or network):
        return None
    stored = file.info().recipe.get("model", {})
    symbol, weights = stored.get("symbol"), stored.get("params")
    if symbol == weights and stored.get("network"):  # a zoo's weights, which have no symbol file
        symbol, network = params or weights, network or stored["network"]
    elif symbol != weights:  # an archive holds both
        params = params or weights
    if not symbol or (symbol != params and not Path(symbol).exists()):
        problem = "does not store the model's path"
        if symbol:
            problem = f"was made with {symbol}, which no longer exists"
        raise UsageError(f"{file.path} {problem}. Name the model with --model.")
    return mxinspect.load(symbol, params=params, network=network, constants=stored.get("constants"))


def _to_json(found: "Neighbours | Match") -> dict[str, object]:
    """Return those of a row's label, time and box that it has."""
    return {key: x for key in _DETAILS if (x := getattr(found, key)) is not None}


def _format_details(found: "Neighbours | Match", prefix: str) -> dict[str, str]:
    """Return the cells for those of a row's label, time and box that it has."""
    cells = {}
    if found.label is not None:
        cells["label"] = str(found.label)
    if found.time is not None:
        cells["time"] = f"{found.time:.2f}"
    if found.box:
        cells["box"] = ",".join(f"{side:.0f}" for side in found.box)
    return {(prefix + key).capitalize(): cell for key, cell in cells.items()}


def _print_matches(found: Iterator["Neighbours"]) -> None:
    """Print tables that have the columns which their rows need."""
    shown: list[str] = []
    while (page := list(islice(found, _QUERIES_PER_TABLE))) or not shown:
        lines = []
        for each in page:
            query = {"Query": each.query} | _format_details(each, "query ")
            matches = [
                {"Score": f"{x.score:.3f}", "Match": x.id} | _format_details(x, "")
                for x in each.matches
            ]
            lines += [query | cells for cells in matches or [{"Match": "(nothing found)"}]]
        needed = {"Query", "Score", "Match", *shown}.union(*lines)
        header = [title for title in _COLUMNS if title in needed]
        numbers = [place for place, x in enumerate(header) if x in ("Score", "Time", "Query time")]
        rows = ([line.get(title, "") for title in header] for line in lines)
        print_table([] if header == shown else header, rows, right=numbers)
        shown = header


def score(
    features: FeaturesPath,
    probes: Annotated[
        Path | None,
        Argument(
            metavar="[PROBES]",
            help="A feature file of probes to identify among the rows of FEATURES.",
        ),
    ] = None,
    *,
    layer: Annotated[
        Text, option("Rows", "Score this layer only.", "--layer", "-l", metavar="LAYER")
    ] = None,
    far: Far = 1e-3,
    errors: Annotated[
        bool, option("Output", "List rows whose neighbours disagree with their label.", "--errors")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rank the stored layers by how well they separate the labels, or score against a gallery.

    Example: mxinspect score features.h5
    """
    with mxinspect.open_features(features) as file:
        layers = file.score(probes, layer=layer, far=far)
        suspects = file.find_errors(probes, layer=layers[0].name) if errors else []
    if as_json:
        print_json({"layers": layers} | ({"errors": [*map(asdict, suspects)]} if errors else {}))
        return
    print_scores(layers)
    if errors:
        print_suspects(suspects, layers[0].name)
