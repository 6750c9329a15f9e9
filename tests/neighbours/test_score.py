"""Scoring layers, against scikit-learn."""

import json

import numpy as np
import pytest

import mxinspect
from mxinspect.neighbours import scoring, vectors
from tests.media.videos import numbered, write_video
from tests.support import ROOT, SAMPLES, need_module


def by_scikit_learn(rows, labels, far):
    need_module("sklearn")
    from sklearn import metrics, neighbors

    rows = rows.reshape(len(rows), -1).astype(float)
    nearest = neighbors.NearestNeighbors(n_neighbors=5, metric="cosine").fit(rows).kneighbors()[1]
    cosines, same = metrics.pairwise.cosine_similarity(rows), labels[:, None] == labels
    others = ~np.eye(len(rows), dtype=bool)
    precisions = [
        metrics.average_precision_score(kin[rest], scores[rest])
        for kin, scores, rest in zip(same, cosines, others, strict=True)
        if kin[rest].any()
    ]
    false, true, _ = metrics.roc_curve(same[others], cosines[others], drop_intermediate=False)
    return {
        "accuracy": np.mean(labels[nearest[:, 0]] == labels),
        "rank5": np.mean((labels[nearest] == labels[:, None]).any(axis=1)),
        "chance": same[others].mean(),
        "map": np.mean(precisions),
        "tar": true[false <= far].max(),
    }


def assert_agrees(found, rows, labels, far):
    expected = by_scikit_learn(rows, labels, far)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("far", [1e-3, 0.05])
def test_blocks_lone_rows_and_unusable_rows_change_nothing(monkeypatch, far):
    monkeypatch.setattr(vectors, "_MOST_ROWS", 32)
    monkeypatch.setattr(vectors, "_MOST_QUERIES", 50)
    random = np.random.default_rng(0)
    labels, usable = random.integers(0, 60, 150), random.random(150) > 0.1
    rows = (random.standard_normal((60, 16))[labels] + random.standard_normal((150, 16))).astype(
        "f"
    )
    rows[7, 3] = np.nan
    found = scoring.score_layer("x", vectors.Vectors(rows, usable), labels, far)
    usable[7] = False
    assert_agrees(vars(found), rows[usable], labels[usable], far)


def test_of_many_rows_a_sample_gives_the_precision_and_all_give_the_accuracy(monkeypatch):
    random = np.random.default_rng(0)
    labels = random.integers(0, 10, 400)
    rows = (np.eye(10)[labels] * 2 + random.standard_normal((400, 10))).astype("f")
    stored = vectors.Vectors(rows, np.ones(400, bool))
    whole = scoring.score_layer("x", stored, labels, 0.01)
    monkeypatch.setattr(scoring, "_SCORES_AT_ONCE", 4000)
    monkeypatch.setattr(scoring, "_FEWEST_QUERIES", 200)
    part = scoring.score_layer("x", stored, labels, 0.01)
    assert (part.queries, part.accuracy) == (200, whole.accuracy)
    assert (part.map, part.tar) == pytest.approx((whole.map, whole.tar), abs=0.02)


def test_the_command_ranks_the_layers_of_a_glob(cli, tmp_path):
    path = tmp_path / "f.h5"
    cli("extract", "model-0000", SAMPLES, "-l", "pool*", "-l", "fc7", "--pool", "avg", "-o", path)
    layers = json.loads(cli("score", path, "--json").out)["layers"]
    assert [layer["name"] for layer in layers][::3] == ["fc7_output", "pool1_output"]
    with mxinspect.open_features(path) as file:
        for layer in layers:
            assert_agrees(layer, file[layer["name"]], file.labels, 1e-3)
    assert "Chance is 9.1%" in cli("score", path).out


def test_a_file_without_classes_cannot_be_scored(cli, demo, tmp_path):
    outcome = cli("score", mxinspect.extract(demo, SAMPLES / "0", "fc7", tmp_path / "f.h5").path)
    assert (outcome.status, "subfolders" in outcome.err) == (1, True)


def test_a_face_model_s_embedding_beats_its_early_layers(corpus, tmp_path):
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    layers = ["conv_1_relu", "conv_2_dw_relu", "dconv_23_conv_dw_relu", "fc1"]
    mxinspect.extract(model, corpus / "faces/aligned", layers, tmp_path / "f.h5", pool="avg")
    with mxinspect.open_features(tmp_path / "f.h5") as file:
        best, *others = scores = file.score()
        for found in scores:
            assert_agrees(vars(found), file[found.name], file.labels, found.far)
    assert best.name == "fc1_output"
    assert best.accuracy > 2 * max(other.accuracy for other in others)


@pytest.mark.parametrize(("every", "warns"), [(0.04, True), (9, False)])
def test_it_warns_that_frames_of_one_video_match_each_other(demo, tmp_path, caplog, every, warns):
    for number in range(4):
        (folder := tmp_path / "films" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        write_video(folder / f"{number}.mp4", [numbered(30 * number)] * 2)
    path = mxinspect.extract(demo, tmp_path / "films", "fc7", tmp_path / "f.h5", every=every).path
    with mxinspect.open_features(path) as file:
        file.score()
    assert ("can mislead" in caplog.text) == warns


def test_the_manual_s_recipe_groups_the_faces_of_fifty_people(corpus, tmp_path, monkeypatch):
    need_module("sklearn")
    from sklearn.metrics import adjusted_rand_score

    monkeypatch.chdir(tmp_path)
    model, detector = corpus / "trained/mobilefacenet-y1", corpus / "faces/retinaface-v1"
    inputs = corpus / "faces/aligned"
    mxinspect.extract(mxinspect.load(model), inputs, "fc1", "faces.h5", faces=detector, flip=True)
    page, names = (ROOT / "docs/recipes.md").read_text("utf-8"), {"mxinspect": mxinspect}
    exec(page[page.index("from sklearn.cluster") : page.index("for group in people")], names)
    grouped = [(face[:2], person) for person, faces in names["people"].items() for face in faces]
    assert adjusted_rand_score(*zip(*grouped, strict=True)) > 0.9
