"""`extract --crops`."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import mxinspect
from mxinspect.pictures.crops import refuse_folder_among_inputs
from tests.faces.toys import album, detector, embedder, face, photo, rows_for
from tests.media.videos import write_video
from tests.networks import dense, model_of, noise, variable
from tests.support import SAMPLES, assert_close, read_output


def list_files(folder):
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


def read_png(path):
    with Image.open(path) as image:
        assert image.format == "PNG"
        return np.asarray(image)


def write_images(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), face(seed)[..., ::-1])
    return folder


@pytest.fixture
def extract(tmp_path):
    def run(inputs, name="out.h5", model=None, **options):
        options = {"crops": tmp_path / "crops"} | options
        return mxinspect.extract(model or embedder(), inputs, "pre_fc1", tmp_path / name, **options)

    return run


def test_the_crops_are_a_dataset_that_gives_the_same_rows(cli, tmp_path):
    crops, model = tmp_path / "crops", "models/model-0000"
    result = cli(
        "extract", model, SAMPLES, "--resize", 40, "--crops", crops, "-o", tmp_path / "a.h5"
    )
    assert result.status == 0, result.err
    assert list_files(crops) == [x for x in list_files(SAMPLES) if x.endswith(".png")]
    assert cli("extract", model, crops, "-o", tmp_path / "b.h5").status == 0
    assert_close(read_output(tmp_path / "b.h5")[0], read_output(tmp_path / "a.h5")[0], 1e-6)


@pytest.mark.parametrize("bgr", [False, True])
def test_colours_are_as_in_the_image_whatever_order_the_network_takes(extract, tmp_path, bgr):
    extract([face(0)], preprocess=mxinspect.Preprocess(bgr=bgr))
    np.testing.assert_array_equal(read_png(tmp_path / "crops/0.png"), face(0))


def test_each_face_is_saved_as_it_was_aligned_also_for_a_finished_output(extract, tmp_path):
    photos = album(tmp_path / "photos", 5)
    (photos / "001.png").write_text("broken")
    extract(photos, faces=detector(), crops=None)
    summary = extract(photos, faces=detector())
    names = list_files(tmp_path / "crops")
    assert names == ["002_0.png", "002_1.png", "003_0.png", "003_1.png", "003_2.png"]
    fed = [read_png(tmp_path / "crops" / name) for name in names]
    assert_close(rows_for(fed), read_output(summary.path, "pre_fc1_output")[0], 1e-6)


@pytest.mark.parametrize("faces", [None, detector()], ids=["frames", "faces"])
def test_each_row_of_a_video_has_its_crop(extract, tmp_path, faces):
    places = [[32], [], [0, 64], [32]]
    frames = [
        photo(*[(face(3 * n + x), x, 32) for x in lefts], size=(96, 128))
        for n, lefts in enumerate(places)
    ]
    film = write_video(tmp_path / "film.mkv", frames, "libx264rgb", qp="0")
    summary = extract(film, faces=faces, every=0.04)
    crops = sorted((tmp_path / "crops").rglob("*.png"))
    assert [x.name for x in crops] == [f"film_{n}.png" for n in range(4)]
    assert_close(rows_for(crops), read_output(summary.path, "pre_fc1_output")[0], 1e-6)


def test_a_clip_has_its_frames_side_by_side(extract, tmp_path):
    data = variable("data", __shape__="(1, 3, 2, 32, 32)")
    model = model_of(dense("pre_fc1", data, 4), pre_fc1_weight=noise(4, 3 * 2 * 32 * 32))
    film = write_video(tmp_path / "film.mkv", [face(0), face(1)], "libx264rgb", qp="0")
    extract(film, model=model, frame_step=1, every=1, preset="raw")
    (crop,) = (tmp_path / "crops").rglob("*.png")
    np.testing.assert_array_equal(read_png(crop), np.hstack([face(0), face(1)]))


def test_images_come_out_of_a_record_file_by_label(extract, tmp_path, mx):
    writer = mx.recordio.MXRecordIO(str(tmp_path / "train.rec"), "w")
    for number, label in enumerate([7, 7, 12]):
        header = mx.recordio.IRHeader(0, label, number, 0)
        writer.write(mx.recordio.pack_img(header, face(number)[..., ::-1], 3, ".png"))
    writer.close()
    extract(tmp_path / "train.rec")
    assert list_files(tmp_path / "crops") == ["12/2.png", "7/0.png", "7/1.png"]
    np.testing.assert_array_equal(read_png(tmp_path / "crops/12/2.png"), face(2))


@pytest.mark.parametrize("parts", [1, 4])
def test_equal_names_stay_apart_and_inside_the_folder(extract, tmp_path, parts):
    write_images(tmp_path / "in", "a.bmp", "A.png", "sub/cat/b.png", "../up.png")
    lines = ["path,label", "a.bmp,cat", "A.png,cat", "sub/cat/b.png,cat", "../up.png,../x/y"]
    (tmp_path / "in/list.csv").write_text("\n".join(lines))
    for part in range(parts):
        extract(tmp_path / "in/list.csv", f"{part}.h5", shard=(part, parts))
    expected = {"cat/a.png": 0, "cat/A~1.png": 1, "cat/b.png": 2, "x_y/up.png": 3}
    assert list_files(tmp_path / "crops") == sorted(expected)
    for name, seed in expected.items():
        np.testing.assert_array_equal(read_png(tmp_path / "crops" / name), face(seed))


def test_a_rerun_renews_the_crop_of_a_changed_input_and_reports_a_lost_one(
    extract, tmp_path, caplog
):
    write_images(tmp_path, "a.png", "b.png")
    (tmp_path / "list.txt").write_text("a.png\nb.png\n")
    extract(tmp_path / "list.txt")
    cv2.imwrite(str(tmp_path / "a.png"), face(5)[..., ::-1])
    (tmp_path / "b.png").unlink()
    extract(tmp_path / "list.txt")
    np.testing.assert_array_equal(read_png(tmp_path / "crops/a.png"), face(5))
    assert "has no crop for 1 row," in caplog.text


def test_neither_an_input_nor_another_picture_is_replaced(extract, tmp_path):
    images = write_images(tmp_path / "in", "a.png")
    mine = write_images(tmp_path / "crops", "x.png", "a.png") / "a.png"
    before = mine.read_bytes()
    with pytest.raises(mxinspect.OutputError, match=r"a\.png exists.*are complete.*update=True"):
        extract(images)
    assert mine.read_bytes() == before
    assert extract(images, update=True, overwrite=True).computed == 0
    np.testing.assert_array_equal(read_png(mine), face(0))

    shutil.copy(images / "a.png", tmp_path / "a.png")
    (tmp_path / "list.txt").write_text("a.png\n")
    with pytest.raises(mxinspect.UsageError, match="would replace one of the inputs"):
        extract(tmp_path / "list.txt", "other.h5", crops=tmp_path, overwrite=True)


def test_what_cannot_work_is_refused_before_the_run(extract, tmp_path):
    images = write_images(tmp_path / "in", "a.png")
    with pytest.raises(mxinspect.UsageError, match="treat the crops as inputs"):
        extract(images, crops=images / "crops")
    with pytest.raises(mxinspect.UsageError, match="takes a folder"):
        extract([face(0)], crops=images / "a.png")
    with pytest.raises(mxinspect.UsageError, match="these inputs are tensors"):
        extract(noise(2, 3, 32, 32))
    assert not (tmp_path / "out.h5").exists()


def test_a_glob_that_would_match_the_crops_is_refused(extract, tmp_path):
    images = write_images(tmp_path / "in", "a.png", "b.bmp")
    with pytest.raises(mxinspect.UsageError, match="treat the crops as inputs"):
        extract(images / "**/*.png", crops=images / "crops")
    for number, pattern in enumerate(["*.png", "**/*.bmp"]):
        assert extract(images / pattern, f"{number}.h5", crops=images / "crops").rows == 1


def test_each_label_has_a_folder_of_its_own(extract, tmp_path):
    long = "x" * 150
    labels = ["Cat", "a/b", "a_b", "cat", f"{long}/{long}", ""]
    write_images(tmp_path, *(f"Cat/{n}.png" for n in range(6)))
    lines = [f"Cat/{n}.png,{label}" for n, label in enumerate(labels)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *lines]))
    extract(tmp_path / "list.csv")
    assert list_files(tmp_path / "crops") == [
        "Cat/0.png",
        "Cat_5.png",
        "a_b/Cat/1.png",
        "a_b~2/Cat/2.png",
        "cat~3/Cat/3.png",
        f"{long[:49]}_{long}/Cat/4.png",
    ]


def test_a_part_does_not_replace_the_input_of_another_part(extract, tmp_path):
    write_images(tmp_path, "a.bmp", "a.png")
    (tmp_path / "list.txt").write_text("a.bmp\na.png\n")
    with pytest.raises(mxinspect.UsageError, match="would replace one of the inputs"):
        extract(tmp_path / "list.txt", crops=tmp_path, shard="0/2", overwrite=True)
    np.testing.assert_array_equal(read_png(tmp_path / "a.png"), face(1))


def test_the_folder_may_start_with_a_tilde_as_the_output_may(extract, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    extract([face(0)], crops="~/crops")
    assert list_files(tmp_path) == ["home/crops/0.png", "out.h5"]


def test_a_folder_that_cannot_be_made_leaves_the_rows(extract, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(mxinspect.OutputError, match=r"Cannot write.*out\.h5 are complete\.$"):
        extract([face(0)], crops=tmp_path / "file/crops")
    assert extract([face(0)]).computed == 0


def test_crops_inside_inputs_that_start_at_the_home_folder_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(mxinspect.UsageError, match="treat the crops as inputs"):
        refuse_folder_among_inputs(tmp_path / "in/crops", "~/in")
