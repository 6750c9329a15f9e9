"""`mxinspect probe`."""

import mxinspect
from mxinspect.cli.input_flags import InputNames, RunFlags
from mxinspect.cli.options import Json, LayerNames, LoadedModel
from mxinspect.cli.output import format_number, print_json, print_lines, print_table
from mxinspect.cli.run_options import Root

_COLUMNS = "Layer", "Min", "Max", "Mean", "Std", "Not finite", "Dead", "Misfit", "Time"


def probe(
    model: LoadedModel,
    inputs: InputNames,
    *,
    layer: LayerNames = None,
    as_json: Json = False,
    root: Root = None,
    flags: RunFlags,
) -> None:
    """Run a model on your inputs to find NaN, constant layers, dead channels or bad preprocessing.

    Example: mxinspect probe model-0000 models/samples
    """
    found = mxinspect.probe(model, inputs, layer, root=root, **flags)
    if as_json:
        print_json(found)
        return
    rows = (
        [
            each.name,
            *map(format_number, (each.min, each.max, each.mean, each.std)),
            f"{each.not_finite:,}" if each.not_finite else "",
            f"{each.dead_channels}/{each.channels}" if each.dead_channels else "",
            format_number(each.batchnorm_misfit),
            f"{each.seconds / found.seconds:.1%}" if each.seconds else "",
        ]
        for each in found.layers
    )
    print_lines([*found.verdict, ""])
    print_table(_COLUMNS, rows, right=range(1, len(_COLUMNS)))
