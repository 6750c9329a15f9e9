"""Aligning faces on the landmarks that a list supplies."""

import itertools
import json
import pickle
import time

import cv2
import h5py
import numpy as np
import pytest

import mxinspect
from mxinspect.errors import InputError, OutputError
from mxinspect.inputs.landmarks import LandmarkUse, measure_face_fit
from mxinspect.inputs.opening import open_source
from mxinspect.inputs.sources.one_image import ImageShape
from mxinspect.inputs.types import ListedFace, Reason
from mxinspect.pictures.stored_inputs import find_samples, read_origins
from mxinspect.store.formats import read_record
from mxinspect.store.paths import OutputPaths
from tests.faces.toys import TEMPLATE, detector, embedder, face, photo, rows_for, saved
from tests.networks import dense, model_of, noise, variable
from tests.support import assert_close, datasets, need_module

ROWS = "features/pre_fc1_output"
FACE_MODEL = ImageShape(3, 32, 32, lambda: LandmarkUse(aligns=True))
NAMES = ["a.png", "a.png", "b.png"]
CORNERS = [(96, 0), (32, 64), (0, 32)]
POINTS = np.array([TEMPLATE * 32 / 112 + corner for corner in CORNERS], np.float32)
CELEBA = [
    f"{part}_{axis}"
    for part in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
]


def join(numbers, between=" "):
    return between.join(map(str, np.ravel(numbers)))


def write_lines(path, make_line, points=POINTS, top=""):
    lines = map(make_line, NAMES, points, (7, 8, 7))
    path.write_text(top + "".join(f"{line}\n" for line in lines))
    return path


def write_ijb(folder, points=POINTS):
    return write_lines(folder / "ijb.txt", lambda name, x, _: f"{name} {join(x)} 0.99", points)


@pytest.fixture
def folder(tmp_path):
    faces = [(face(seed), *corner) for seed, corner in enumerate(CORNERS)]
    cv2.imwrite(str(tmp_path / "a.png"), photo(*faces[:2])[..., ::-1])
    cv2.imwrite(str(tmp_path / "b.png"), photo(faces[2])[..., ::-1])
    return tmp_path


@pytest.fixture
def extract(folder):
    model = saved(embedder(), folder / "model")

    def run(inputs, **options):
        return mxinspect.extract(
            mxinspect.load(model), inputs, "pre_fc1", folder / "f.h5", **options
        )

    return run


def as_json(name, points, label):
    parts = dict(
        zip(
            ["left_eye", "right_eye", "nose", "mouth_left", "mouth_right"],
            points.tolist(),
            strict=True,
        )
    )
    return json.dumps({"path": name, "label": label, "points": parts}, sort_keys=True)


def box_around(points):
    return np.append(points.min(axis=0) - 7, points.max(axis=0) + 6)


def as_detection(name, points, label):
    left, top, right, bottom = map(float, box_around(points))
    box, kps = [left, top, right - left, bottom - top], points.tolist()
    return json.dumps({"path": name, "person": label, "bbox": box, "score": 0.9, "kps": kps})


def as_dictionary(points):
    return {f"p{index}": tuple(point) for index, point in enumerate(points)}


FORMS = {
    "box.txt": (lambda n, x, y: f"{n} {join(box_around(x))} {join(x)} 0.9", "", None),
    "box-score.txt": (lambda n, x, y: f"{n} {y} {join(box_around(x))} .9 {join(x)}", "", [7, 8, 7]),
    "detections.jsonl": (as_detection, "", [7, 8, 7]),
    "numpy-cell.csv": (lambda n, x, y: f'{n},"{x}",{y}', "path,kps,label\n", [7, 8, 7]),
    "dictionary.csv": (lambda n, x, y: f'{n},"{as_dictionary(x)}"', "path,face\n", None),
    "some-names.csv": (lambda n, x, y: f"{n},{'Al' * (y - 7)},{join(x)}", "", [-1, 0, -1]),
    "xy.jsonl": (
        lambda n, x, y: json.dumps({"path": n, "p": [{"y": b, "x": a} for a, b in x.tolist()]}),
        "",
        None,
    ),
    "ijb.txt": (lambda n, x, y: f"{n} {join(x)} 0.99", "", None),
    "sure.txt": (lambda n, x, y: f"{n} {join(x)} 1.000", "", None),
    "celeba.txt": (lambda n, x, y: f"{n} {join(x, '  ')}", f"3\n{join(CELEBA)}\n", None),
    "label-first.txt": (lambda n, x, y: f"{n} {y} {join(x)}", "", [7, 8, 7]),
    "label-last.txt": (lambda n, x, y: f"{n} {join(x)} {y}", "", [7, 8, 7]),
    "float-label.txt": (lambda n, x, y: f"{n} {join(x)} {y - 7}.0", "", [0, 1, 0]),
    "named.txt": (lambda n, x, y: f"{n} Person{y} {join(x)} 0.9", "", [0, 1, 0]),
    "x-first.txt": (lambda n, x, y: f"{n} {join(x.T)}", "", None),
    "one-cell.tsv": (lambda n, x, y: f"{n}\t{y}\t{join(x)}", "", [7, 8, 7]),
    "insightface.lst": (
        lambda n, x, y: join([0, n, y, 1, 2, 3, 4, *x.T.flat], "\t"),
        "",
        [7, 8, 7],
    ),
    "im2rec.lst": (lambda n, x, y: join([1, y, *x.flat, n], "\t"), "", [7, 8, 7]),
    "commas.csv": (lambda n, x, y: f"{n};{join(x, ';').replace('.', ',')};0,9", "", None),
    "titles.csv": (
        lambda n, x, y: f"{n},{join(x, ',')},0.9,{y}",
        f"image_id,{join(CELEBA, ',')},score,person\n",
        [7, 8, 7],
    ),
    "sorted.csv": (
        lambda n, x, y: f"{n},{join(x.ravel()[np.argsort(CELEBA)], ',')}",
        f"path,{join(sorted(CELEBA), ',')}\n",
        None,
    ),
    "nested.jsonl": (lambda n, x, y: json.dumps({"image": n, "kps": x.tolist()}), "", None),
    "parts.jsonl": (as_json, "", [7, 8, 7]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_landmarks(folder, name):
    make_line, top, labels = FORMS[name]
    source = open_source(write_lines(folder / name, make_line, top=top), taken=FACE_MODEL)
    source = pickle.loads(pickle.dumps(source))
    assert list(source.ids) == NAMES
    assert np.array_equal([sample.landmarks for sample in source.samples(range(3))], POINTS)
    assert (None if source.labels is None else source.labels.tolist()) == labels


def test_rows_are_those_of_the_aligned_crops_and_the_run_says_so(folder, extract, caplog):
    listed = write_ijb(folder)
    stored, expected = datasets(extract(listed).path), rows_for([face(0), face(1), face(2)])
    assert "Aligning each face on its five landmarks" in caplog.text
    assert (stored["ids"].astype(str).tolist(), "labels" in stored) == (NAMES, False)
    assert_close(stored[ROWS], expected)
    assert_close(rows_for(listed), expected)
    with h5py.File(folder / "f.h5") as file:
        assert json.loads(file.attrs["face_alignment"]) == {"landmarks": "listed"}


@pytest.mark.xdist_group("ray")
def test_ray_workers_align_too(folder, extract):
    need_module("ray")
    stored = datasets(extract(write_ijb(folder), ray="local").path)
    assert_close(stored[ROWS], rows_for([face(0), face(1), face(2)]))


def test_rows_equal_those_of_a_detector_with_the_same_landmarks(corpus, tmp_path):
    model, photos = mxinspect.load(corpus / "trained/mobilefacenet-y1"), corpus / "faces/photos"
    found = mxinspect.extract(
        model, photos, output=tmp_path / "a.h5", faces=corpus / "faces/retinaface-v1"
    )
    found = datasets(found.path)
    lines = zip(found["inputs/ids"].astype(str), found["landmarks"], strict=True)
    (tmp_path / "l.txt").write_text("".join(f"{name} {join(x)}\n" for name, x in lines))
    listed = mxinspect.extract(model, tmp_path / "l.txt", output=tmp_path / "b.h5", root=photos)
    assert_close(datasets(listed.path)["features/fc1_output"], found["features/fc1_output"])


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (np.where(np.arange(10) == 3, np.nan, POINTS[1].ravel()), Reason.NO_LANDMARKS),
        (POINTS[1].ravel()[1:], Reason.NO_LANDMARKS),
        ([], Reason.NO_LANDMARKS),
        ([-1] * 10, Reason.LANDMARKS_FORM_NO_FACE),
        (np.arange(10) * 5, Reason.LANDMARKS_FORM_NO_FACE),
        (POINTS[1] / 150, Reason.LANDMARKS_FORM_NO_FACE),
        (POINTS[1][[1, 0, 2, 4, 3]], Reason.LANDMARKS_FORM_NO_FACE),
        (POINTS[1] * 2, Reason.LANDMARKS_OUTSIDE_IMAGE),
        (POINTS[1] + [0, 12], Reason.NONE),  # only the mouth is below the edge
    ],
)
def test_unusable_landmarks_fail_their_input(folder, extract, points, reason):
    stored = datasets(extract(write_ijb(folder, [POINTS[0], points, POINTS[2]])).path)
    assert stored["reason"].tolist() == [0, reason, 0]
    assert_close(stored[ROWS][::2], rows_for([face(0), face(2)]))


def test_a_list_with_y_before_x_fails_and_is_not_taken_for_labels(folder, extract):
    stored = datasets(extract(write_ijb(folder, POINTS[..., ::-1]), max_failed=3).path)
    assert stored["reason"].tolist() == [Reason.LANDMARKS_FORM_NO_FACE] * 3


@pytest.mark.parametrize("shard", [None, "0/1"])
def test_edited_landmarks_are_computed_again(folder, extract, shard):
    time.sleep(0.06)  # until then, the files' times are not trusted
    extract(write_ijb(folder), shard=shard)
    assert extract(write_ijb(folder), shard=shard).computed == 0
    summary = extract(write_ijb(folder, POINTS[[0, 0, 2]]), shard=shard)
    assert summary.computed == 1
    assert_close(datasets(summary.path)[ROWS], rows_for([face(0), face(0), face(2)]))


def test_an_update_tells_the_faces_of_one_image_apart(folder, extract):
    lines = (listed := write_ijb(folder)).read_text().splitlines()
    extract(listed)
    listed.write_text("\n".join(reversed(lines)))
    summary = extract(listed, update=True)
    assert summary.computed == 0
    assert_close(datasets(summary.path)[ROWS], rows_for([face(2), face(1), face(0)]))


@pytest.mark.parametrize("update", [False, True])
def test_rows_of_whole_images_are_never_mixed_with_aligned_ones(folder, extract, update):
    listed = write_ijb(folder)
    assert datasets(extract(listed, preprocess=mxinspect.Preprocess(crop="none")).path)[
        "labels"
    ].shape == (3, 11)
    with pytest.raises(OutputError, match=r"without aligning faces on listed landmarks.*overwrite"):
        extract(listed, update=update)
    assert extract(listed, preprocess=mxinspect.Preprocess(crop="none")).computed == 0


def test_a_detector_goes_before_the_list(folder, extract, caplog):
    assert extract(write_ijb(folder), faces=detector()).rows == 5
    assert "ijb.txt are not used, because `faces` is given" in caplog.text


def test_a_model_that_predicts_landmarks_keeps_them_as_labels(folder):
    data = variable("data", __shape__="(1, 3, 32, 32)")
    model = model_of(dense("pre_fc1", data, 10), pre_fc1_weight=noise(10, 3 * 32 * 32))
    summary = mxinspect.extract(model, write_ijb(folder), "pre_fc1", folder / "f.h5")
    assert_close(datasets(summary.path)["labels"][:, :10], POINTS.reshape(3, 10))


def test_other_numbers_stay_labels(folder):
    random = np.random.default_rng(0)
    tables = [random.random((3, 11)) * 100 for _ in range(20)]
    tables += [np.sort(random.integers(0, 100, (3, 10))) for _ in range(20)]
    for table in tables:
        assert np.array_equal(
            open_source(
                write_lines(folder / "l.txt", lambda n, x, _: f"{n} {join(x)}", table),
                taken=FACE_MODEL,
            ).labels,
            table,
        )
    flags = np.array(list(itertools.product((0, 1), repeat=10))).reshape(-1, 5, 2)
    assert np.nanmax(measure_face_fit(flags)) < 0.85


@pytest.mark.parametrize(
    ("top", "make_rest", "warns"),
    [
        ("", lambda x: join(x.ravel()[1:], ","), True),
        ("", lambda x: join(np.c_[x, np.zeros(5)], ","), True),
        ("path,label,kps\n", lambda x: "7,", True),
        ("", lambda x: join([1, -1] * 20, ","), False),
        ("path,label,made,seen\n", lambda x: "7" + ",2020-11-12 13:14:15" * 2, False),
    ],
)
def test_landmarks_that_are_not_recognised_are_reported(folder, caplog, top, make_rest, warns):
    listed = write_lines(folder / "l.csv", lambda name, x, _: f"{name},{make_rest(x)}", top=top)
    open_source(listed)
    assert "not aligned" not in caplog.text
    open_source(listed, taken=FACE_MODEL)
    assert ("not aligned" in caplog.text) == warns


def test_a_probe_with_other_landmarks_is_not_its_own_mate(folder, extract):
    def write_list(points):
        return write_lines(folder / "l.txt", lambda n, x, y: f"{n} {y} {join(x)}", points)

    probes = extract(write_list(POINTS + 0.5)).path.rename(folder / "probes.h5")
    with mxinspect.open_features(extract(write_list(POINTS)).path) as gallery:
        counts = gallery.score(probes)[0].probes
    assert (counts.in_gallery, counts.without_mate) == (3, 1)


def test_columns_titled_label_stay_labels(folder):
    top = f"path,{join([f'label{index}' for index in range(10)], ',')}\n"
    listed = write_lines(folder / "l.csv", lambda name, x, _: f"{name},{join(x, ',')}", top=top)
    assert open_source(listed, taken=FACE_MODEL).labels.shape == (3, 10)


def test_images_that_insightfaces_list_marks_as_aligned_are_not_aligned_again(folder):
    cv2.imwrite(str(folder / "crop.png"), face(5)[..., ::-1])
    rest = join([7, 1, 2, 3, 4, *POINTS[0].T.flat], "\t")
    (folder / "l.lst").write_text(f"1\tcrop.png\t{rest}\n0\ta.png\t{rest}\n")
    assert_close(rows_for(folder / "l.lst"), rows_for([face(5), face(0)]))
    (folder / "l.lst").write_text(f"1\tcrop.png\t{rest}\n")
    (sample,) = open_source(folder / "l.lst", taken=FACE_MODEL).samples([0])
    assert not isinstance(sample, ListedFace)


def test_images_with_and_without_landmarks_are_not_joined(folder):
    with pytest.raises(InputError, match="run them separately"):
        rows_for([folder / "b.png", write_ijb(folder)])


def test_queries_are_aligned_or_refused(folder, extract, cli):
    path = extract(write_ijb(folder)).path
    cv2.imwrite(str(folder / "crop.png"), face(2)[..., ::-1])
    (folder / "q.txt").write_text(f"b.png {join(POINTS[2])}\n")
    finder = saved(detector(), folder / "detector")
    for query in [[folder / "crop.png"], [folder / "q.txt"], [folder / "b.png", "--faces", finder]]:
        best = json.loads(cli("search", path, *query, "--json").out)["matches"][0]
        assert (best["id"], best["score"]) == ("b.png", pytest.approx(1, abs=1e-4))
    refused = cli("search", path, folder / "b.png")
    assert refused.status != 0
    assert "a face detector (--faces)" in refused.err


def test_pictures_find_the_images_of_aligned_rows(folder, extract):
    with read_record(OutputPaths(extract(write_ijb(folder)).path, "hdf5")) as file:
        origins = read_origins(file, np.arange(3))
    assert list(find_samples(origins, folder)) == [folder / name for name in NAMES]
