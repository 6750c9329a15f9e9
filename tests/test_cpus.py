"""How many CPUs a run uses."""

import onnxruntime
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mxinspect
from mxinspect import cpus
from mxinspect.running import session
from tests.support import SAMPLES, need_module

IMAGE = SAMPLES / "0/002.png"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/outside",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400\n", "cpu,cpuacct/cpu.cfs_period_us": "100\n"},
            4,
        ),
    ],
)
def test_cpu_budget_respects_a_quota(monkeypatch, tmp_path, membership, files, expected):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cpus, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpus.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "_get_cpu_quotas", cpus._get_cpu_quotas.__wrapped__)
    assert cpus.count_usable_cpus() == expected


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(cpus.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cpus.os, "cpu_count", lambda: 8)
    monkeypatch.setattr(cpus, "_get_cpu_quotas", list)


@pytest.fixture
def pool_sizes(large_machine, monkeypatch):
    """The size of every pool of threads that ONNX Runtime or a Session starts."""
    sizes, open_onnx, executor = [], onnxruntime.InferenceSession, session.ThreadPoolExecutor

    def record_onnx(model, settings, **keywords):
        sizes.append(settings.intra_op_num_threads or 8)
        return open_onnx(model, settings, **keywords)

    def record_executor(count, name):
        sizes.append(count)
        return executor(count, name)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_onnx)
    monkeypatch.setattr(session, "ThreadPoolExecutor", record_executor)
    return sizes


@pytest.mark.parametrize(
    "command",
    [
        ["extract", IMAGE, "-o", "{}/rows.h5"],
        ["extract", SAMPLES / "0", "--precision", "int8", "-o", "{}/rows.h5"],
        ["predict", IMAGE],
        ["probe", IMAGE],
        ["diff", "models/model-0000", IMAGE],
        ["verify", "--against", "onnxruntime"],
        ["view", IMAGE, "-o", "{}/model.html"],
        ["activations", IMAGE, "-l", "pool1", "-o", "{}/maps.png"],
        ["export", "-o", "{}/net.onnx"],
        ["export", "-o", "{}/cut"],
    ],
    ids=lambda command: command[0],
)
def test_threads_limits_every_command_that_runs_a_model(cli, tmp_path, pool_sizes, command):
    name, *arguments = (str(x).format(tmp_path) for x in command)
    if name == "activations":
        need_module("matplotlib")
    result = cli(name, "models/model-0000", *arguments, "--threads", 3)
    assert result.status == 0, result.err
    assert max(pool_sizes) == 3


def test_threads_limits_the_embedding_of_a_query(cli, demo, tmp_path, pool_sizes):
    mxinspect.extract(demo, SAMPLES / "0", output=tmp_path / "rows.h5", threads=1)
    assert cli("search", tmp_path / "rows.h5", IMAGE, "--threads", 3).status == 0
    assert max(pool_sizes) == 3


@pytest.mark.parametrize(("threads", "expected"), [(None, 8), (2, 2), (100, 8)])
def test_an_extractor_uses_the_cpus_that_it_is_given(demo, pool_sizes, threads, expected):
    with mxinspect.Extractor(demo, threads=threads) as extractor:
        for _ in extractor.batches([IMAGE]):
            assert cpus.count_usable_cpus() == 8  # the caller's own work is not limited
    assert max(pool_sizes) == expected


def test_a_video_is_decoded_within_the_limit(demo, tmp_path, large_machine, monkeypatch):
    need_module("av")
    from mxinspect.media import video
    from tests.media.videos import numbered, write_video

    write_video(tmp_path / "a.mp4", map(numbered, range(10)))
    counts = []

    def record():
        counts.append(cpus.count_usable_cpus())
        return counts[-1]

    monkeypatch.setattr(video, "count_usable_cpus", record)
    mxinspect.extract(demo, tmp_path / "a.mp4", output=tmp_path / "rows.h5", threads=3)
    assert set(counts) == {3}


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(demo, threads):
    with pytest.raises(mxinspect.UsageError, match="`threads` must be a whole number"):
        mxinspect.Extractor(demo, threads=threads)


def test_the_command_limits_numpy_too_while_it_runs(cli, monkeypatch):
    def count_blas_threads():
        return max(
            (x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"), default=0
        )

    seen = []
    monkeypatch.setattr(
        mxinspect, "export", lambda *_, **__: seen.append(count_blas_threads()) or []
    )
    with threadpool_limits(2, "blas"):
        if count_blas_threads() != 2:
            pytest.skip("this NumPy has no BLAS threads to limit")
        cli("export", "models/model-0000", "-o", "unused", "--threads", 1)
        assert (seen, count_blas_threads()) == ([1], 2)
