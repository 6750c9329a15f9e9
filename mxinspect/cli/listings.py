"""The commands that list what a graph holds."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from typer import Argument, Option

import mxinspect
from mxinspect.cli.options import Json, ModelName, Params, Shapes, parse_shapes
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.errors import LayerError


def layers(
    model: ModelName,
    params: Params = None,
    shape: Shapes = None,
    match: Annotated[
        str | None,
        Option(
            metavar="GLOB",
            help="Only layers whose name or operator matches, such as 'stage4*'.",
            rich_help_panel="Output",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the layers, with their shapes, parameters, multiply-adds and receptive fields.

    Example: mxinspect layers model-0000 --match 'fc*'
    """
    from mxinspect.analysis.layers import COLUMNS, Totals, cells

    rows = mxinspect.load(model, params=params).layers(parse_shapes(shape))
    if match is not None:
        rows = [
            row
            for row in rows
            if any(
                fnmatchcase(text, match)
                for text in (row.name, row.name.removesuffix("_output"), row.operator)
            )
        ]
        if not rows:
            raise LayerError(f"No layer matches {match}. For part of a name, try '*{match}*'.")
    if as_json:
        print_json({"layers": [vars(row) for row in rows], "totals": vars(Totals.of(rows))})
    else:
        print_table(COLUMNS, map(cells, rows), right=(3, 4, 5))
        print(f"\nTotal: {Totals.of(rows)}")


def info(
    model: ModelName, params: Params = None, shape: Shapes = None, as_json: Json = False
) -> None:
    """Say what a model takes in, what family it is of, and where to cut it.

    Example: mxinspect info model-0000
    """
    from mxinspect.analysis.layers import Totals
    from mxinspect.analysis.summary import input_json, summarise
    from mxinspect.findings.inputs import announce_guesses

    summary = summarise(mxinspect.load(model, params=params), parse_shapes(shape))
    announce_guesses(summary.inputs)
    if as_json:
        plain = {key: value for key, value in vars(summary).items() if key != "layers"}
        inputs = [input_json(found) for found in summary.inputs]
        engines = {name: vars(support) for name, support in summary.engines.items()}
        totals = vars(Totals.of(summary.layers))
        print_json({**plain, "inputs": inputs, "engines": engines, "totals": totals})
    else:
        print_lines(f"{heading:<14} {text}" for heading, text in summary.facts())


def arguments(
    model: ModelName,
    params: Params = None,
    aux: Annotated[
        bool, Option("--aux", help="List the auxiliary states instead.", rich_help_panel="Output")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the inputs, labels and weights, as MXNet's list_arguments does.

    Example: mxinspect arguments model-0000
    """
    loaded = mxinspect.load(model, params=params)
    _print_names(loaded.list_auxiliary_states() if aux else loaded.list_arguments(), as_json)


def outputs(model: ModelName, params: Params = None, as_json: Json = False) -> None:
    """List the outputs, as MXNet's list_outputs does.

    Example: mxinspect outputs model-0000
    """
    _print_names(mxinspect.load(model, params=params).list_outputs(), as_json)


def internals(model: ModelName, params: Params = None, as_json: Json = False) -> None:
    """List every variable and layer, as MXNet's get_internals does.

    Example: mxinspect internals model-0000
    """
    _print_names(mxinspect.load(model, params=params).get_internals().list_outputs(), as_json)


def attrs(
    model: ModelName,
    node: Annotated[
        str | None, Argument(metavar="[NODE]", help="One layer or variable.", show_default=False)
    ] = None,
    params: Params = None,
    defaults: Annotated[
        bool,
        Option(
            "--defaults",
            help="Add the defaults in force, such as eps and fix_gamma.",
            rich_help_panel="Output",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the attributes of each node, as MXNet's attr_dict does.

    Example: mxinspect attrs model-0000 bn1_1 --defaults
    """
    graph = mxinspect.load(model, params=params)._graph
    nodes = graph.nodes if node is None else graph.nodes_called(node)
    written = graph.attr_dict(nodes)
    shown = {}
    for each in nodes:
        settings = each.operator.settings if each.operator and defaults else {}
        values = {key: str(value) for key, value in settings.items()} | written.get(each.name, {})
        if values or node is not None:
            shown[each.name] = dict(sorted(values.items()))
    if as_json:
        print_json(shown)
        return
    for name, values in shown.items():
        print_lines([name])
        print_lines(
            f"  {key} = {value}{'' if key in written.get(name, ()) else '  (default)'}"
            for key, value in values.items()
        )


def _print_names(names: Sequence[str], as_json: bool) -> None:
    (print_json if as_json else print_lines)(names)
