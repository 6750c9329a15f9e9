import io
import pickle

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect import Preprocess
from mxinspect.errors import InputError, OutputError, UsageError
from mxinspect.inputs.opening import open_source
from tests.inputs.files import png, record, write_rec
from tests.networks import apply, model_of, variable
from tests.support import ROOT

RGBA = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 4), np.uint8)
MEAN = np.random.default_rng(1).uniform(90, 130, (3, 6, 8)).astype(np.float32)


def mirror(channels, height=6, width=8):
    """A convolution that gives what it is fed."""
    data = variable("data", __shape__=f"(1, {channels}, {height}, {width})")
    options = {"kernel": (1, 1), "num_filter": channels, "no_bias": True}
    out = apply("Convolution", "out", data, variable("out_weight"), **options)
    return model_of(out, out_weight=np.eye(channels, dtype=np.float32)[..., None, None])


def fed(model, inputs, **overrides):
    with mxinspect.Extractor(model, "out", preprocess=Preprocess(**overrides)) as extractor:
        return extractor.embed(inputs)["out"]


def saved(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def test_four_channels_reach_the_model_from_any_source(tmp_path):
    records = {key: record(0, key, saved(image)) for key, image in enumerate(RGBA)}
    bands, tiffs = RGBA.transpose(0, 3, 1, 2), [saved(image, "TIFF") for image in RGBA]
    for inputs in (RGBA, bands, tiffs, write_rec(tmp_path / "x.rec", records)):
        np.testing.assert_array_equal(fed(mirror(4), inputs), bands)
    swapped = fed(mirror(4), RGBA, bgr=True, mean=(1, 2, 3, 4))
    np.testing.assert_array_equal(swapped, bands[:, [2, 1, 0, 3]] - np.c_[1:5][..., None])


def test_a_fourth_channel_is_never_made_up(caplog):
    assert np.isnan(fed(mirror(4), [png(0), saved(RGBA[0, ..., :3], "JPEG")])).all()
    assert caplog.text.count("too few channels") == 2


def test_a_mean_image_is_subtracted_however_it_is_given(mx, tmp_path):
    mx.nd.save(str(tmp_path / "mean.nd"), {"mean_img": mx.nd.array(MEAN)})
    np.save(tmp_path / "mean.npy", MEAN.transpose(1, 2, 0))
    expected = RGBA[..., :3].transpose(0, 3, 1, 2) - MEAN
    for mean in (tmp_path / "mean.nd", str(tmp_path / "mean.npy"), MEAN[None]):
        np.testing.assert_array_equal(fed(mirror(3), RGBA[..., :3], mean=mean), expected)


def test_the_mean_of_uncropped_images_is_cropped_with_them():
    images, mean = RGBA[:, :, :6, :3], MEAN[:, :, :6]
    expected = (images.transpose(0, 3, 1, 2) - mean)[..., 1:5, 1:5]
    np.testing.assert_array_equal(fed(mirror(3, 4, 4), images, mean=mean, resize=6), expected)
    with pytest.raises(UsageError, match=r"\(3, 6, 6\), but .* \(3, 4, 4\).*`Preprocess.resize`"):
        fed(mirror(3, 4, 4), images, mean=mean)


def test_a_run_continues_only_with_the_same_mean_image(tmp_path):
    def extract(mean):
        np.save(tmp_path / "mean.npy", mean)
        preprocess = pickle.loads(pickle.dumps(Preprocess(mean=tmp_path / "mean.npy")))
        return mxinspect.extract(mirror(3), RGBA, "out", tmp_path / "o.h5", preprocess=preprocess)

    assert (extract(MEAN).computed, extract(MEAN).computed) == (3, 0)
    with pytest.raises(OutputError, match=r"preprocessing changed \(mean_sha256"):
        extract(MEAN + 1)


def test_arrays_that_mxnet_saved_are_inputs(mx, tmp_path):
    path, values = tmp_path / "in.nd", RGBA.astype(np.float32)
    mx.nd.save(str(path), {"data": mx.nd.array(values), "label": mx.nd.array([4, 5, 6])})
    source = pickle.loads(pickle.dumps(open_source(path)))
    assert source.labels.tolist() == [4, 5, 6]
    np.testing.assert_array_equal([each["data"] for each in source.samples([0, 2])], values[::2])
    np.testing.assert_array_equal([*open_source(f"{path}:data").samples(range(3))], values)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="truncated"):
        open_source(path)
    with pytest.raises(InputError, match="weights, not inputs"):
        open_source(ROOT / "models/model-0000.params")


@pytest.mark.parametrize(
    "numbers", [{"mean": 1e40}, {"std": 1e-320}, {"scale": -1e40}, {"scale": 1e30, "std": 1e-30}]
)
def test_a_normalisation_that_overflows_float32_is_refused(numbers):
    with pytest.raises(UsageError, match="too large for float32"):
        fed(mirror(3), RGBA, **numbers)
