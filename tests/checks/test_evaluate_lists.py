"""`evaluate` on lists of pairs, and on photos."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect import evaluate
from mxinspect.errors import InputError
from mxinspect.running.run import Run
from tests.checks.test_evaluate import naive_accuracies
from tests.faces import toys
from tests.support import SAMPLES, need_module

IMAGES = [path.relative_to(SAMPLES) for path in sorted(SAMPLES.glob("*/*.png"))]
GENUINE = [(IMAGES[n], IMAGES[n ^ 1], 1) for n in range(0, 100, 2)]
IMPOSTORS = [(IMAGES[n], IMAGES[(n + 31) % 100], 0) for n in range(0, 100, 2)]
MIXED = [pair for both in zip(GENUINE, IMPOSTORS, strict=True) for pair in both]


def write_list(path, pairs):
    path.write_text("".join(f"{a} {b} {same}\n" for a, b, same in pairs))
    return path


def write_pack(path, pairs, root):
    images = [(root / name).read_bytes() for *names, _ in pairs for name in names]
    path.write_bytes(pickle.dumps((images, [same for *_, same in pairs])))
    return path


def cosines(demo, pairs):
    with mxinspect.Extractor(demo, "fc7", flip=True, l2=True) as extractor:
        rows = extractor.embed([SAMPLES / name for *names, _ in pairs for name in names])["fc7"]
    return np.sum(rows[::2] * rows[1::2], axis=1)


def test_a_list_equals_a_pack_and_scikit_learn_and_embeds_an_image_once(
    demo, tmp_path, monkeypatch
):
    need_module("sklearn")
    from sklearn.metrics import roc_curve

    same, scores = [x for *_, x in MIXED], cosines(demo, MIXED)
    fed, compute = [], Run.compute_by_input
    monkeypatch.setattr(Run, "compute_by_input", lambda x: (fed.append(y) or y for y in compute(x)))
    listed = evaluate(demo, write_list(tmp_path / "p.txt", MIXED), "fc7", root=SAMPLES, far=0.1)
    packed = evaluate(demo, write_pack(tmp_path / "p.bin", MIXED, SAMPLES), "fc7", far=0.1)
    assert len(fed) == 2 * 100
    false, true, _ = roc_curve(same, scores, drop_intermediate=False)
    assert listed.tar == packed.tar == true[false <= 0.1].max()
    expected = np.mean(naive_accuracies(2 - 2 * scores, same))
    assert listed.accuracy == packed.accuracy == pytest.approx(expected)
    assert len(listed.errors) == round(100 * (1 - expected)) > 0
    for wrong, in_pack in zip(listed.errors, packed.errors, strict=True):
        assert wrong.score == pytest.approx(scores[wrong.pair], abs=1e-5)
        assert (wrong.first, in_pack.first) == (
            MIXED[wrong.pair][0].as_posix(),
            str(2 * wrong.pair),
        )


def test_a_parquet_table_equals_a_list(demo, tmp_path):
    need_module("pyarrow")
    import pyarrow.parquet

    pairs, table = MIXED[:20], tmp_path / "p.parquet"
    rows = [{"a": str(a), "b": str(b), "fold": 1, "same": bool(same)} for a, b, same in pairs]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), table)
    expected = evaluate(demo, write_list(tmp_path / "p.txt", pairs), "fc7", root=SAMPLES)
    assert evaluate(demo, table, "fc7", root=SAMPLES) == expected


@pytest.mark.parametrize("pairs", [GENUINE + IMPOSTORS, IMPOSTORS + GENUINE[:20]])
def test_a_sorted_list_gets_stratified_folds(demo, tmp_path, pairs):
    need_module("sklearn")
    from sklearn.model_selection import StratifiedKFold

    same = np.array([x for *_, x in pairs])
    order = np.concatenate([fold for _, fold in StratifiedKFold(10).split(same, same)])
    expected = naive_accuracies(2 - 2 * cosines(demo, pairs)[order], same[order])
    found = evaluate(demo, write_list(tmp_path / "p.txt", pairs), "fc7", root=SAMPLES)
    assert (found.accuracy, found.std) == pytest.approx((np.mean(expected), np.std(expected)))
    assert all(x.same == same[x.pair] for x in found.errors)


def test_the_command_lists_a_wrong_label_first(cli, tmp_path):
    scores = cosines(mxinspect.load("model-0000"), GENUINE)
    pairs, best = list(MIXED), 2 * int(scores.argmax())
    pairs[best] = (*pairs[best][:2], 0)
    command = "evaluate", "model-0000", write_list(tmp_path / "p.txt", pairs), "--root", SAMPLES
    errors = json.loads(cli(*command, "--errors", "--json").out)["errors"]
    assert (errors[0]["pair"], errors[0]["same"]) == (best, False)
    assert "errors" not in json.loads(cli(*command, "--json").out)
    printed = cli(*command, "--errors").out
    assert "FAR 0.001 needs 1,000 pairs of two people. With only 51, the threshold" in printed
    assert f"{best}  different  {scores.max():.3f}" in printed


def test_reversed_labels_and_a_broken_file_are_reported(demo, tmp_path, caplog):
    reversed_pairs = [(a, b, 1 - same) for a, b, same in MIXED]
    evaluate(demo, write_list(tmp_path / "p.txt", reversed_pairs), "fc7", root=SAMPLES)
    assert "are not reversed" in caplog.text
    (broken := tmp_path / "broken.png").write_text("no image")
    with pytest.raises(InputError, match=r"broken.png of .* failed \(not an image\)"):
        evaluate(demo, write_list(tmp_path / "p.txt", [*MIXED, (broken, broken, 1)]), root=SAMPLES)


def person(seed, side=32):
    face = toys.face(seed, side)
    blocks = np.random.default_rng(seed).integers(0, 256, (2, 2))
    face[..., 2] = np.kron(blocks, np.ones((side // 2, side // 2)))
    return face


@pytest.mark.parametrize("kind", ["list", "pack"])
def test_a_pair_without_a_face_is_wrong_and_reported(cli, tmp_path, kind):
    for seed in range(2):
        for left in (32, 64):
            photo = toys.photo((person(seed), left, 32))
            Image.fromarray(photo).save(tmp_path / f"{seed}-{left}.png")
    Image.fromarray(toys.photo()).save(tmp_path / "empty.png")
    pairs = [("0-32.png", "0-64.png", 1), ("1-32.png", "0-64.png", 0)] * 9
    pairs += [("empty.png", "0-32.png", 1), ("empty.png", "empty.png", 0)]
    path = write_list(tmp_path / "p.txt", pairs)
    if kind == "pack":
        path = write_pack(tmp_path / "p.bin", pairs, tmp_path)
    model = toys.saved(toys.embedder(), tmp_path / "model")
    flags = "-l", "pre_fc1", "--faces", toys.saved(toys.detector(), tmp_path / "detector")
    run = partial(cli, "evaluate", model, path, *flags, "--min-score", 0.5, "--errors")
    found = json.loads(run("--json").out)
    keys = "accuracy", "tar", "without_faces", "impostor_pairs"
    assert [found[key] for key in keys] == [0.9, 0.9, 2, 9]
    assert [(x["pair"], x["score"]) for x in found["errors"]] == [(18, None), (19, None)]
    assert "count as wrong: 2" in run().out
    if kind == "pack":
        cli("extract", model, path, *flags, "--flip", "-o", tmp_path / "f.h5")
        (stored,) = json.loads(cli("score", tmp_path / "f.h5", "--json").out)["layers"]
        assert [stored[key] for key in (*keys[:3], "map")] == [0.9, 0.9, 2, 0.9]


def test_the_central_face_is_meant_and_not_a_larger_bystander(corpus, tmp_path):
    photos = corpus / "faces/photos"
    model, detector = corpus / "trained/mobilefacenet-y1", corpus / "faces/retinaface-v1"
    names = ["a/1.jpg", "a/2.jpg", "b/1.jpg"]
    found = mxinspect.predict(mxinspect.load(detector), [photos / name for name in names])

    def cut_out(number, side):
        left, top, right, bottom = found[number].boxes[0].box
        x, y, reach = (left + right) / 2, (top + bottom) / 2, 0.7 * (bottom - top)
        box = x - reach, y - reach, x + reach, y + reach
        return Image.open(photos / names[number]).crop(box).resize((side, side))

    cut_out(1, 160).save(tmp_path / "a.png")
    cut_out(2, 160).save(tmp_path / "b.png")
    # In the first, A is at the centre. In the second, A is far larger than the face at the centre.
    for name, central, aside in [
        ("lfw.png", cut_out(0, 130), cut_out(2, 190)),
        ("own.png", cut_out(2, 70), cut_out(0, 190)),
    ]:
        photo = Image.new("RGB", (520, 220), "grey")
        photo.paste(aside, (0, 15))
        photo.paste(central, (260 - central.width // 2, 110 - central.height // 2))
        photo.save(tmp_path / name)
    pairs = [(x, *other) for x in ("lfw.png", "own.png") for other in [("a.png", 1), ("b.png", 0)]]
    path = write_list(tmp_path / "p.txt", pairs * 5)
    run = partial(evaluate, mxinspect.load(model), path, faces=detector)
    assert run().accuracy == 1 > run(max_faces=1).accuracy
