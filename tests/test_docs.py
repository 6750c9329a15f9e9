"""The manual's examples run, and its generated parts are current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

import mxinspect
from mxinspect.engines.mxnet_import import import_mxnet
from tests.media.videos import write_video
from tests.support import CORPUS, ROOT, need, need_module

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
COMMANDS = REFERENCE["get_commands"]()
NEEDS = {
    "torch|--gpus": "torch",
    "--ray": "ray",
    "faiss": "faiss",
    "import mxnet": "mxnet",
    r"\.parquet": "pyarrow",
    "pandas": "pandas",
    "mxinspect (plot|activations)": "matplotlib",
}
# What stands in the corpus for the reader's own files.
OWN_FILES = {
    "mobilefacenet/": "trained/mobilefacenet-y1",
    "retinaface/": "faces/retinaface-v1",
    "photos/": "faces/photos",
    "me.jpg": "faces/photos/a/1.jpg",
    "cifar_resnet20_v1.params": "gluon/cifar_resnet20_v1.params",
}


def blocks(page):
    """Those that set up an environment are what runs these tests."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(kind, text) for kind, text in found if not re.search("scripts/|pip install", text)]


def as_case(page):
    starts_ray = any("--ray" in text for _, text in blocks(page))
    marks = [pytest.mark.xdist_group("ray")] if starts_ray else []
    return pytest.param(page, id=page.name, marks=marks)


def provide_files(text):
    for name, source in OWN_FILES.items():
        if name in text and not Path(name).exists():
            need(CORPUS, "the corpus (set MXINSPECT_CORPUS)")
            (shutil.copytree if name.endswith("/") else shutil.copy)(CORPUS / source, name)
    if "film.mp4" in text:
        photo = cv2.imread(str(CORPUS / OWN_FILES["me.jpg"]))[..., ::-1]
        write_video(Path("film.mp4"), [cv2.resize(photo, (320, 320))] * 60)


def assert_is_quoted(excerpt):
    """From mxinspect's source, or from source that the page has exported."""
    files = [*Path().glob("*.py"), *ROOT.glob("mxinspect/**/*.py")]
    parts = re.split(r"^ *\.\.\.\n+", excerpt, flags=re.M)
    assert any(all(part in file.read_text("utf-8") for part in parts) for file in files)


def check_needs(text):
    for pattern, module in NEEDS.items():
        if re.search(pattern, text):
            need_module(module)


def shell(script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, **variables}
    command = "bash", "-euo", "pipefail", "-c", script
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def run_line(line, cli):
    """Return what it prints. A plain mxinspect command runs in this process, to save its start."""
    if "--ray" in line or not re.fullmatch(r"mxinspect ([^|<>$*\\']|'[^']*')*", line):
        return shell(line)
    outcome = cli(*shlex.split(line, comments=True)[1:])
    assert outcome.status == 0, outcome.err
    return outcome.out


def run_commands(script, cli):
    script = script.replace(" --gpus ", " --allow-soft-placement --gpus ")
    lines = script.splitlines()
    if all(re.fullmatch(r"(mxinspect|cp|mv|rm|for .*; done) ?.*[^\\]", line) for line in lines):
        for line in lines:
            run_line(line, cli)
    else:  # its lines may depend on one shell
        shell(script)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if blocks(page)])
def test_the_examples_run(cli, workspace, page):
    names = {}
    for kind, text in blocks(page):
        check_needs(text)
        provide_files(text)
        if "import mxnet" in text:  # as a user's own script too, where nothing has prepared NumPy
            subprocess.run([sys.executable, "-c", text], check=True)
            import_mxnet()
        if kind == "python":
            exec(text, names)
        elif kind == "sh":
            run_commands(text, cli)
        elif kind == "py":
            assert_is_quoted(text)
        elif kind != "text":
            assert kind == "console"
            for command, printed in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.M):
                assert run_line(command, cli).rstrip() == printed.rstrip()
    if page.name == "recipes.md":  # a and b are two people
        groups = [["a/1.jpg#0", "a/2.jpg#0", "a/3.jpg#0"], ["b/1.jpg#0"]]
        assert sorted(names["people"].values()) == groups


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_the_command_reference_is_current():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["write_page"]()


def test_the_public_names_are_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in set(mxinspect.__all__) - {"__version__"}:
        assert getattr(mxinspect, name).__doc__
        assert re.search(rf"`{name}`|mxinspect\.{name}\b|a {name}\b", page)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_groups_the_options_and_ends_with_an_example_that_works(cli, workspace, name):
    options = [p for p in COMMANDS[name].params if p.param_type_name == "option"]
    assert all(option.help and option.rich_help_panel for option in options)
    example = COMMANDS[name].epilog.removeprefix("Example: ")
    assert " ".join(cli(name, "--help").out.split()).endswith(example)

    check_needs(example)
    shutil.copy("models/model-0000.params", "models/model-0010.params")
    if name in ("plot", "search", "score"):
        cli("extract")
    if name == "merge":
        for number in range(2):
            cli("extract", "--shard", f"{number}/2", "-o", f"part{number}.h5")
    if name != "evaluate":  # which needs a face model
        assert cli(*shlex.split(example)[1:]).status == 0


def test_version(cli):
    assert cli("--version").out == f"mxinspect {mxinspect.__version__}\n"


def test_the_shell_completes_commands():
    asked = {
        "_MXINSPECT_COMPLETE": "complete_bash",
        "COMP_WORDS": "mxinspect ex",
        "COMP_CWORD": "1",
    }
    assert shell("mxinspect", **asked).split() == ["extract", "export"]
