"""Writing small photos, and comparing the outputs that are made from them."""

import cv2

import mxinspect
from tests.networks import apply, dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close

LAYER = "fc7_output"
DIGITS = [cv2.imread(str(path), 0) for path in sorted(SAMPLES.glob("*/*"))]


def _make_model():
    """Build a small model for the demo's digits. It opens much faster than the demo model."""
    pixels = apply(
        "_minus_scalar", "centre", variable("data", __shape__="(1, 1, 28, 28)"), scalar=33
    )
    settings = {"kernel": (4, 4), "stride": (4, 4), "num_filter": 4, "no_bias": True}
    maps = apply("Convolution", "conv", pixels, variable("conv_weight"), **settings)
    weights = {"conv_weight": noise(4, 1, 4, 4) / 300, "fc7_weight": noise(64, 196) / 14}
    return model_of(dense("fc7", maps, 64), **weights)


MODEL = _make_model()


def put(path, digit):
    """As a bitmap, so that all files have one size and only their content tells them apart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".bmp", DIGITS[digit])[1])


def content(path):
    with mxinspect.open_features(path) as file:
        labels = None if file.labels is None else file.labels.tolist()
        details = {name: values.tolist() for name, values in file.details.items()}
        facts = file.ids, labels, file.classes, file.done.tolist(), details, file.info().failures
        return facts, file[LAYER]


def assert_same(path, other):
    (facts, rows), (expected_facts, expected) = content(path), content(other)
    assert facts == expected_facts
    assert_close(rows, expected)


def assert_as_fresh(run, summary, inputs, **options):
    fresh = run(inputs, f"fresh{summary.path.suffix}", overwrite=True, **options)
    assert_same(summary.path, fresh.path)
