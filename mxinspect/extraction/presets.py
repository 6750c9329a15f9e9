"""Choosing the preprocessing from what the model implies and what the user says."""

from dataclasses import asdict

from mxinspect.data.preprocessing import Preprocess, Preprocessing
from mxinspect.errors import ShapeError
from mxinspect.findings.inputs import Input, Origin
from mxinspect.model import Model
from mxinspect.notices import log

PRESETS = dict.fromkeys(
    ("raw", "insightface", "gluon", "gluoncv", "old-resnet", "old-vgg", "mtcnn"), Preprocess()
)


def choose_preprocessing(
    model: Model, image: Input, preset: str | None, overrides: Preprocess
) -> Preprocessing:
    """Also says, in one line, what it chose and what it guessed."""
    if image.shape is None or image.layout is None:
        raise ShapeError(f"The image size of {image.name} is unknown. Pass --shape 1,3,224,224.")
    sizes = dict(zip(image.layout, image.shape, strict=True))
    given = {key: value for key, value in asdict(overrides).items() if value is not None}
    if image.origin is Origin.GUESSED:
        log.warning("Guessed an input of %d×%d; --shape overrides it.", sizes["H"], sizes["W"])
    return Preprocessing(height=sizes["H"], width=sizes["W"], channels=sizes["C"], **given)
