"""What a model says of one input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scored:
    """A class, with the model's confidence in it."""

    index: int
    name: str | None
    score: float

    @property
    def label(self) -> str:
        return self.name or f"class {self.index}"


@dataclass(frozen=True)
class Detection(Scored):
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the pixels of the original image once it is upright."""


@dataclass(frozen=True)
class Face(Detection):
    landmarks: tuple[tuple[float, float], ...]
    """x and y of the eyes, the nose and the mouth's corners, each pair from the picture's left."""


@dataclass(frozen=True)
class Prediction:
    """The result for one input. Exactly one field after `id` is set, and lists are best first."""

    id: str
    classes: list[Scored] | None = None
    boxes: list[Detection] | None = None
    values: list[float] | None = None
    error: str | None = None
    """Why the input could not be used."""
