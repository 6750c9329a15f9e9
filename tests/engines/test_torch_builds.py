"""Refusing the cards that the installed torch has no kernels for."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import mxinspect
from mxinspect.engines.placement import ENGINES, build_resources
from mxinspect.engines.pytorch.builds import has_kernels, recommend_build
from mxinspect.errors import DeviceError
from tests.support import SAMPLES

CUDA_12_6 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
V100, H100 = ("V100", 7, 0), ("H100", 9, 0)


@pytest.mark.parametrize(
    ("build", "runs", "refuses"),
    [
        (CUDA_12_6, [50, 52, 61, 70, 89, 90], [37, 87, 100, 120]),
        (CUDA_13, [75, 89, 90, 103, 121, 130], [52, 61, 70, 110]),
        ("sm_86", [86, 89], [80, 90]),
        ("sm_80 compute_80", [80, 87, 90, 120], [75]),
        ("sm_90a compute_90a sm_100a", [90, 100], [103, 120]),
        ("sm_100f compute_100f", [100, 103], [90, 120]),
        ("sm_87", [87], [86]),
        ("gfx90a gfx942", [90, 110], []),
        ("", [70], []),
    ],
)
def test_cudas_rules_of_compatibility(build, runs, refuses):
    assert [x for x in runs + refuses if has_kernels(build.split(), divmod(x, 10))] == runs


@pytest.mark.parametrize(
    ("card", "advice"),
    [
        ((3, 7), "no current build"),
        ((5, 0), "torch==2.14.0 --index-url https://download.pytorch.org/whl/cu126"),
        ((7, 0), "CUDA 12.6"),
        ((7, 5), "a standard CUDA build"),
        ((8, 7), "Jetson"),
        ((12, 0), "CUDA 13.0 or later"),
    ],
)
def test_the_advice_names_a_build_for_the_card(card, advice):
    assert advice in recommend_build(card, "2.14.0+cu130")


@pytest.fixture
def install(machine, torch, monkeypatch):
    """`install(*cards)` pretends that a CUDA 13 build of torch finds these cards."""

    def install_cards(*cards):
        machine.visible = list(range(len(cards)))
        found = [SimpleNamespace(name=name, major=a, minor=b) for name, a, b in cards]
        monkeypatch.setattr(ENGINES["torch"], "availability", ENGINES["torch"].find_devices)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", found.__len__)
        monkeypatch.setattr(torch.cuda, "get_device_properties", found.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", CUDA_13.split)

    return install_cards


def test_devices_says_why_a_card_is_refused(install, cli):
    install(V100, H100)
    (line,) = (x for x in cli("devices").out.splitlines() if x.startswith("torch"))
    assert "cuda:1  version" in line
    assert "no kernels for cuda:0 (V100, compute capability 7.0); install the CUDA 12.6" in line


@pytest.mark.parametrize(("cards", "gpus"), [([V100, H100], [0, 1]), ([V100], "all")])
def test_a_card_without_kernels_is_an_error(install, demo, cards, gpus):
    install(*cards)
    with (
        pytest.raises(DeviceError, match=r"cannot use cuda:0: .*V100.*cu126"),
        mxinspect.Extractor(demo, "fc7", gpus=gpus) as extractor,
    ):
        extractor.embed(SAMPLES)


@pytest.mark.parametrize(
    ("gpus", "soft", "left"),
    [("all", False, "cuda:1"), ([0, 1], True, "cuda:1"), ([0], True, "cpu")],
)
def test_all_and_soft_placement_leave_it_out_with_a_warning(install, caplog, gpus, soft, left):
    install(V100, H100)
    assert build_resources(gpus, None, soft).devices == (left,)
    assert "CUDA 12.6" in caplog.text
    assert f"Continuing with {left}." in caplog.text


def test_a_card_that_only_mxnet_runs_is_kept(install, offer, caplog):
    install(V100)
    offer("mxnet", "cpu", "cuda:0")
    assert build_resources("all", None, True).devices == ("cuda:0",)
    assert not caplog.text


def test_cuda_that_fails_to_start_is_a_limit(install, torch, monkeypatch):
    install(H100)
    failure = RuntimeError("Cannot re-initialize CUDA in forked subprocess.\nAdvice")
    monkeypatch.setattr(torch.cuda, "get_device_properties", Mock(side_effect=failure))
    found = mxinspect.devices().engines["torch"]
    assert "cuda:0" not in found.devices
    assert found.limit == "Cannot re-initialize CUDA in forked subprocess"
