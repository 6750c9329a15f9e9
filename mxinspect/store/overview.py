"""`Overview`: what an output holds, and how it was made."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mxinspect.store.output import Output
from mxinspect.types import Shape

_SETTINGS = {
    "faces": "Faces",
    "video": "Video",
    "preprocessing": "Preprocessing",
    "postprocessing": "Afterwards",
}
_AS_JSON = ("model", *_SETTINGS, "origins", "int8_cosine")
_AS_TEXT = ("precision", "symbol_sha256", "params_sha256")


@dataclass(frozen=True)
class Overview:
    """What `mxinspect info` reports of a feature file."""

    format_version: int
    mxinspect_version: str
    rows: int
    inputs: int
    done: int
    """This counts inputs, as `pending` and `failed` do."""
    pending: int
    failed: int
    failures: dict[str, int]
    """How many inputs failed for each reason."""
    layers: dict[str, Shape]
    """The shape of a row of each."""
    dtype: str
    classes: int
    recipe: dict[str, Any]
    """The model and all else that decided the numbers."""

    @classmethod
    def of(cls, file: Output) -> "Overview":
        attrs, (done, pending, failures) = file.attrs, file.progress()
        recipe = {name: json.loads(attrs[name]) for name in _AS_JSON if name in attrs}
        return cls(
            format_version=int(attrs["format_version"]),
            mxinspect_version=attrs["mxinspect_version"],
            rows=len(file.status),
            inputs=done + pending + sum(failures.values()),
            done=done,
            pending=pending,
            failed=sum(failures.values()),
            failures=failures,
            layers={layer: tuple(file.features(layer).shape[1:]) for layer in file.layers},
            dtype=attrs["dtype"],
            classes=len(file.classes),
            recipe=recipe | {name: attrs[name] for name in _AS_TEXT},
        )

    def facts(self) -> Iterator[tuple[str, str]]:
        """Headings and their text."""
        recipe, model = self.recipe, self.recipe.get("model", {})
        yield "Features", f"format {self.format_version}, by mxinspect {self.mxinspect_version}"
        yield "Rows", f"{self.rows:,}" + f", in {self.classes:,} classes" * bool(self.classes)
        yield "Inputs", f"{self.done:,} done, {self.failed:,} failed, {self.pending:,} pending"
        for reason, count in self.failures.items():
            yield "Failed", f"{count:,} {reason}"
        for name, shape in self.layers.items():
            yield "Layer", f"{name}, {'×'.join(map(str, shape)) or 1} {self.dtype}"
        yield "Model", model.get("params") or model.get("symbol") or "its path is not stored"
        yield "Hashes", "graph {symbol_sha256:.12}, weights {params_sha256:.12}".format(**recipe)
        for name, heading in _SETTINGS.items():
            if name in recipe:
                yield heading, _listed(recipe[name]) or "nothing"
        yield "Precision", recipe["precision"]


def _listed(settings: dict[str, Any]) -> str:
    chosen = {name: x for name, x in settings.items() if x is not None and x is not False}
    return ", ".join(name if x is True else f"{name} {x}" for name, x in chosen.items())
