"""The `extract` command and the Python code that the page offers for each layer."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mxinspect.checkpoint.view import View
from mxinspect.errors import MxinspectError, abridge
from mxinspect.findings.pixels.preprocessing import FIELDS, choose_preprocessing
from mxinspect.findings.shape.model_inputs import ModelInput
from mxinspect.graph.node import Entry, Node
from mxinspect.inspection.info import Info
from mxinspect.media.mean_image import MeanImage
from mxinspect.media.preprocess import Preprocess
from mxinspect.pages.loading import Loading, format_numbers, format_path
from mxinspect.pages.refusals import RefusalFinder
from mxinspect.pages.samples import Samples
from mxinspect.planning.recipe import Recipe

_NOT_LOADABLE = (
    "No command can load this model, because it was changed in Python or its files have changed. "
    "Pass the Model object to mxinspect.extract instead."
)
_SWITCHES: dict[tuple[str, object], str] = {
    ("bgr", True): "--bgr",
    ("bgr", False): "--rgb",
    ("exif", False): "--no-exif",
    ("fast_decode", True): "--fast-decode",
}


@dataclass(frozen=True)
class Request:
    """The arguments that the user gave to `view`. The snippets repeat them."""

    loading: Loading | None
    recipe: Recipe
    paths: Sequence[str] = ()
    """The inputs, if they are files."""
    samples: Samples = field(default_factory=Samples)


class Snippets:
    """Writes the snippets for each layer. Those of layers with the same inputs share a start."""

    def __init__(self, view: View, info: Info, refusals: RefusalFinder, request: Request) -> None:
        self._checkpoint, self._refusals, self._request = view.checkpoint, refusals, request
        self._info, self._labels = info, view.graph.labels
        self._needs: dict[Node, frozenset[ModelInput]] = {}
        inputs = {x.name: x for x in info.inputs if x.name not in view.checkpoint.states}
        for node in view.graph.nodes:
            own = [inputs[node.name]] if node.is_variable and node.name in inputs else []
            self._needs[node] = frozenset(own).union(
                *(self._needs[x.node] for x in node.read_inputs)
            )
        self._starts: dict[frozenset[ModelInput], dict[str, Any]] = {}

    @property
    def starts(self) -> list[dict[str, Any]]:
        """The shared beginnings of the snippets that `describe` has returned."""
        return list(self._starts.values())

    def describe(self, entry: Entry, rank: int) -> dict[str, Any]:
        """Return the number of a layer's start and the ends of its snippets, or a `refusal`."""
        if refusal := self._refusals.find_refusal(entry):
            return {"refusal": refusal}
        if (needs := self._needs[entry.node]) not in self._starts:
            self._starts[needs] = self._write_start([x for x in self._info.inputs if x in needs])

        # In a cut of a model, a repeated name may have another number than in its file.
        layer = self._checkpoint.graph.labels.get(entry) or self._labels[entry]
        output = f"{re.sub(r'[^A-Za-z0-9]+', '_', layer)[-80:].strip('_') or 'features'}.h5"
        flags, keywords = ["--layer", layer], [repr(layer), repr(output)]
        is_averaged = self._info.embedding_pool and self._labels[entry] == self._info.embedding
        if is_averaged or (
            rank == 4 and (self._request.recipe.preprocess or Preprocess()).is_native
        ):
            flags, keywords = [*flags, "--pool", "avg"], [*keywords, "pool='avg'"]
        return {
            "start": list(self._starts).index(needs),
            "command": _join_words([*flags, "-o", output]),
            "python": ", ".join(keywords),
            "notes": self._refusals.list_conditions(entry.node),
        }

    def _write_start(self, needs: list[ModelInput]) -> dict[str, Any]:
        """Return the part of the snippets that is shared by all layers that need these inputs."""
        request, notes = self._request, []
        if (loading := request.loading) is None:
            return {"refusal": _NOT_LOADABLE}
        image = None if request.samples.are_tensors else _find_image(needs)
        recipe = request.recipe if image else Recipe(shape=request.recipe.shape)
        if image and (refusal := self._check_images(image, recipe)):
            return {"refusal": refusal}
        paths = list(request.paths) if image or request.samples.are_tensors else []
        if not paths:
            kind = "images" if needs and needs[0].layout else "videos"
            paths = [f"{kind}/" if image else "inputs.npz"]
            arrays = f"a file that has an array for {abridge(x.name for x in needs)}"
            notes.append(f"Replace {paths[0]} with {f'your {kind}' if image else arrays}.")

        flags, keywords = _format_recipe(recipe)
        words = [loading.model, *paths, *loading.list_flags(), *flags]
        return {
            "command": _join_words(["mxinspect", "extract", *words]),
            "python": f"import mxinspect\n\nmodel = {loading.format_call()}\n"
            f"mxinspect.extract(model, {paths[0] if len(paths) == 1 else paths!r}",
            "keywords": keywords,
            "betterFlags": request.samples.better_flags,
            "notes": notes,
        }

    def _check_images(self, image: ModelInput, recipe: Recipe) -> str | None:
        """Return why images cannot be prepared for this input, or None if they can."""
        mean = recipe.preprocess.mean if recipe.preprocess else None
        if isinstance(mean, MeanImage) and mean.path is None:
            return "The mean image is an array, which a command cannot name. Pass it as a file."
        try:
            choice = choose_preprocessing(self._checkpoint, image, recipe.preset, recipe.preprocess)
        except MxinspectError as error:
            return str(error)
        if not choice.candidates:
            return None
        return (
            "The model's pixel range cannot be inferred from the checkpoint. Run `mxinspect "
            "view` again with the flags that match the training code. The most likely flags come "
            "first:\n"
        ) + "\n".join(preset.format_flags() for preset in choice.candidates)


def _find_image(needs: list[ModelInput]) -> ModelInput | None:
    """Return the only input if it takes images, or else one of its frames if it takes clips."""
    if len(needs) != 1:
        return None
    (found,), shape = needs, needs[0].shape or ()
    if len(shape) == 5 and shape[1] == 3:
        return replace(found, shape=shape[:2] + shape[3:], layout="NCHW")
    return found if found.layout else None


def _format_recipe(recipe: Recipe) -> tuple[list[str], list[str]]:
    """Return the shapes and the preprocessing as flags, and as Python's keyword arguments."""
    flags, keywords, fields = list[str](), list[str](), list[str]()
    if (shape := recipe.shape) is not None:
        given = shape.items() if isinstance(shape, Mapping) else [("", shape)]
        shapes = {name: tuple(map(int, sizes)) for name, sizes in given}
        for name, sizes in shapes.items():
            flags += ["--shape", f"{name}={format_numbers(sizes)}".removeprefix("=")]
        keywords.append(f"shape={shapes.get('', shapes)!r}")
    if recipe.preset:
        flags += ["--preset", recipe.preset]
        keywords.append(f"preset={recipe.preset!r}")
    for name in FIELDS:
        if (value := getattr(recipe.preprocess, name, None)) is None:
            continue
        if isinstance(value, MeanImage):
            value = format_path(str(value.path))
        fields.append(f"{name}={value!r}")
        if name in ("bgr", "exif", "fast_decode"):
            flags += filter(None, [_SWITCHES.get((name, value))])
        else:
            flags += [f"--{name}", value if isinstance(value, str) else format_numbers(value)]
    if fields:
        keywords.append(f"preprocess=mxinspect.Preprocess({', '.join(fields)})")
    return flags, keywords


def _join_words(words: list[str]) -> str | None:
    """Quote words for a POSIX shell. None if one has a character that is not safe to paste."""
    return shlex.join(words) if all(word.isprintable() for word in words) else None
