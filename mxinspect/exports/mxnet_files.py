"""Writing a cut of a model as a smaller MXNet checkpoint."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from mxinspect.checkpoint.checkpoint import Checkpoint, read_checkpoint
from mxinspect.checkpoint.view import View
from mxinspect.checkpoint.write import get_symbol_and_params_paths, write_checkpoint
from mxinspect.engines.network import Network, detach_loss_labels
from mxinspect.engines.trials import make_seeded_inputs, make_seeded_pixels, run_in_onnxruntime
from mxinspect.errors import MxinspectError, OutputError
from mxinspect.exports import checking
from mxinspect.exports.halving import (
    add_casts_to_graph,
    halve_weights,
    report_rounding,
    round_network,
)
from mxinspect.files import write_together
from mxinspect.findings.pixels.evidence import RECORD_ATTRIBUTE
from mxinspect.findings.role.family import FAMILY_ATTRIBUTE, find_family
from mxinspect.findings.role.outputs import find_result_layers
from mxinspect.findings.role.zoo_attributes import CUT_ATTRIBUTE
from mxinspect.graph.node import Node
from mxinspect.graph.roles import Role
from mxinspect.graph.weight_checks import check_weights_are_usable
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.running.guard import guard_outputs
from mxinspect.types import Arrays


def export_checkpoint(
    cut: Cut, prefix: Path, is_chosen: bool, is_halved: bool, overwrite: bool
) -> list[Path]:
    """Write a cut as a checkpoint, check it, and return the paths.

    What was inferred about the source is stored in node attributes, so that the copy extracts in
    the same way. `is_chosen` says that the user chose the layers, which then become the default.
    `is_halved` stores the weights as float16.
    """
    sidecar = Path(f"{prefix}-shapes.json")
    paths = [*get_symbol_and_params_paths(prefix), sidecar]
    guard_outputs(paths, cut.checkpoint, overwrite=overwrite)
    stored, family = cut.checkpoint.weights, find_family(cut.checkpoint).value
    inputs = {found.name: found.shape for found in cut.inputs}
    chosen = {head.node.name for head in cut.graph.heads} if is_chosen else set()
    records = {name: {RECORD_ATTRIBUTE: found.to_json()} for name, found in cut.evidence.items()}

    def add_attributes(node: Node) -> Node:
        attrs = {FAMILY_ATTRIBUTE: family} if node.is_variable and node.name in inputs else {}
        attrs |= records.get(node.name, {}) if node.is_variable else {}
        attrs |= {CUT_ATTRIBUTE: "1"} if node.name in chosen else {}
        return replace(node, attrs={**node.attrs, **attrs})

    learned = stored.keys() & cut.checkpoint.list_variables(Role.WEIGHT)
    weights = {node.name: stored[node.name] for node in cut.graph.variables if node.name in learned}
    halves = halve_weights(cut.graph, weights) if is_halved else {}
    if halves:
        _measure_rounding(cut, paths[0], halves)
    weights |= halves
    graph = add_casts_to_graph(cut.graph.rewrite_nodes(add_attributes), halves)
    with write_together(paths) as folder:
        shapes = [{"name": name, "shape": shape} for name, shape in inputs.items() if shape]
        (folder / sidecar.name).write_text(json.dumps(shapes))
        write_checkpoint(folder / prefix.name, graph, weights)
        symbol, params = get_symbol_and_params_paths(folder / prefix.name)
        written = read_checkpoint(str(symbol), None, params)
        _check_checkpoint(written, paths[0], cut, weights, halves)
    return paths


def _measure_rounding(cut: Cut, path: Path, halves: Arrays) -> None:
    """Report the error of float16 in those of the cut's outputs that need no label."""
    heads = find_result_layers(View(cut.checkpoint, cut.graph.heads))
    shapes = {found.name: found.shape for found in cut.inputs if found.shape}
    try:
        results = Cut(View(cut.checkpoint, tuple(heads)), None, shapes)
        network = results.bind()
        report_rounding(path, network, halves, _make_inputs(cut, network))
    except OutputError:
        raise
    except MxinspectError as error:
        log.warning("The error of float16 was not measured. %s", error)


def _make_inputs(cut: Cut, network: Network) -> Arrays:
    """Return random inputs. An image gets values in the range that the model was trained on."""
    fed = make_seeded_inputs(network)
    for name, evidence in cut.evidence.items():
        if name in fed:
            levels = np.linspace(*evidence.value_range, 256).astype(fed[name].dtype)
            fed[name] = levels[make_seeded_pixels(fed[name].shape)]
    return fed


def _check_checkpoint(
    written: Checkpoint, path: Path, cut: Cut, weights: Arrays, halves: Arrays
) -> None:
    """Compare a written checkpoint's weights with the source's, and its outputs if it can run."""
    for name, array in weights.items():
        if name not in written.weights or written.weights[name].tobytes() != array.tobytes():
            raise checking.build_mismatch_error(
                path, f"its {name} differs from the original model's"
            )
    check_weights_are_usable(cut.graph, weights)
    try:
        network = round_network(replace(cut.bind(), pinned=True), halves)
        fed = _make_inputs(cut, network)
        expected = checking.compute_expected(path, network, fed)
    except OutputError:
        raise
    except MxinspectError as error:  # the checkpoint is still useful in MXNet
        log.info(
            "Checked the weights of %s, but not its outputs, because mxinspect cannot run it: %s",
            path.name,
            error,
        )
        return
    graph = detach_loss_labels(written.graph)
    arrays = {name: written.weights[name].astype(x.dtype) for name, x in network.weights.items()}
    results = run_in_onnxruntime(replace(network, graph=graph, weights=arrays), fed)
    difference = checking.compare_outputs(path, list(results.values()), expected)
    checking.log_check_result(path, difference)
