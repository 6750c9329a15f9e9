"""`verify`."""

import math
from typing import TYPE_CHECKING

from mxinspect.checks.ports.comparing import compare_with_port
from mxinspect.checks.ports.opening import is_port, open_port
from mxinspect.checks.verify import Comparison, compare_engines
from mxinspect.cpus import limit_cpus
from mxinspect.engines.placement import build_resources
from mxinspect.engines.resources import EngineName, PrecisionName
from mxinspect.errors import UsageError
from mxinspect.graph.graph import list_layer_names
from mxinspect.inputs.opening import Inputs
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.recipe import Recipe
from mxinspect.spelling import option, using_arguments
from mxinspect.types import Layers, PathLike, ShapeOption

if TYPE_CHECKING:
    import torch


@using_arguments({"--allow-soft-placement": None})
def verify(
    model: Model,
    inputs: Inputs | None = None,
    layers: Layers = None,
    *,
    engine: EngineName = "auto",
    device: str = "cpu",
    precision: PrecisionName = "fp32",
    against: "EngineName | PathLike | torch.nn.Module" = "auto",
    against_device: str = "cpu",
    tolerance: float | None = None,
    shape: ShapeOption = None,
    preset: str | None = None,
    preprocess: Preprocess | None = None,
    threads: int | None = None,
) -> Comparison:
    """Compare `layers`, and every layer they depend on, with an fp32 reference.

    It runs the first three `inputs`, or random ones. The reference is MXNet if that is installed.
    `against` may also be your own port of the model: an `.onnx` file, a `torch.nn.Module`, or a
    `.py` file that creates one. That file is executed. The port is then compared with the model.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError(
            f"{option('--tolerance')} must be a finite number, 0 or more, not {tolerance}."
        )
    recipe = Recipe(shape=shape, preset=preset, preprocess=preprocess, precision=precision)
    with limit_cpus(threads):
        view, ours = view_of(model), build_resources(None, [device], engine=engine)
        names = list_layer_names(layers)
        if is_port(against):
            if precision != "fp32" or against_device != "cpu":
                raise UsageError(
                    f"{option('--precision')} and {option('--against-device')} do not apply to a "
                    "port, which runs in its own precision and on its own device. To allow for a "
                    f"port with a lower precision, raise {option('--tolerance')}."
                )
            return compare_with_port(
                view, inputs, names, recipe, ours, open_port(against), tolerance
            )
        theirs = build_resources(None, [against_device], engine=str(against))
        return compare_engines(view, inputs, names, recipe, ours, theirs, tolerance)
