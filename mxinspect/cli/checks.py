"""The command that shows whether a model's numbers are right."""

from typing import Annotated

from typer import Argument, Exit

import mxinspect
from mxinspect.cli.flags import option
from mxinspect.cli.options import Json, LayerNames, LoadedModel
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.cli.run_options import EngineName, ImageFlags, Keywords, PrecisionName, Threads

_AGAINST_HELP = (
    "An engine; auto is MXNet, if installed. Or your own port: net.onnx, or net.py, which is run."
)


def verify(
    model: LoadedModel,
    *,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="The first three are run. By default, seeded ones."),
    ] = None,
    layer: LayerNames = None,
    images: ImageFlags,
    engine: EngineName = "auto",
    device: Annotated[str, option("Devices", "cpu, cuda:0 or mps.", metavar="NAME")] = "cpu",
    precision: PrecisionName = "fp32",
    threads: Threads = None,
    against: Annotated[str, option("Reference", _AGAINST_HELP, metavar="ENGINE|FILE")] = "auto",
    against_device: Annotated[str, option("Reference", "Its device.", metavar="NAME")] = "cpu",
    tolerance: Annotated[
        float | None,
        option("Reference", "As a share of a layer's largest value: 1e-4 for fp32.", metavar="X"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare every layer with another engine, or with your own port. Exit 1 if one diverges.

    Example: mxinspect verify model-0000 models/samples
    """
    options: Keywords = images | {"engine": engine, "precision": precision, "against": against}
    options |= {"device": device, "against_device": against_device, "tolerance": tolerance}
    result = mxinspect.verify(model, inputs or None, layer, threads=threads, **options)
    first = result.first_divergence
    if as_json:
        print_json(vars(result) | {"first_divergence": first and first.layer})
    else:
        rows = []
        for found in result.differences:
            notes = {"as extract runs it": found.optimised, "DIVERGES": found.diverges}
            note = ", ".join(text for text, applies in notes.items() if applies)
            note = f"{note} {found.counterpart or ''}".strip()
            rows.append((found.layer, f"{found.error:.1e}", f"{found.cosine:.6f}", note))
        print_table(("Layer", "Error", "Cosine", ""), rows, right=(1, 2))
        verdict = f"{first.layer} is the first layer that" if first else "No layer"
        sides = f"Compared {result.subject} with {result.reference}."
        verdict += f" differs by more than {result.tolerance:g} of its largest value."
        if first and first.layer == result.first_not_finite:
            verdict = f"{first.layer} is the first layer that holds NaN or infinity."
        print_lines(["", sides, verdict, *result.notes])
        if result.ignores_input:
            print("But the model IGNORES ITS INPUT: another one gave the same numbers.")
    if first or result.ignores_input:
        raise Exit(1)
