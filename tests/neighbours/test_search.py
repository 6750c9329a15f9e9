"""Searching a feature file, against brute force."""

import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.checkpoint.write import write_checkpoint
from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.stamps import NO_STAT
from mxinspect.model import view_of
from mxinspect.neighbours import vectors
from mxinspect.neighbours.nearest import find_nearest
from mxinspect.pictures.stored_inputs import RowOrigin, find_samples
from tests.support import ROOT, SAMPLES, peak_memory, stop_after

SEVEN = SAMPLES / "7/027.png"


@pytest.fixture(scope="module")
def stored(demo, tmp_path_factory):
    return mxinspect.extract(demo, SAMPLES, "fc7", tmp_path_factory.mktemp("rows") / "f.h5").path


def lines(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


@pytest.mark.parametrize(("top", "least"), [(1, -2), (5, -2), (40, 0.3), (700, -2)])
def test_blocks_give_what_one_matrix_does(monkeypatch, top, least):
    monkeypatch.setattr(vectors, "_MOST_ROWS", 64)
    random = np.random.default_rng(top)
    rows, usable = random.standard_normal((600, 8)).astype("f"), random.random(600) > 0.2
    rows[100] *= 1e30
    rows[200] *= 1e-30
    rows[300], rows[400, 0], usable[[100, 200, 300, 400]], usable[448:512] = 0, np.inf, True, False
    own, units = (stored := vectors.Vectors(rows, usable)).read_unit_rows(np.arange(0, 600, 20))
    hits = find_nearest(stored, units, top, least, own)

    good = np.flatnonzero(usable & np.isfinite(rows).all(1))
    exact = rows[good].astype(float)
    exact /= np.linalg.norm(exact, axis=1, keepdims=True).clip(1e-300)
    for query, row in enumerate(own):
        scores = dict(zip(good, exact @ exact[good == row][0], strict=True))
        ranked = sorted(set(good) - {row}, key=lambda other: (-scores[other], other))
        expected = [other for other in ranked if scores[other] > least][:top]
        assert hits.rows[hits.queries == query].tolist() == expected
        assert np.allclose(
            hits.scores[hits.queries == query], [*map(scores.get, expected)], atol=1e-6
        )


def nearest_of_equal_rows(path, shape):
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("x", shape, "f", fillvalue=1)
        queries = np.eye(10, shape[1], dtype="f")
        return find_nearest(
            vectors.Vectors(rows, np.ones(len(rows), bool)), queries, 3
        ).rows.tolist()


def test_memory_does_not_grow_with_the_rows(tmp_path):
    peak, hits = peak_memory(nearest_of_equal_rows, tmp_path / "big.h5", (100_000, 256))
    assert hits == [0, 1, 2] * 10  # equals come in the order of the file
    assert peak < 100_000 * 256 * 4 / 10


def test_an_image_finds_itself_and_an_id_does_not(cli, stored):
    by_image, by_id = lines(cli("search", stored, SEVEN, "--id", "7/027.png", "--json"))
    assert by_image["query"] == str(SEVEN)
    assert by_image["matches"][0] == {"id": "7/027.png", "score": 1, "label": "7"}
    assert [x["id"] for x in by_image["matches"][1:]] == [x["id"] for x in by_id["matches"][:4]]
    assert {match["id"][0] for match in by_id["matches"]} == {"7"}


@pytest.mark.parametrize(
    "options",
    [
        {"flip": True, "pool": "max", "dtype": "float16"},
        {"preprocess": mxinspect.Preprocess(resize=40, interpolation="area", mean=9, scale=0.5)},
        {"preprocess": mxinspect.Preprocess(size="native", resize=36), "pool": "avg"},
        {"shape": (1, 1, 40, 32), "flatten": True},
        {"precision": "int8"},
        {"mean": True},
    ],
)
def test_a_query_is_embedded_with_the_file_s_recipe(demo, tmp_path, options):
    if "mean" in options:
        np.save(tmp_path / "mean.npy", np.random.default_rng(0).random((28, 28)) * 200)
        options = {"preprocess": mxinspect.Preprocess(mean=tmp_path / "mean.npy")}
    mxinspect.extract(demo, SAMPLES / "7", ["pool3", "relu2_2"], tmp_path / "f.h5", **options)
    with mxinspect.open_features(tmp_path / "f.h5") as file:
        (found,) = file.search(SEVEN, layer="pool3", top=1)
    assert (found.matches[0].id, found.matches[0].score) == ("027.png", 1)


def test_tensors_are_searched_with_tensors(demo, tmp_path):
    tensors = np.random.default_rng(0).random((5, 1, 28, 28), np.float32) * 255
    with mxinspect.open_features(
        mxinspect.extract(demo, tensors, "fc7", tmp_path / "f.h5").path
    ) as file:
        assert [x.matches[0].id for x in file.search(tensors[3:])] == ["3", "4"]
        assert file.search(vectors=file["fc7"][2])[0].matches[0].id == "2"
        with pytest.raises(mxinspect.MxinspectError, match="must be tensors too"):
            file.search(SEVEN)


def test_another_model_is_refused_by_its_hash(cli, demo, stored, tmp_path):
    weights = dict(view_of(demo).checkpoint.weights)
    weights["fc6_bias"] = weights["fc6_bias"] + 1
    write_checkpoint(tmp_path / "tuned", view_of(demo).graph, weights)
    outcome = cli("search", stored, SEVEN, "--model", tmp_path / "tuned")
    assert (outcome.status, outcome.out) == (1, "")
    assert "the hash of its weights" in outcome.err


def test_params_alone_finds_weights_that_have_moved(cli, tmp_path):
    symbol = shutil.copy(ROOT / "models/model-symbol.json", tmp_path)
    weights = shutil.copy(ROOT / "models/model-0000.params", tmp_path)
    path = mxinspect.extract(mxinspect.load(symbol), SEVEN, "fc7", tmp_path / "f.h5").path
    moved = shutil.move(weights, tmp_path / "moved.bin")
    (found,) = lines(cli("search", path, SEVEN, "--params", moved, "--json"))
    assert found["matches"][0]["score"] == 1

    shutil.move(symbol, tmp_path / "moved.json")
    outcome = cli("search", path, SEVEN, "--params", moved)
    assert (outcome.status, "Name the model with --model" in outcome.err) == (2, True)


def test_params_and_network_apply_to_stored_zoo_weights(cli, corpus, tmp_path):
    weights = shutil.copy(corpus / "gluon/cifar_resnet20_v1.params", tmp_path)
    path = mxinspect.extract(mxinspect.load(weights), SEVEN, output=tmp_path / "f.h5").path
    assert "is not resnet18_v1" in cli("search", path, SEVEN, "--network", "resnet18_v1").err
    moved = shutil.move(weights, tmp_path / "moved.params")
    (found,) = lines(cli("search", path, SEVEN, "--params", moved, "--json"))
    assert found["matches"][0]["score"] == 1


@pytest.mark.parametrize("flag", ["--params", "--network"])
def test_a_file_that_stores_no_path_needs_the_model_named(cli, flag):
    outcome = cli("search", ROOT / "tests/fixtures/5fe081c/plain.h5", SEVEN, flag, "any")
    assert (outcome.status, "Name the model with --model" in outcome.err) == (2, True)


@pytest.mark.parametrize("flag", ["--model", "--params", "--network", "--faces"])
def test_model_flags_are_refused_without_an_image(cli, stored, flag):
    outcome = cli("search", stored, "--all", flag, "model-0000")
    assert (outcome.status, "only to image queries" in outcome.err) == (2, True)


def test_a_setting_that_this_release_cannot_repeat_is_refused(cli, stored, tmp_path):
    with h5py.File(path := shutil.copy(stored, tmp_path), "r+") as file:
        file.attrs["postprocessing"] = '{"whiten": true}'
    assert "whiten from True to None" in cli("search", path, SEVEN).err


def test_rows_from_a_gpu_are_searched_without_one(stored, tmp_path):
    with h5py.File(path := shutil.copy(stored, tmp_path), "r+") as file:
        file.attrs["precision"] = "tf32"
    with mxinspect.open_features(path) as file:
        assert file.search(SEVEN)[0].matches[0].score == 1


def test_info_still_tells_what_another_program_s_hdf5_is(cli, tmp_path):
    h5py.File(tmp_path / "net.h5", "w").close()
    assert "it is an HDF5 file, not an MXNet file" in cli("info", tmp_path / "net.h5").err


def test_a_released_file_is_searched_once_its_model_is_named(cli):
    command = "search", ROOT / "tests/fixtures/5fe081c/plain.h5", SAMPLES / "0/002.png", "--json"
    assert "--model" in cli(*command).err
    (found,) = lines(outcome := cli(*command, "--model", "model-0000"))
    assert (len(found["matches"]), found["matches"][0]["id"]) == (4, "002.png")
    assert "leave out 6 pending inputs" in outcome.err


def test_duplicates_are_found_and_failed_or_pending_rows_never_match(
    cli, demo, tmp_path, monkeypatch
):
    folder, path = shutil.copytree(SAMPLES / "7", tmp_path / "sevens"), tmp_path / "f.h5"
    shutil.copy(SEVEN, folder / "000.png")
    (folder / "001.png").write_text("no image")
    with stop_after(monkeypatch, batches=2):
        mxinspect.extract(demo, folder, "fc7", path, batch_size=4)
    found = lines(cli("search", path, "--all", "--top", 99, "--json"))
    assert [len(each["matches"]) for each in found] == [6] * 7
    table = cli("search", path, "--all", "--min-score", 1).out.split()[3:]
    assert table == ["000.png", "1.000", "027.png", "027.png", "1.000", "000.png"]
    assert "a row that failed" in cli("search", path, "--id", "001.png").err
    bad, good = lines(cli("search", path, folder / "001.png", SEVEN, "--json"))
    assert (bad["matches"], len(good["matches"])) == ([], 5)
    assert cli("search", path, folder / "001.png").status == 1

    overview = json.loads(cli("info", path, "--json").out)
    assert [overview[key] for key in ("rows", "done", "pending")] == [12, 7, 4]
    assert (overview["failures"], overview["layers"]) == ({"not an image": 1}, {"fc7_output": [64]})
    assert "1 not an image" in cli("info", path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "images, --id or --all"),
        (["--id", "7"], "has no row '7'. Its ids look like '0/002.png'"),
        (["--all", "--top", "0"], "at least 1"),
        (["--all", "--min-score", "95"], "from -1 to 1"),
        (["--all", "-l", "fc6"], "holds fc7_output"),
        (["--all", "--sheet", "x.txt"], "must end in"),
        (["--all", "--sheet", SAMPLES / "9/003.png"], "would replace one of the inputs"),
        ([SEVEN, "--faces", "model-0000"], "made without face detection"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(cli, stored, arguments, message):
    outcome = cli("search", stored, *arguments)
    assert (bool(outcome.status), outcome.out) == (True, "")
    assert message in outcome.err


@pytest.mark.parametrize("kind", ["folder", "zip", "moved"])
def test_the_sheet_shows_each_query_beside_its_matches(cli, demo, tmp_path, kind):
    (folder := tmp_path / "greys").mkdir()
    for shade in (50, 60, 250):
        Image.new("L", (28, 28), shade).save(folder / f"{shade}.png")
    inputs = shutil.make_archive(folder, kind, folder) if kind == "zip" else folder
    path, sheet = mxinspect.extract(demo, inputs, "fc7", tmp_path / "f.h5").path, tmp_path / "s.png"
    Image.new("L", (28, 28), 51).save(query := tmp_path / "query.png")
    moved = ["--root", folder.rename(tmp_path / "moved")] if kind == "moved" else []
    found = lines(cli("search", path, query, "--id", "60.png", "--sheet", sheet, "--json", *moved))
    pixels = np.asarray(Image.open(sheet))[..., 0]
    for each, own, line in zip(found, (51, 60), np.array_split(pixels, 2), strict=True):
        shades = [own, *(int(match["id"][:-4]) for match in each["matches"])]
        assert line[80, 80::152][: len(shades)].tolist() == shades


def test_a_photo_finds_the_faces_of_its_person(cli, corpus, tmp_path):
    photos, path = corpus / "faces/photos", tmp_path / "faces.h5"
    model = mxinspect.load(corpus / "trained/mobilefacenet-y1")
    options = {"faces": corpus / "faces/retinaface-v1", "detect_size": 320, "flip": True}
    mxinspect.extract(model, photos, "fc1", path, **options)
    queries = photos / "a/1.jpg", SEVEN, "--id", "b/1.jpg"
    photo, digit, other = lines(
        cli("search", path, *queries, "--json", "--sheet", tmp_path / "s.png")
    )
    assert photo["query"] == f"{photos}/a/1.jpg#0"
    box = pytest.approx(photo["box"], abs=0.1)
    assert photo["matches"][0] == {"id": "a/1.jpg#0", "score": 1, "label": "a", "box": box}
    assert [x["id"][0] for x in photo["matches"] if x["score"] > 0.4] == ["a"] * 3
    assert (digit["matches"], other["query"], len(other["matches"])) == ([], "b/1.jpg#0", 3)
    outcome = cli("search", path, queries[0], "--faces", corpus / "faces/retinaface-v2")
    assert "the face detection changed" in outcome.err


def test_a_mean_image_that_is_gone_is_named(demo, tmp_path):
    np.save(mean := tmp_path / "mean.npy", np.ones((28, 28)))
    preprocess = mxinspect.Preprocess(mean=mean)
    path = mxinspect.extract(demo, SEVEN, "fc7", tmp_path / "f.h5", preprocess=preprocess).path
    mean.unlink()
    with (
        mxinspect.open_features(path) as file,
        pytest.raises(mxinspect.MxinspectError, match=r"Put it back at .*mean\.npy"),
    ):
        file.search(SEVEN)


@pytest.mark.parametrize("most_hits", [2**20, 150])
def test_threshold_without_top_gives_every_match(demo, tmp_path, monkeypatch, most_hits):
    monkeypatch.setattr("mxinspect.neighbours.searching._HITS_AT_ONCE", most_hits)
    path = mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "all.h5", l2=True).path
    with mxinspect.open_features(path) as features:
        rows = features["fc7"]
        passing = (rows @ rows.T >= 0.5) & ~np.eye(100, dtype=bool)
        found = features.search(every=True, min_score=0.5)
        assert [{x.row for x in each.matches} for each in found] == [
            set(np.flatnonzero(row)) for row in passing
        ]
        assert passing.sum(axis=1).max() > 5
        assert max(len(x.matches) for x in features.search(every=True, min_score=0.5, top=3)) == 3


def test_sheet_says_what_it_leaves_out(cli, demo, tmp_path, monkeypatch):
    texts = []
    monkeypatch.setattr("mxinspect.pictures.sheet._write_text", lambda _, x, *__: texts.append(x))
    monkeypatch.setattr("mxinspect.api.image_search.MOST_QUERIES", 2)
    path = mxinspect.extract(demo, SAMPLES, "fc7", tmp_path / "all.h5").path
    outcome = cli("search", path, "--all", "--min-score", "-1", "--sheet", tmp_path / "s.png")
    assert (texts.count("and 79 more"), texts[-1]) == (2, "Queries not shown: 98")
    assert "leaves out 158" in outcome.err


@pytest.mark.parametrize("has_landmarks", [False, True])
def test_a_sheet_compares_the_whole_checksum_unless_landmarks_alter_it(has_landmarks):
    origin = RowOrigin(SEVEN.name, (*NO_STAT, checksum(SEVEN) ^ 1), {}, has_landmarks)
    assert list(find_samples([origin], SEVEN.parent)) == [SEVEN if has_landmarks else None]
