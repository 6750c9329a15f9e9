"""What `mxinspect view` writes, and when it opens a browser."""

import shutil
import sys
import webbrowser

import pytest

from tests.support import SAMPLES


def test_only_an_unchanged_page_is_replaced(cli, tmp_path):
    path = tmp_path / "model.html"
    assert [cli("view", "model-0000", "-o", path).status for _ in range(2)] == [0, 0]
    edited = path.read_bytes().replace(b"<main>", b"<main>my notes")
    path.write_bytes(edited)
    assert "--overwrite" in cli("view", "model-0000", "-o", path).err
    assert path.read_bytes() == edited
    assert cli("view", "model-0000", "-o", path, "--overwrite").status == 0


def test_an_input_is_never_replaced(cli, tmp_path):
    image = shutil.copy(SAMPLES / "0/002.png", tmp_path / "image.html")
    refused = cli("view", "model-0000", image, "-o", image, "--overwrite")
    assert "would replace one of the inputs" in refused.err
    assert image.read_bytes() == (SAMPLES / "0/002.png").read_bytes()


def test_the_output_must_be_html(cli, tmp_path):
    assert "must end in .html" in cli("view", "model-0000", "-o", tmp_path / "model.png").err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_browser_opens_only_on_a_terminal(cli, tmp_path, monkeypatch, is_terminal):
    opened, path = [], tmp_path / "model.html"
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("DISPLAY", ":0")
    assert cli("view", "model-0000", "-o", path).out == f"{path}\n"
    assert opened == ([path.as_uri()] if is_terminal else [])
