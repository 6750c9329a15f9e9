"""The results of `predict`."""

from dataclasses import dataclass, field

from mxinspect.types import Array


@dataclass(frozen=True)
class _Labelled:
    index: int
    name: str | None

    @property
    def label(self) -> str:
        """The name of the class, or its number if it has no name."""
        return self.name or f"class {self.index}"


@dataclass(frozen=True)
class Scored(_Labelled):
    """A class, with the model's confidence in it."""

    score: float


@dataclass(frozen=True)
class Detection(Scored):
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the pixels of the original image once it is upright."""


@dataclass(frozen=True)
class Face(Detection):
    landmarks: tuple[tuple[float, float], ...]
    """x and y of the eyes, the nose and the mouth's corners, each pair from the picture's left."""


@dataclass(frozen=True)
class Keypoint(Scored):
    """The peak of a heat map, in the pixels of the original image. `score` is its height."""

    x: float
    y: float


@dataclass(frozen=True)
class Segment(_Labelled):
    """A class of a segmentation, with the fraction of the pixels that belong to it."""

    share: float


@dataclass(frozen=True)
class Segmentation:
    classes: list[Segment]
    """The classes that occur, the largest first."""
    mask: Array = field(compare=False, repr=False)
    """The class of each pixel, at the resolution of the network's output."""
    placement: Array = field(compare=False, repr=False)
    """The 2×3 affine matrix from x and y in the mask to x and y in the original image."""


@dataclass(frozen=True)
class Text:
    """The text that a CTC model recognised."""

    text: str | None
    """None if no alphabet was given."""
    symbols: list[Scored]

    def __str__(self) -> str:
        return " ".join(str(x.index) for x in self.symbols) if self.text is None else self.text


@dataclass(frozen=True)
class GenderAge:
    gender: str
    """"female" or "male"."""
    score: float
    """The probability that the model gives to that gender."""
    age: int

    def __str__(self) -> str:
        return f"{self.gender}, {self.age}"


@dataclass(frozen=True)
class Prediction:
    """The result for one input, or for one of its faces or frames.

    One field holds the answer or the error. If `faces` found no face in an input, only `id` is set.
    """

    id: str
    classes: list[Scored] | None = None
    """Sorted by score, the highest first."""
    boxes: list[Detection] | None = None
    """Sorted by score, the highest first."""
    values: list[float] | None = None
    """With `heads`, it holds the values of all heads in order, if there are at most 1,024."""
    error: str | None = None
    """Why the input could not be used."""
    segmentation: Segmentation | None = None
    keypoints: list[Keypoint] | None = None
    text: Text | None = None
    steps: list[Scored] | None = None
    """The best class of each step of a sequence."""
    gender_age: GenderAge | None = None
    heads: "dict[str, Prediction] | None" = None
    """The answer of each output, by its name, for a model that has several."""
    face: Face | None = None
    """With `faces`: the face that the answer is for."""
    time: float | None = None
    """For a video: the second at which the frame or clip starts."""


def list_answers(found: Prediction) -> list[Prediction]:
    """Return the answer of each head, or the prediction itself if the model has one output."""
    return list(found.heads.values()) if found.heads else [found]


def format_steps(steps: list[Scored]) -> str:
    """Return the class of each step, by name or else by number."""
    return " ".join(step.name or str(step.index) for step in steps)
