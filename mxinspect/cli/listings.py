"""The commands that list what a graph holds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.flags import Text, option
from mxinspect.cli.options import MODEL_HELP, Json, LoadedModel, Loader, Shapes
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.inspection.blocks import (
    BLOCK_COLUMNS,
    Block,
    format_block_rows,
    select_blocks,
)
from mxinspect.inspection.layers import COLUMNS, Totals, format_layer_row


def layers(
    model: LoadedModel,
    *,
    shape: Shapes,
    match: Annotated[
        Text,
        option(
            "Output",
            "List only the layers whose name or operator matches this glob, such as 'stage4*'.",
            metavar="GLOB",
        ),
    ] = None,
    blocks: Annotated[
        bool,
        option(
            "Output",
            "List stages and repeated blocks instead of layers. Add --match to see inside a block.",
            "--blocks",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """List the layers, with their shapes, parameters, multiply-adds and receptive fields.

    Example: mxinspect layers model-0000 --match 'fc*'
    """
    if blocks:
        _print_blocks(model.blocks(shape), match, as_json)
        return
    rows = model.layers(shape, match=match)
    if as_json:
        print_json({"layers": rows, "totals": Totals.of(rows)})
    else:
        print_table(COLUMNS, map(format_layer_row, rows), right=(3, 4, 5))
        print(f"\nTotal: {Totals.of(rows)}")


def _print_blocks(blocks: Sequence[Block], match: str | None, as_json: bool) -> None:
    if match is not None:
        blocks = select_blocks(blocks, match)
    if as_json:
        print_json({"blocks": blocks})
    else:
        rows = format_block_rows(blocks, expand=match is not None)
        print_table(BLOCK_COLUMNS, rows, right=(1, 3, 4))


def info(
    model: Annotated[
        str, Argument(metavar="MODEL", help=f"{MODEL_HELP} It may also be a feature file.")
    ],
    *,
    load: Loader,
    shape: Shapes,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, preprocessing and embedding layer, or describe a feature file.

    Example: mxinspect info model-0000
    """
    found: mxinspect.Info | mxinspect.Overview | None = _read_feature_overview(Path(model))
    if found:
        fields = vars(found)
    else:
        found = load(model).info(shape)
        fields = {k: x for k, x in vars(found).items() if k != "layers"} | {"totals": found.totals}
    if as_json:
        print_json(fields)
    else:
        print_lines(f"{heading:<14} {text}" for heading, text in found.facts())


def _read_feature_overview(path: Path) -> "mxinspect.Overview | None":
    """Return the overview of a feature file, or None if the path is not one."""
    from mxinspect.store.paths import may_be_output

    if not may_be_output(path):
        return None
    from mxinspect.store.record import ForeignFile

    with suppress(ForeignFile), mxinspect.open_features(path) as file:
        return file.info()
    return None


def arguments(
    model: LoadedModel,
    *,
    aux: Annotated[
        bool,
        option("Output", "List the auxiliary states, such as BatchNorm's means, instead.", "--aux"),
    ] = False,
    as_json: Json = False,
) -> None:
    """List the inputs, labels and weights, as MXNet's list_arguments does.

    Example: mxinspect arguments model-0000
    """
    _print_names(model.list_auxiliary_states() if aux else model.list_arguments(), as_json)


def outputs(model: LoadedModel, *, as_json: Json = False) -> None:
    """List the outputs, as MXNet's list_outputs does.

    Example: mxinspect outputs model-0000
    """
    _print_names(model.list_outputs(), as_json)


def internals(model: LoadedModel, *, as_json: Json = False) -> None:
    """List every variable and layer, as MXNet's get_internals does.

    Example: mxinspect internals model-0000
    """
    _print_names(model.get_internals().list_outputs(), as_json)


def attrs(
    model: LoadedModel,
    *,
    node: Annotated[
        str | None,
        Argument(metavar="[NODE]", help="Show only this layer or variable.", show_default=False),
    ] = None,
    defaults: Annotated[
        bool,
        option(
            "Output",
            "Also show attributes that have their default values, such as eps.",
            "--defaults",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the attributes of each node, as MXNet's attr_dict does.

    Example: mxinspect attrs model-0000 bn1_1 --defaults
    """
    shown, written = model.attrs(node, defaults=defaults), model.attrs(node)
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
