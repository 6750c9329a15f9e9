"""`mxinspect diff`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument

import mxinspect
from mxinspect.cli.input_flags import RunFlags
from mxinspect.cli.options import MODEL_HELP, Json, LayerNames, NetworkName
from mxinspect.cli.output import format_number, print_json, print_lines, print_table
from mxinspect.cli.run_options import (
    Root,
    drop_defaults,
)
from mxinspect.errors import abridge
from mxinspect.text import format_count

_ANSWERS_SHOWN = 20


def diff(
    model: Annotated[
        str, Argument(metavar="MODEL", help=f"{MODEL_HELP} It may also be a feature file.")
    ],
    other: Annotated[
        str, Argument(metavar="OTHER", help="The checkpoint or feature file to compare it with.")
    ],
    *,
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT]...", help="Inputs on which to run both models.")
    ] = None,
    network: NetworkName = None,
    layer: LayerNames = None,
    as_json: Json = False,
    root: Root = None,
    flags: RunFlags,
) -> None:
    """Compare the layers, weights and results of two checkpoints, or the rows of feature files.

    Example: mxinspect diff model-0000 model-0010 models/samples
    """
    options = drop_defaults(flags)
    found = mxinspect.diff(
        model, other, inputs or None, layer, network=network, root=root, **options
    )
    if as_json:
        derived = {
            "first_divergence": found.first_divergence,
            "changed_inputs": found.changed_inputs,
        }
        print_json(vars(found) | derived)
        return
    if found.added_rows is None:
        _print_checkpoints(found)
    if found.activations is not None:
        _print_results(found)
    print_lines(found.notes)


def _print_checkpoints(found: "mxinspect.Diff") -> None:
    if found.layers is None:
        print("Layers: not compared, because one model has no graph")
    else:
        print(f"Layers: {_say_how_many_differ(len(found.layers))}")
        for layer in found.layers:
            print_lines([f"  {layer.status:<7} {layer.name} ({layer.operator})"])
            print_lines(f"            {change}" for change in _format_changes(layer.changes))
    if found.weights is None:
        print("Weights: not compared, because one model has no weights")
        return
    print(
        f"Weights: {_say_how_many_differ(len(found.weights))}, {found.unchanged_weights} identical"
    )
    rows = [
        [
            weight.name,
            format_number(weight.largest_change),
            format_number(weight.relative_change),
            ", ".join([weight.status, *_format_changes(weight.changes)]),
        ]
        for weight in found.weights
    ]
    if rows:
        print_table(["Array", "Largest change", "Relative", "Status"], rows, right=(1, 2))


def _print_results(found: "mxinspect.Diff") -> None:
    """Print the layers whose values differ, the inputs whose answers do, and a conclusion."""
    layers, answers = found.activations or [], found.answers or []
    rows = [(x.name, f"{x.error:.1e}", f"{x.cosine:.6f}") for x in layers if x.diverges]
    compared = format_count(len(layers), "layer")
    print(f"Values: {compared} compared, {_say_how_many_differ(len(rows))}")
    if rows:
        print_table(("Layer", "Error", "Cosine"), rows, right=(1, 2))
    kind = "Answers" if found.added_rows is None else "Rows"
    print(f"{kind}: {found.compared_inputs} compared, {_say_how_many_differ(len(answers))}")
    if answers:
        shown = (
            (x.id, f"{x.cosine:.6f}", "" if x.before is None else f"class {x.before} -> {x.after}")
            for x in answers[:_ANSWERS_SHOWN]
        )
        print_table(("Input", "Cosine", ""), shown, right=(1,))
    if len(answers) > _ANSWERS_SHOWN:
        print(f"Only the first {_ANSWERS_SHOWN} are shown. Pass --json to list them all.")
    for side, ids in (("first", found.removed_rows), ("second", found.added_rows)):
        if ids:
            print_lines([f"Only in the {side} file: {abridge(ids)}"])
    if found.first_divergence and found.added_rows is None:
        print_lines(["", f"{found.first_divergence} is the first layer whose values differ."])


def _say_how_many_differ(count: int) -> str:
    return f"{count or 'none'} {'differs' if count == 1 else 'differ'}"


def _format_changes(changes: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [
        "subgraphs differ" if key == "subgraphs" else f"{key}: {old} -> {new}"
        for key, (old, new) in changes.items()
    ]
