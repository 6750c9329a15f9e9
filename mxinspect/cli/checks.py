"""`mxinspect verify`."""

from typing import Annotated

from typer import Argument, Exit

import mxinspect
from mxinspect.cli.flags import option
from mxinspect.cli.options import Json, LayerNames, LoadedModel
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.cli.run_options import EngineName, ImageFlags, Keywords, PrecisionName, Threads

_AGAINST_HELP = (
    "The reference: an engine (auto uses MXNet if it is installed), or your own port as an .onnx "
    "or .py file. A .py file is executed."
)
_INPUTS_HELP = "Inputs to compare on. The first three are used. Default: random inputs."
_DEVICE_HELP = "The device to check, such as cpu, cuda:0 or mps."
_TOLERANCE_HELP = (
    "The largest allowed difference, as a fraction of a layer's largest value. The default "
    "depends on the precision, and is 1e-4 for fp32."
)


def verify(
    model: LoadedModel,
    *,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help=_INPUTS_HELP),
    ] = None,
    layer: LayerNames = None,
    images: ImageFlags,
    engine: EngineName = "auto",
    device: Annotated[str, option("Devices", _DEVICE_HELP, metavar="NAME")] = "cpu",
    precision: PrecisionName = "fp32",
    threads: Threads = None,
    against: Annotated[str, option("Reference", _AGAINST_HELP, metavar="ENGINE|FILE")] = "auto",
    against_device: Annotated[
        str, option("Reference", "The device on which the reference runs.", metavar="NAME")
    ] = "cpu",
    tolerance: Annotated[
        float | None,
        option("Reference", _TOLERANCE_HELP, metavar="X"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare every layer with another engine or your own port. Exit with 1 if a layer differs.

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
            print("However, the model IGNORES ITS INPUT: different inputs gave identical results.")
    if first or result.ignores_input:
        raise Exit(1)
