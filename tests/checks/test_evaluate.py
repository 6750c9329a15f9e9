"""insightface's packs of pairs, and the accuracy on them."""

import os
import pickle
import statistics

import cv2
import numpy as np
import pytest

import mxinspect
from mxinspect import evaluate
from mxinspect.checks.evaluate import cross_validate
from mxinspect.errors import InputError
from mxinspect.inputs.opening import open_source
from tests.inputs.files import outcomes, png, rgb
from tests.support import SAMPLES


def naive_accuracies(distances, same):
    """The protocol, one pair and one threshold at a time."""
    count, accuracies, start = len(same), [], 0

    def accuracy(threshold, pairs):
        return sum((distances[i] < threshold) == same[i] for i in pairs) / len(pairs)

    for fold in range(10):
        stop = start + count // 10 + (fold < count % 10)
        others = [i for i in range(count) if not start <= i < stop]
        best = max((step * 0.01 for step in range(400)), key=lambda t: accuracy(t, others))
        accuracies.append(accuracy(best, range(start, stop)))
        start = stop
    return accuracies


def write_pack(path, images, same, protocol=2):
    path.write_bytes(pickle.dumps((images, same), protocol))
    return path


@pytest.mark.parametrize("count", [10, 37, 60])
def test_the_folds_equal_a_naive_implementation(count):
    random = np.random.default_rng(count)
    same = random.random(count) < 0.5
    distances = random.integers(0, 25, count) * 10 * 0.01 + ~same  # many lie on a threshold
    expected = naive_accuracies(distances.tolist(), same.tolist())
    assert cross_validate(distances, same)[0].tolist() == expected


def test_evaluate_adds_the_mirror_and_then_normalises(demo, tmp_path):
    paths = sorted(SAMPLES.glob("*/*.png"))
    chosen = [paths[(row + step) % 100] for row in range(0, 100, 4) for step in (0, 1, 0, 31)]
    same = [a.parent == b.parent for a, b in zip(chosen[::2], chosen[1::2], strict=True)]
    images = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in chosen])[:, None]
    with mxinspect.Extractor(demo, "fc7") as extractor:
        rows = sum(
            extractor.forward({"data": x})["fc7_output"] for x in (images, images[..., ::-1])
        )
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    expected = naive_accuracies(np.square(rows[::2] - rows[1::2]).sum(axis=1).tolist(), same)

    pack = write_pack(tmp_path / "a.bin", [path.read_bytes() for path in chosen], same)
    result = evaluate(demo, pack, "fc7", batch_size=7)
    assert (result.pairs, result.layer) == (50, "fc7_output")
    assert result.accuracy == pytest.approx(statistics.mean(expected))
    assert result.std == pytest.approx(statistics.pstdev(expected))


def test_evaluate_refuses_what_would_give_a_wrong_figure(demo, tmp_path):
    with pytest.raises(InputError, match="is not a list of pairs"):
        evaluate(demo, SAMPLES, "fc7")
    with pytest.raises(InputError, match="9 pairs, but 10-fold"):
        evaluate(demo, write_pack(tmp_path / "a.bin", [png(0)] * 18, [True] * 9), "fc7")
    images = [png(0)] * 19 + [png(0)[:50]]
    with pytest.raises(InputError, match=r"Image 19 .*truncated"):
        evaluate(demo, write_pack(tmp_path / "a.bin", images, [True] * 10), "fc7")


def test_the_corpus_pack_equals_mxnets_decoding(mx, corpus):
    path = corpus / "formats/insightface/small_lfw.bin"
    images, same = pickle.loads(path.read_bytes(), encoding="bytes")
    source = open_source(path)
    assert source.labels[::2].tolist() == same
    for image, sample in zip(images, source.samples(range(len(source))), strict=True):
        assert np.array_equal(rgb(sample), mx.image.imdecode(image.tobytes()).asnumpy())


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("form", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint8)])
@pytest.mark.parametrize("same", [[True, False], np.array([1, 0]), [np.True_, np.False_]])
def test_a_pack_reads_alike_however_it_was_pickled(tmp_path, protocol, form, same):
    images = [form(png(seed)) for seed in range(4)]
    source = open_source(write_pack(tmp_path / "a.bin", images, same, protocol))
    assert (outcomes(source), source.labels.tolist()) == ([0, 1, 2, 3], [1, 1, 0, 0])


def test_a_pack_from_python_2_is_read(tmp_path):
    strings = b"".join(b"T" + len(png(s)).to_bytes(4, "little") + png(s) for s in (0, 1))
    (tmp_path / "a.bin").write_bytes(b"\x80\x02](" + strings + b"e]\x88a\x86.")
    assert outcomes(open_source(tmp_path / "a.bin")) == [0, 1]


def test_a_pack_that_asks_to_call_something_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"asks to call '\w+\.mkdir'"):
        open_source(write_pack(tmp_path / "a.bin", [MakesFolder(), b""], [True]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("images", "same", "message"),
    [([b"a"], [True], "1 image for 1 pair,"), ([3, 4], [True], "not an insightface pack")],
)
def test_a_malformed_pack_names_the_cause(tmp_path, images, same, message):
    with pytest.raises(InputError, match=message):
        open_source(write_pack(tmp_path / "a.bin", images, same))


@pytest.mark.parametrize("flags", [["--size", "native"], ["--layer", "pool*"]], ids=str)
def test_advice_names_only_flags_that_evaluate_has(cli, tmp_path, flags):
    """The `cli` fixture checks each flag in the error."""
    pack = write_pack(tmp_path / "a.bin", [png(0)] * 20, [True, False] * 5)
    assert cli("evaluate", "model-0000", pack, "--layer", "pool1", *flags).status != 0
