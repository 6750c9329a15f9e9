"""`export`: writing a model as PyTorch source, ONNX or a smaller MXNet checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from mxinspect.checkpoint.view import View
from mxinspect.cpus import limit_cpus
from mxinspect.errors import OutputError, UsageError, check_choice, install_hint, refuse_url
from mxinspect.exports.halving import halve_weights
from mxinspect.exports.mxnet_files import export_checkpoint
from mxinspect.exports.onnx_file import export_onnx
from mxinspect.exports.spec import ExportSpec, make_export_spec, needs_native_size, with_native_size
from mxinspect.files import FORMAT_SUFFIXES, expand_home
from mxinspect.findings.role.outputs import find_result_layers
from mxinspect.findings.shape.model_inputs import find_inputs, warn_of_inferred_shapes
from mxinspect.graph.graph import list_layer_names
from mxinspect.media.preprocess import Preprocess
from mxinspect.model import Model, view_of
from mxinspect.planning.cut import Cut
from mxinspect.planning.recipe import Recipe
from mxinspect.planning.starting import start_from
from mxinspect.program.opsets import OPSETS
from mxinspect.program.program import OPSET
from mxinspect.spelling import option
from mxinspect.types import Layers, PathLike, ShapeOption

_OTHER_FORMATS = FORMAT_SUFFIXES - {".json", ".onnx", ".params", ".py"}


def export(
    model: Model,
    output: PathLike,
    layers: Layers = None,
    *,
    shape: ShapeOption = None,
    overwrite: bool = False,
    raw_images: bool = False,
    dynamic: bool = False,
    preset: str | None = None,
    preprocess: Preprocess | None = None,
    pool: Literal["avg", "max"] | None = None,
    flip: bool = False,
    l2: bool = False,
    classes: PathLike | None = None,
    start: Layers = None,
    dtype: Literal["float32", "float16"] = "float32",
    opset: int | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Write the model cut at `layers`, or whole, check it, and return the files written.

    The suffix of `output` chooses the format. `.py` is PyTorch source, with its weights in a
    `.safetensors` file. `.onnx` is ONNX. Any other name is the prefix of an MXNet checkpoint.

    With `raw_images`, the ONNX file takes uint8 RGB images of any size. `dynamic` makes the height
    and width dynamic, or in ONNX the length of a sequence. `classes` is a file of class names.
    `start` names the layers whose values the export takes as inputs, as in `Model.start_from`.
    With `dtype="float16"`, ONNX and a checkpoint store their weights in half the space.
    `opset` is the ONNX opset, from 11 to 18 (the default). Other keywords are as in `Extractor`.
    """
    refuse_url(output)
    path, view = expand_home(output), view_of(model)
    suffix = path.suffix.lower()
    layers, start = list_layer_names(layers), list_layer_names(start)
    if suffix in (".onnx", ".py") and not (layers or view.heads):  # labels and losses are left out
        layers = [view.graph.labels[entry] for entry in find_result_layers(view)]
    check_choice("dtype", dtype, ("float32", "float16"))
    if (is_halved := dtype == "float16") and suffix == ".py":
        raise UsageError(
            f"{option('--dtype')} applies only to ONNX and MXNet checkpoints. For float16 in "
            "PyTorch, export without it and call net.half()."
        )
    _check_opset(opset, suffix)
    is_chosen = bool(layers)
    if start:
        heads = view.graph.find_all(layers)
        if not shape:
            warn_of_inferred_shapes(find_inputs(view.checkpoint))
        view = start_from(View(view.checkpoint, tuple(heads) or view.heads), start, shape)
        layers = shape = None
    cut = Cut(view, layers, shape)
    if suffix in _OTHER_FORMATS:
        raise UsageError(
            f"export cannot write a {path.suffix} file. The output must be a .py file, an .onnx "
            "file or the prefix of an MXNet checkpoint."
        )
    if isinstance(preprocess, bool):
        raise UsageError(
            "`preprocess` must be a mxinspect.Preprocess, not a bool. To include the "
            "preprocessing in an ONNX file, pass raw_images=True."
        )
    flags = preprocess or Preprocess()
    recipe = Recipe(shape=shape, preset=preset, preprocess=flags, pool=pool, flip=flip, l2=l2)
    keeps_size = raw_images and needs_native_size(cut, recipe)
    if flags.size is None and not keeps_size:
        warn_of_inferred_shapes(cut.inputs)
    if suffix in (".onnx", ".py"):
        write_onnx = partial(export_onnx, opset=int(opset or OPSET))
        write = write_onnx if suffix == ".onnx" else _load_source_exporter(raw_images)
        dynamic = dynamic or keeps_size
        recipe = with_native_size(cut, recipe, raw_images) if dynamic else recipe
        with limit_cpus(threads):
            spec = make_export_spec(cut, recipe, raw_images, Path(classes) if classes else None)
            if is_halved:
                weights = {name: spec.network.weights[name] for name in cut.weights}
                spec = replace(spec, halves=halve_weights(spec.network.graph, weights))
            return write(spec, path, dynamic or flags.is_native, overwrite)

    if any((raw_images, dynamic, preset, pool, flip, l2, classes, flags != Preprocess())):
        allowed = ", ".join(map(option, ("--layer", "--from", "--shape", "--dtype")))
        raise UsageError(
            f"An MXNet checkpoint can be exported only with these options: {allowed}. To use the "
            "others, write an .onnx or .py file."
        )
    name = path.name.removesuffix("-symbol.json").removesuffix(".params").removesuffix("-0000")
    with limit_cpus(threads):
        return export_checkpoint(cut, path.parent / name, is_chosen, is_halved, overwrite)


def _check_opset(opset: int | None, suffix: str) -> None:
    if opset is not None and suffix != ".onnx":
        raise UsageError(
            f"{option('--opset')} applies only to ONNX. Leave it out, or write an .onnx file."
        )
    if opset is not None and opset not in OPSETS:
        raise UsageError(
            f"{option('--opset')} must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}."
        )


def _load_source_exporter(raw_images: bool) -> Callable[[ExportSpec, Path, bool, bool], list[Path]]:
    if raw_images:
        raise UsageError(
            f"{option('--preprocess')} applies only to ONNX. Leave it out: PyTorch source "
            "includes a preprocess() function by default."
        )
    if not all(map(find_spec, ("torch", "safetensors", "ruff"))):
        hint = install_hint("torch")
        raise OutputError(f"Writing PyTorch source needs torch, safetensors and ruff; {hint}.")
    from mxinspect.exports.torch_files import export_source

    return export_source
