"""Searching and scoring one feature file against another, and finding wrong labels."""

import json
import shutil
from functools import partial

import h5py
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.model import view_of
from mxinspect.neighbours import metrics, scoring, vectors
from tests.faces import toys
from tests.media.videos import write_video
from tests.networks import dense, model_of, variable
from tests.support import SAMPLES, need_module, peak_memory, stop_after

DIGITS = [sorted((SAMPLES / str(digit)).iterdir()) for digit in range(10)]


def store(path, rows, labels):
    """An output that holds exactly these rows. Each input has a last value of its own."""
    count, width = rows.shape
    data = variable("data", __shape__=f"(1, {width + 1})")
    weights = {"fc_weight": np.eye(width, width + 1, dtype="f")}
    own = np.random.default_rng(list(path.name.encode())).random((count, 1))
    np.savez(path.with_suffix(".npz"), data=np.float32(np.hstack([rows, own])), label=labels)
    model = model_of(dense("fc", data, width), **weights)
    return mxinspect.extract(model, path.with_suffix(".npz"), "fc", path).path


def extract_list(demo, path, labelled, layers="fc7", **options):
    listing = path.with_name(f"{path.name}.tsv")
    listing.write_text("".join(f"{image}\t{label}\n" for image, label in labelled))
    return mxinspect.extract(demo, listing, layers, path, **options).path


def digits(part, which=range(10), name="d{}".format):
    return [(image, name(digit)) for digit in which for image in DIGITS[digit][part]]


def score(gallery, probes=None, **options):
    with mxinspect.open_features(gallery) as file:
        return file.score(probes, **options)[0]


def find_errors(gallery, probes=None):
    with mxinspect.open_features(gallery) as file:
        return file.find_errors(probes)


@pytest.fixture(scope="module")
def gallery(demo, tmp_path_factory):
    return extract_list(demo, tmp_path_factory.mktemp("gallery") / "g.h5", digits(slice(5)))


def by_scikit_learn(gallery, known, probes, labels, far):
    from sklearn import metrics as sk

    def accept_rate(truth, scores):
        false, true, _ = sk.roc_curve(truth, scores, drop_intermediate=False)
        return true[false <= far].max()

    cosines, same = sk.pairwise.cosine_similarity(probes, gallery), labels[:, None] == known
    mated, best = same.any(axis=1), cosines.max(axis=1)
    first_mates = np.where(same, cosines, -2).argmax(axis=1)[mated]
    # scikit-learn ranks the last of equal columns first, and a search ranks the first.
    top = partial(
        sk.top_k_accuracy_score,
        len(known) - 1 - first_mates,
        cosines[mated, ::-1],
        labels=range(len(known)),
    )
    is_right = known[cosines.argmax(axis=1)] == labels
    return {
        "accuracy": sk.accuracy_score(labels, known[cosines.argmax(axis=1)]),
        "mated_accuracy": top(k=1),
        "rank5": top(k=5) * mated.mean(),
        "chance": same.mean(),
        "map": sk.label_ranking_average_precision_score(same[mated], cosines[mated]),
        "tar": accept_rate(same.ravel(), cosines.ravel()),
        "open_set": accept_rate(mated, np.where(mated & ~is_right, -2, best)),
    }


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("far", [1e-3, 0.29])
def test_the_metrics_agree_with_scikit_learn(tmp_path, monkeypatch, has_ties, far):
    need_module("sklearn")
    monkeypatch.setattr(vectors, "_MOST_ROWS", 32)
    monkeypatch.setattr(vectors, "_MOST_QUERIES", 50)
    random = np.random.default_rng(0)
    centres = random.standard_normal((40, 16))
    known = random.permutation(np.arange(90) % 30)
    labels = np.append(random.integers(0, 30, 120), random.integers(30, 40, 100))
    stored, asked = (centres[x] + random.standard_normal((len(x), 16)) for x in (known, labels))
    if has_ties:  # every cosine is an exact multiple of 1/8
        stored, asked = np.sign(stored), np.sign(asked)
    found = score(
        store(tmp_path / "g.h5", stored, known), store(tmp_path / "p.h5", asked, labels), far=far
    )
    expected = by_scikit_learn(stored, known, asked, labels, far)
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=1e-9)
    assert 0 < found.accuracy < found.mated_accuracy < 1
    assert (found.probes.scored, found.probes.without_mate, found.open_set_probes) == (
        220,
        100,
        100,
    )


def test_a_far_lets_through_all_the_impostors_that_it_allows():
    impostors = np.arange(100.0)
    assert metrics.measure_accept_rate(np.array([70.5, 70.0]), impostors, 0.29) == 0.5


def test_only_the_tar_of_many_probes_comes_from_a_sample(demo, gallery, tmp_path, monkeypatch):
    probes = extract_list(demo, tmp_path / "p.h5", digits(slice(5, None)))
    whole = score(gallery, probes)
    monkeypatch.setattr(scoring, "_SCORES_AT_ONCE", 500)
    monkeypatch.setattr(scoring, "_FEWEST_QUERIES", 20)
    part = score(gallery, probes)
    assert (part.queries, part.accuracy, part.map) == (20, whole.accuracy, whole.map)


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv", ".parquet"])
def test_any_type_of_file_is_a_query_and_classes_match_by_name(
    cli, demo, gallery, tmp_path, suffix
):
    if suffix == ".parquet":
        need_module("pyarrow")
    labelled = digits(slice(5, None), [3, 7])  # the classes 0 and 1 of this file
    probes = extract_list(demo, tmp_path / f"p{suffix}", labelled, dtype="float16", l2=True)
    with mxinspect.open_features(gallery) as file, mxinspect.open_features(probes) as opened:
        expected, found = file.search([image for image, _ in labelled]), file.search(probes)
        assert file.search(opened) == found
    assert [[x.id for x in each.matches] for each in found] == [
        [x.id for x in each.matches] for each in expected
    ]
    right = np.mean([each.label == each.matches[0].label for each in found])
    assert score(gallery, probes).accuracy == right > 0.8
    first = json.loads(cli("search", gallery, probes, "--json").out.splitlines()[0])
    assert (first["label"], first["matches"][0]["label"]) == ("d3", "d3")
    header, line, *_ = cli("search", gallery, probes).out.splitlines()
    assert header.split() == ["Query", "Query", "label", "Score", "Match", "Label"]
    assert line.split()[1::3] == ["d3", "d3"]


def test_folders_of_digits_match_a_list_s_numbers(demo, tmp_path):
    for digit in (3, 7):
        shutil.copytree(SAMPLES / str(digit), tmp_path / f"photos/0{digit}")
    folders = mxinspect.extract(demo, tmp_path / "photos", "fc7", tmp_path / "g.h5").path
    numbers = extract_list(demo, tmp_path / "p.h5", digits(slice(5), [3, 7], str))
    assert score(folders, numbers).accuracy == score(numbers, folders).accuracy == 1


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"flip": True}, "flip from False to True"),
        ({"layers": "fc6"}, "the layers changed"),
        ({"preprocess": mxinspect.Preprocess(scale=0.5)}, "scale from 1.0 to 0.5"),
        ({"weights": 1}, "the model's weights changed"),
    ],
)
def test_files_that_cannot_be_compared_are_refused(
    cli, demo, gallery, tmp_path, options, difference
):
    if "weights" in options:
        demo, options = (
            demo.with_params({"fc6_bias": view_of(demo).checkpoint.weights["fc6_bias"] + 1}),
            {},
        )
    probes = extract_list(demo, tmp_path / "p.h5", digits(slice(9, None)), **options)
    for command in (["search"], ["score"], ["score", "--errors"]):
        outcome = cli(*command, gallery, probes)
        assert (outcome.status, outcome.out, difference in outcome.err) == (1, "", True)


def test_queries_that_make_no_sense_are_refused(cli, demo, gallery, tmp_path):
    assert "only query file" in cli("search", gallery, gallery, DIGITS[0][0]).err
    assert "embedded already" in cli("search", gallery, gallery, "--model", "model-0000").err
    others = extract_list(demo, tmp_path / "a.h5", digits(slice(1), name="other{}".format))
    assert "No probe has a class of the gallery" in cli("score", gallery, others).err
    plain = mxinspect.extract(demo, SAMPLES / "0", "fc7", tmp_path / "b.h5").path
    assert "b.h5 has no classes" in cli("score", gallery, plain).err


def test_tables_and_arrays_of_inputs_are_still_inputs(demo, gallery, tmp_path):
    (tmp_path / "list.csv").write_text(f"{DIGITS[0][0]},x\n")
    with h5py.File(tmp_path / "images.h5", "w") as file:
        file["images"] = np.asarray(Image.open(DIGITS[0][0]))[None, ..., None]
    with mxinspect.open_features(gallery) as file:
        for name in ("list.csv", "images.h5"):
            assert file.search(tmp_path / name)[0].matches[0].score == 1


def test_an_output_that_the_gallery_s_model_takes_is_fed_to_it(gallery, tmp_path):
    data = variable("fc7_output", __shape__="(1, 64)")
    head = model_of(dense("fc", data, 8), fc_weight=np.eye(8, 64, dtype="f") - 0.01)
    with mxinspect.open_features(
        mxinspect.extract(head, gallery, "fc", tmp_path / "h.h5").path
    ) as f:
        assert [each.matches[0].row for each in f.search(gallery, model=head)] == list(range(50))


def test_no_kind_of_probe_flatters_the_figures(cli, demo, gallery, tmp_path):
    good = digits(slice(5, None), [0, 1])
    clean = score(gallery, extract_list(demo, tmp_path / "clean.h5", good))
    odd = [(tmp_path / "gone.png", "d0"), (DIGITS[2][9], "stranger"), (DIGITS[3][9], "")]
    probes = extract_list(demo, tmp_path / "p.h5", good + odd)
    found = score(gallery, probes)
    assert found.probes == scoring.ProbeCounts(12, 1, 1, 0, 1, 0)
    assert (found.accuracy, found.rank5) == pytest.approx((clean.accuracy * 10 / 12, 10 / 12))
    assert (found.map, clean.open_set) == (pytest.approx(clean.map * 10 / 11), None)
    printed = cli("score", gallery, probes).out
    for note in ("with no mate", "failed or have no face", "with no label", "Open-set rate"):
        assert note in printed
    outcome = cli("search", gallery, probes, "--json")
    assert [bool(json.loads(x)["matches"]) for x in outcome.out.splitlines()[-3:]] == [0, 1, 1]
    assert "1 missing" in outcome.err


def test_pending_probes_are_left_out_and_counted(demo, gallery, tmp_path, monkeypatch):
    with stop_after(monkeypatch, batches=2):
        extract_list(demo, tmp_path / "p.h5", digits(slice(8, None)), batch_size=4)
    assert score(gallery, tmp_path / "p.h5").probes == scoring.ProbeCounts(8, 0, 0, 0, 0, 12)


def test_unlabelled_gallery_rows_are_distractors_and_a_failed_mate_is_a_miss(demo, tmp_path):
    enrolled = [*digits(slice(5), [0]), *digits(slice(5), [1], lambda _: ""), ("gone.png", "d1")]
    probes = extract_list(demo, tmp_path / "p.h5", digits(slice(5, None), [0, 1]))
    found = score(extract_list(demo, tmp_path / "g.h5", enrolled), probes)
    assert (found.rows, found.mated_accuracy, found.probes.without_mate) == (10, 0.5, 0)


@pytest.mark.parametrize("kind", ["copies", "lone table"])
def test_a_probe_is_not_matched_with_its_own_input(demo, tmp_path, kind):
    gallery = mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "g.h5").path
    if kind == "copies":
        copies = shutil.copytree(SAMPLES, tmp_path / "copies")
        probes = mxinspect.extract(demo, copies, "fc7", tmp_path / "p.h5").path
    else:
        need_module("pyarrow")
        probes = mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "p.parquet").path
        (tmp_path / "p.parquet.run.h5").unlink()
    found, alone = score(gallery, probes), score(gallery)
    assert found.probes.in_gallery == 100
    for name in ("accuracy", "rank5", "map", "tar", "chance"):
        assert getattr(found, name) == pytest.approx(getattr(alone, name))
    assert found.accuracy < 1


@pytest.mark.parametrize("suffix", [".h5", ".parquet"])
def test_faces_are_compared_with_crops_and_a_probe_without_one_is_wrong(cli, tmp_path, suffix):
    need_module("pyarrow")
    for seed, name in enumerate("ab"):
        for folder in ("crops", "photos"):
            (tmp_path / folder / name).mkdir(parents=True)
        Image.fromarray(toys.face(seed)).save(tmp_path / f"crops/{name}/0.png")
        photo = toys.photo((toys.face(seed), 32, 32))
        Image.fromarray(photo).save(tmp_path / f"photos/{name}/0.png")
    Image.fromarray(toys.photo()).save(tmp_path / "photos/b/empty.png")
    extract = partial(mxinspect.extract, toys.embedder(), layers="pre_fc1")
    crops = extract(tmp_path / "crops", output=tmp_path / "g.h5").path
    faces = extract(tmp_path / "photos", output=tmp_path / f"p{suffix}", faces=toys.detector()).path
    found = score(crops, faces)
    assert (found.accuracy, found.map, found.probes.without_row) == (2 / 3, 2 / 3, 1)
    assert "1 without a face" in cli("search", crops, faces).err


def test_a_match_in_a_video_shows_its_time_and_box(cli, tmp_path):
    frames = [toys.photo(size=(96, 160))] * 10 + [
        toys.photo((toys.face(0), 64, 32), size=(96, 160))
    ]
    film = write_video(tmp_path / "film.mp4", frames) or tmp_path / "film.mp4"
    options = {"faces": toys.detector(), "every": 0.2}
    stored = mxinspect.extract(toys.embedder(), film, "pre_fc1", tmp_path / "f.h5", **options).path
    crop = mxinspect.extract(toys.embedder(), toys.face(0), "pre_fc1", tmp_path / "p.h5").path
    (match,) = json.loads(cli("search", stored, crop, "--json").out)["matches"]
    assert (match["time"], match["box"]) == (0.4, pytest.approx([64, 32, 95, 63], abs=0.1))
    assert cli("search", stored, crop).out.split()[-2:] == ["0.40", "64,32,95,63"]


def test_the_sheet_shows_the_probes(cli, demo, gallery, tmp_path):
    Image.new("L", (28, 28), 51).save(grey := tmp_path / "grey.png")
    probes = extract_list(demo, tmp_path / "p.h5", [("gone.png", "a"), (grey, "b"), (grey, "c")])
    assert cli("search", gallery, probes, "--sheet", tmp_path / "s.png").status == 0
    assert np.asarray(Image.open(tmp_path / "s.png"))[80, 80, 0] == 51
    assert "one of the inputs" in cli("search", gallery, probes, "--sheet", grey, "--overwrite").err


def count_results(gallery, probes):
    vectors._MOST_QUERIES = vectors._MOST_ROWS = 256
    with mxinspect.open_features(gallery) as file:
        return sum(1 for _ in file.iter_search(probes, top=1))


def test_the_probes_are_not_held_in_memory(tmp_path):
    rows = np.random.default_rng(0).standard_normal((8000, 512))
    small = store(tmp_path / "g.h5", rows[:20], np.zeros(20))
    peak, count = peak_memory(count_results, small, store(tmp_path / "p.h5", rows, np.zeros(8000)))
    assert (count, peak < rows.size * 4 / 2) == (8000, True)


@pytest.mark.parametrize(("classes", "size"), [(5, 200), (100, 8), (300, 2)])
def test_planted_label_noise_comes_out_on_top(tmp_path, classes, size):
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(classes), size)
    rows = random.standard_normal((classes, 128))[truth] + random.standard_normal((len(truth), 128))
    planted, labels = random.choice(classes * size // 2, 30, replace=False) * 2, truth.copy()
    if size == 2:  # a class that both loses and gains a row has no majority to go by
        labels[planted] = random.choice(np.setdiff1d(truth, truth[planted]), 30, replace=False)
    else:
        labels[planted] = (truth[planted] + random.integers(1, classes, 30)) % classes
    found = find_errors(store(tmp_path / "f.h5", rows, labels))
    assert {(x.row, x.label, x.suggested) for x in found[:30]} == {
        (row, labels[row], truth[row]) for row in planted
    }
    assert [x.confidence for x in found] == sorted((x.confidence for x in found), reverse=True)


def test_the_command_lists_wrong_labels_with_and_without_probes(cli, demo, gallery, tmp_path):
    labelled, planted = digits(slice(5, None)), {0: "d4", 7: "d8", 20: "d0"}
    noisy = [(image, planted.get(row, label)) for row, (image, label) in enumerate(labelled)]
    probes = extract_list(demo, tmp_path / "p.h5", noisy)
    for files in ([probes], [gallery, probes]):
        errors = json.loads(cli("score", *files, "--errors", "--json").out)["errors"]
        expected = {0: "d0", 7: "d1", 20: "d4", 47: "d7"}  # the model takes that 9 for a 7
        assert {x["row"]: x["suggested"] for x in errors[:4]} == expected
        assert len({x["row"] for x in errors}) == len(errors)
        assert errors[0]["nearest"]["label"] == errors[0]["suggested"]
        assert errors[0]["id"] in cli("score", *files, "--errors").out
    assert "errors" not in json.loads(cli("score", probes, "--json").out)


def test_a_misspelt_label_is_found(demo, tmp_path):
    labelled = digits(slice(None), [0, 1])
    labelled[3] = labelled[3][0], "dO"
    (found,) = find_errors(extract_list(demo, tmp_path / "f.h5", labelled))
    assert (found.row, found.label, found.suggested) == (3, "dO", "d0")


def test_the_frames_of_a_video_do_not_vote_for_their_own_label(demo, tmp_path):
    for name, digit, number in [*(("ab"[n % 2], n % 2, n) for n in range(6)), ("a", 1, 9)]:
        (folder := tmp_path / "films" / name).mkdir(parents=True, exist_ok=True)
        frame = np.asarray(Image.open(DIGITS[digit][number]).convert("RGB"))
        write_video(folder / f"{number}.mp4", [frame] * 12)
    path = mxinspect.extract(demo, tmp_path / "films", "fc7", tmp_path / "f.h5", every=0.04).path
    assert {x.id.partition("#")[0] for x in find_errors(path)[:12]} == {"a/9.mp4"}


def test_images_given_as_probes_are_sent_to_extract(demo, tmp_path, cli):
    gallery = mxinspect.extract(demo, SAMPLES / "0", "fc7", tmp_path / "g.h5").path
    assert "a file that extract wrote" in cli("score", gallery, SAMPLES).err


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_query_vector_may_have_any_finite_length(gallery, scale):
    with mxinspect.open_features(gallery) as file:
        (found,) = file.search(vectors=np.float64(file["fc7"][7]) * scale)
    assert (found.matches[0].row, found.matches[0].score) == (7, 1)


def test_a_query_vector_must_hold_numbers(gallery):
    with mxinspect.open_features(gallery) as file:
        with pytest.raises(mxinspect.InputError, match="must be real numbers"):
            file.search(vectors=["a"] * 64)
        assert file.search(vectors=np.empty((0, 64))) == []


def test_a_probe_without_a_row_or_a_label_is_left_out(demo, tmp_path):
    known = extract_list(demo, tmp_path / "g.h5", digits(slice(2), [0, 1], str))
    labelled = [*digits(slice(2, 4), [0, 1], str), (tmp_path / "gone.png", -1)]
    found = score(known, extract_list(demo, tmp_path / "p.h5", labelled, every=1))
    assert (found.probes.scored, found.probes.unlabelled) == (4, 1)


@pytest.mark.parametrize(
    ("known", "asked", "unlabelled"), [([-1, 1], [-1, -1], 0), ([0, 1], [-1, 1], 1)]
)
def test_both_files_decide_whether_minus_one_is_a_class(tmp_path, known, asked, unlabelled):
    gallery = store(tmp_path / "g.h5", np.eye(2), known)
    probes = store(tmp_path / "p.h5", np.eye(2)[[int(x == 1) for x in asked]], asked)
    found = score(gallery, probes)
    assert (found.accuracy, found.probes.unlabelled) == (1, unlabelled)
