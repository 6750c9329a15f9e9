"""Extraction on a real two-node Ray cluster on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import h5py
import psutil
import pytest

import mxinspect
from mxinspect.errors import DeviceError
from mxinspect.running.remote.ray_connection import confine_ray_to_loopback, import_ray
from mxinspect.store.format1 import Format1Writer
from mxinspect.store.format2 import Format2Writer
from tests.faces import toys
from tests.media.videos import numbered, write_video
from tests.support import (
    ROOT,
    SAMPLES,
    assert_close,
    assert_same_output,
    need_module,
    read_output,
    stop_after,
)

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def address():
    need_module("ray")
    import_ray()
    from ray.cluster_utils import Cluster

    with confine_ray_to_loopback():
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()


@pytest.mark.parametrize(
    "name", ["ray._private.ray_constants.ENABLE_RAY_CLUSTER", "ray._private.node.Node"]
)
def test_a_ray_whose_private_names_changed_is_not_started(name, monkeypatch):
    need_module("ray")
    import_ray()
    monkeypatch.delattr(name)
    with pytest.raises(DeviceError, match="off the network"), confine_ray_to_loopback():
        pytest.fail("Ray would have started")


@pytest.fixture(scope="module")
def paths():
    return sorted(SAMPLES.glob("*/*.png")) * 20


@pytest.fixture(scope="module")
def expected(demo, paths):
    with mxinspect.Extractor(demo, "fc7") as extractor:
        return extractor.embed(paths)["fc7_output"]


@pytest.fixture
def extract(demo, paths, tmp_path):
    return lambda **options: mxinspect.extract(
        demo, paths, "fc7", tmp_path / "f.h5", batch_size=4, **options
    )


def command(*options):
    arguments = "-m", "mxinspect", "extract", "model", SAMPLES, "-l", "fc7", *options
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def workers():
    descendants = psutil.Process().children(recursive=True)
    return [process for process in descendants if process.name().startswith("ray::Worker")]


def test_the_output_equals_a_local_run(address, cli, tmp_path, expected):
    outcome = cli(
        "extract", "model", SAMPLES, "-l", "fc7", "-o", tmp_path / "f.h5", "--ray", address
    )
    assert outcome.status == 0
    assert "2 Ray workers" in outcome.err
    assert_close(read_output(tmp_path / "f.h5")[0], expected[:100])
    with h5py.File(tmp_path / "f.h5") as file:
        assert file["stamps"]["checksum"].all()


def test_a_worker_words_its_errors_for_the_command_line(address, cli, tmp_path):
    options = "--ray", address, "--ray-workers", 1, "--engine", "onnxruntime", "--precision", "fp16"
    error = cli("extract", "model", SAMPLES, "-l", "fc7", "-o", tmp_path / "f.h5", *options).err
    assert "On a Ray worker" in error
    assert "For fp16, use --engine torch" in error


def test_a_killed_worker_loses_and_repeats_no_row(
    address, extract, tmp_path, expected, monkeypatch, caplog
):
    write, written = Format1Writer.write, []

    def write_and_kill(self, batch):
        write(self, batch)
        written.extend(batch.inputs)
        if len(written) == 40:
            for process in workers():
                os.kill(process.pid, signal.SIGKILL)

    monkeypatch.setattr(Format1Writer, "write", write_and_kill)
    extract(ray=address)
    assert "A Ray worker was lost" in caplog.text
    assert sorted(written) == list(range(len(expected)))
    assert_close(read_output(tmp_path / "f.h5")[0], expected)


@pytest.mark.parametrize("begins_on_ray", [False, True])
def test_resume_works_in_both_directions(
    address, extract, tmp_path, expected, monkeypatch, begins_on_ray
):
    with stop_after(monkeypatch, batches=30):
        extract(ray=address if begins_on_ray else None)
    assert extract(ray=None if begins_on_ray else address).computed == len(expected) - 120
    assert_close(read_output(tmp_path / "f.h5")[0], expected)


def test_faces_equal_those_of_a_local_run(address, tmp_path):
    photos, options = toys.album(tmp_path / "photos", 20), {"faces": toys.detector(), "flip": True}
    (photos / "gone.png").symlink_to("nowhere")
    for name, ray in (("here.h5", None), ("there.h5", address)):
        mxinspect.extract(toys.embedder(), photos, "pre_fc1", tmp_path / name, ray=ray, **options)
    assert_same_output(tmp_path / "there.h5", tmp_path / "here.h5")


def test_another_worker_goes_on_within_a_video(address, demo, tmp_path, monkeypatch, caplog):
    film = write_video(tmp_path / "a.mp4", map(numbered, range(400)), preset="ultrafast")
    options = {"every": 0.04, "batch_size": 1}
    mxinspect.extract(demo, film, "fc7", tmp_path / "here.h5", **options)
    write, written = Format2Writer.write, []

    def write_and_kill(self, batch):
        for process in () if written else workers():
            os.kill(process.pid, signal.SIGKILL)
        write(self, batch)
        written.extend(batch.owners)

    monkeypatch.setattr(Format2Writer, "write", write_and_kill)
    mxinspect.extract(demo, film, "fc7", tmp_path / "there.h5", ray=address, **options)
    assert ("A Ray worker was lost" in caplog.text, len(written)) == (True, 400)
    assert_same_output(tmp_path / "there.h5", tmp_path / "here.h5")


def test_a_broken_image_still_fails_only_its_own_row(address, demo, paths, tmp_path):
    (tmp_path / "list.txt").write_text(f"{paths[0]}\ngone.png\n{paths[1]}\n")
    mxinspect.extract(demo, tmp_path / "list.txt", "fc7", tmp_path / "f.h5", ray=address)
    assert read_output(tmp_path / "f.h5")[1].tolist() == [1, 2, 1]


@pytest.mark.parametrize("wanted", [{"workers": 3}, {"cpus": 2}, {"gpus": 1}])
def test_resources_that_the_cluster_lacks_are_an_error(address, extract, wanted):
    with pytest.raises(mxinspect.MxinspectError, match=r"no room.*1 CPU and 0 GPUs"):
        extract(ray=mxinspect.Ray(address, **wanted))


def test_another_version_on_a_worker_is_an_error(address, extract, tmp_path, monkeypatch):
    monkeypatch.setattr("mxinspect.running.remote.cluster.__version__", "99.0")
    with pytest.raises(mxinspect.MxinspectError, match=r"this machine has 99\.0"):
        extract(ray=address)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mount_point_exists", [False, True])
def test_a_path_that_workers_cannot_see_fails_no_row(
    address, demo, tmp_path, monkeypatch, mount_point_exists
):
    # Each process resolves /proc/self for itself, which stands in for a disk only the driver has.
    if mount_point_exists:
        shutil.copytree(SAMPLES / "0", tmp_path / "disk")
        folder = "/proc/self/cwd"
    else:
        shutil.copytree(SAMPLES / "0", tmp_path / "disk/digits")
        folder = "/proc/self/cwd/digits"
    monkeypatch.chdir(tmp_path / "disk")
    with pytest.raises(mxinspect.MxinspectError, match="A Ray worker cannot read"):
        mxinspect.extract(demo, folder, "fc7", tmp_path / "f.h5", ray=address)
    assert not (tmp_path / "f.h5").exists()


@pytest.mark.parametrize("listening", [False, True])
def test_an_address_that_does_not_answer_is_an_error(tmp_path, listening):
    need_module("ray")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        done = command("--ray", f"127.0.0.1:{silent.getsockname()[1]}", "-o", tmp_path / "f.h5")
    assert done.returncode == 1
    assert "No Ray cluster answers" in done.stderr


def test_a_private_cluster_is_started_and_stopped(tmp_path, expected):
    need_module("ray")
    done = command("--ray", "local", "--ray-workers", "1", "-o", tmp_path / "f.h5")
    assert done.returncode == 0, done.stderr
    assert_close(read_output(tmp_path / "f.h5")[0], expected[:100])


def test_without_ray_it_names_the_extra(extract, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(mxinspect.MxinspectError, match="'ray' extra"):
        extract(ray="auto")


@pytest.mark.parametrize(
    ("wanted", "fitted"),
    [
        ({}, (2, 16)),
        ({"gpus": 1}, (6, 4)),
        ({"cpus": 8}, (5, 8)),
        ({"workers": 4}, (4, 8)),
        ({"gpus": 0.6}, (6, 4)),
        ({"gpus": 0.4}, (12, 2)),
        ({"gpus": 3}, (1, 16)),
    ],
)
def test_workers_fill_the_cluster(wanted, fitted):
    need_module("ray")
    from mxinspect.running.remote.cluster import fit_workers

    assert fit_workers(mxinspect.Ray(**wanted), [(16, 4), (24, 2), (0, 0)]) == fitted


def test_a_worker_cannot_take_a_card_and_a_half():
    with pytest.raises(mxinspect.MxinspectError, match="whole GPUs or a share of one"):
        mxinspect.Ray(gpus=1.5)
