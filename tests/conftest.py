import gc
import os
from dataclasses import dataclass
from importlib import import_module

import pytest

import mxinspect
from mxinspect.cli.main import main
from tests.advice import assert_advice_can_be_followed
from tests.support import CORPUS, ROOT, need, need_module

os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    # The oracle is MXNet's plain kernels.
    MXNET_MKLDNN_ENABLED="0",
    MXNET_USE_MKLDNN_RNN="0",
    MXNET_SUBGRAPH_BACKEND="NONE",
    MXNET_SUBGRAPH_VERBOSE="0",
)
os.environ.pop("COLUMNS", None)  # pytest's readline exports it to parallel workers


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file on one parallel worker, so that what its tests share is built only once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.relative_to(ROOT).as_posix()))
    gc.freeze()  # so that the garbage collector does not scan the test objects again and again


@pytest.fixture(scope="session")
def mx():
    """Real MXNet."""
    from mxinspect.engines.mxnet_import import import_mxnet

    need_module("mxnet")
    return import_mxnet()


@pytest.fixture(scope="session")
def torch():
    need_module("torch")
    return import_module("torch")


@pytest.fixture(scope="session")
def corpus():
    need(CORPUS, "the corpus (set MXINSPECT_CORPUS)")
    return CORPUS


@pytest.fixture(scope="session")
def demo():
    return mxinspect.load(ROOT / "models/model-0000")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, from the repository root unless the test moves."""
    monkeypatch.chdir(ROOT)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert_advice_can_be_followed([str(argument) for argument in arguments], outcome.err)
        return outcome

    return run
