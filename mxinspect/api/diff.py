"""`diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from mxinspect.api.weights import attach_zoo_graphs, open_checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.errors import UsageError
from mxinspect.files import expand_home
from mxinspect.graph.graph import list_layer_names
from mxinspect.inspection.diff import Diff, compare_checkpoints
from mxinspect.model import Model, view_of
from mxinspect.store.paths import may_be_output
from mxinspect.types import Layers, PathLike

if TYPE_CHECKING:
    from mxinspect.api.options import ExtractOptions
    from mxinspect.inputs.opening import Inputs


def diff(
    model: Model | PathLike,
    other: Model | PathLike,
    inputs: "Inputs | None" = None,
    layers: Layers = None,
    *,
    network: str | None = None,
    root: PathLike | None = None,
    **options: "Unpack[ExtractOptions]",
) -> Diff:
    """Return the layers that differ between two checkpoints, and how much each weight changed.

    With `inputs`, also compare the values of `layers` and of every layer they depend on. `options`
    are those of `probe`. If two feature files are given instead, compare their rows by id.
    """
    layers = list_layer_names(layers)
    if inputs is None and (layers or root or options):
        raise UsageError(
            "The options for layers, images and devices need inputs to run the models on. Pass "
            "inputs, or leave those options out."
        )
    paths = (expand_home(x) for x in (model, other) if not isinstance(x, Model))
    if files := [path for path in paths if may_be_output(path)]:
        return _compare_files(files, has_inputs=inputs is not None)
    old, new = attach_zoo_graphs([open_checkpoint(model), open_checkpoint(other)], network)
    if inputs is None:
        return compare_checkpoints(old, new)

    from mxinspect.api.options import ExtractOptions, parse_options  # slow to import
    from mxinspect.checks.data_diff import compare_on_inputs

    first = view_of(model) if isinstance(model, Model) else View(old)
    second = view_of(other) if isinstance(other, Model) else View(new)
    recipe, resources = parse_options(options, ExtractOptions)
    return compare_on_inputs(first, second, inputs, layers, recipe, resources, root)


def _compare_files(files: list[Path], has_inputs: bool) -> Diff:
    from mxinspect.inspection.feature_diff import compare_feature_files  # slow to import
    from mxinspect.store.formats import open_output

    if len(files) == 1 or has_inputs:
        raise UsageError(
            f"{files[0]} is a feature file. It can be compared only with another feature file, "
            "and without inputs. Check that both files exist."
        )
    with open_output(files[0]) as old, open_output(files[1]) as new:
        return compare_feature_files(old, new)
