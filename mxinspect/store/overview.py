"""`Overview`: what an output holds, and how it was made."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mxinspect.store.parts import get_part_number
from mxinspect.store.reader import RowReader
from mxinspect.types import Shape

_SETTINGS = {
    "faces": "Faces",
    "face_alignment": "Alignment",
    "video": "Video",
    "preprocessing": "Preprocessing",
    "postprocessing": "Postprocessing",
}
_RECIPE = ("model", *_SETTINGS, "origins", "int8_cosine", "precision")


@dataclass(frozen=True)
class Overview:
    """What `mxinspect info` reports of a feature file."""

    format_version: int
    mxinspect_version: str
    rows: int
    inputs: int
    done: int
    """This and `pending` and `failed` count inputs."""
    pending: int
    failed: int
    failures: dict[str, int]
    """How many inputs failed for each reason."""
    layers: dict[str, Shape]
    """The shape of one row of each layer."""
    dtype: str
    classes: int
    recipe: dict[str, Any]
    """The model and all else that decided the numbers."""
    without_faces: int = 0
    """How many of the inputs that are done had no face, if the run was for faces."""
    shard: str | None = None
    """The "I/N" of `extract --shard`, if the file is one part of a job."""

    @classmethod
    def of(cls, file: RowReader) -> "Overview":
        """Summarise an open output."""
        info, (done, pending, failures) = file.info, file.count_progress()
        recipe = {name: getattr(info, name) for name in _RECIPE if getattr(info, name)}
        return cls(
            format_version=info.format_version,
            mxinspect_version=info.mxinspect_version,
            rows=len(file.status),
            inputs=done + pending + sum(failures.values()),
            done=done,
            pending=pending,
            failed=sum(failures.values()),
            failures=failures,
            layers={layer: tuple(file.open_layer(layer).shape[1:]) for layer in file.info.layers},
            dtype=info.dtype,
            classes=len(file.classes),
            recipe=recipe | info.hashes,
            without_faces=file.count_without_faces(),
            shard=str(get_part_number(info)) if info.part else None,
        )

    def facts(self) -> Iterator[tuple[str, str]]:
        """Yield the heading and the text of each line that `info` prints."""
        recipe, model = self.recipe, self.recipe.get("model", {})
        yield "Features", f"format {self.format_version}, by mxinspect {self.mxinspect_version}"
        if self.shard:
            yield "Part", f"{self.shard} of a job, counted from 0"
        classes = f", in {self.classes:,} {'class' if self.classes == 1 else 'classes'}"
        yield "Rows", f"{self.rows:,}{classes if self.classes else ''}"
        faceless = f" ({self.without_faces:,} without a face)" if "faces" in recipe else ""
        done = f"{self.done:,} done{faceless}"
        yield "Inputs", f"{done}, {self.failed:,} failed, {self.pending:,} pending"
        for reason, count in self.failures.items():
            yield "Failed", f"{count:,} {reason}"
        for name, shape in self.layers.items():
            yield "Layer", f"{name}, {'×'.join(map(str, shape)) or 1} {self.dtype}"
        yield "Model", model.get("params") or model.get("symbol") or "its path is not stored"
        yield "Hashes", "graph {symbol_sha256:.12}, weights {params_sha256:.12}".format(**recipe)
        for name, heading in _SETTINGS.items():
            if name in recipe:
                yield heading, _format_settings(recipe[name]) or "none"
        yield "Precision", recipe["precision"]


def _format_settings(settings: dict[str, Any]) -> str:
    chosen = {name: x for name, x in settings.items() if x is not None and x is not False}
    return ", ".join(name if x is True else f"{name} {x}" for name, x in chosen.items())
