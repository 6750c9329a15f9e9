"""What every page shares: its data stays text, and the browser runs only its own script."""

import pytest

from mxinspect.pages import document
from mxinspect.seals import is_sealed, write_sealed

HOSTILE = "</script><!--<script>alert(1)</script><img src=x.png onerror=alert(1)>$body\u2028\"'&lt;"
FILES = {
    "trial.html": "<header></header><main></main>",
    "trial.css": '@import "./base.css";\n',
    "trial.js": 'import { html, readData, themeButton } from "./dom.js";\n'
    'document.querySelector("main").append(html("p", {}, readData().name), themeButton());\n',
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    read = document._read_static
    monkeypatch.setattr(document, "_read_static", lambda name: FILES.get(name) or read(name))
    page = document.render_page("trial", "</title><b>&amp;", {"name": HOSTILE})
    write_sealed(tmp_path / "trial.html", page.encode())
    return tmp_path / "trial.html"


def test_data_and_title_stay_text(path, open_page):
    page = open_page(path)
    assert page.text_content("main p") == HOSTILE
    assert page.title() == "</title><b>&amp;"


@pytest.mark.parametrize("system", ["light", "dark"])
def test_the_theme_follows_the_system_until_it_is_switched(path, open_page, system):
    page = open_page(path, color_scheme=system)

    def is_light():
        return "255, 255, 255" in page.evaluate("getComputedStyle(theme).backgroundColor")

    assert is_light() == (system == "light")
    page.press("#theme", "Enter")
    assert is_light() == (system == "dark")


def test_a_page_is_sealed_until_it_is_changed(path):
    assert is_sealed(path)
    path.write_bytes(path.read_bytes().replace(b"<main>", b"<main>notes"))
    assert not is_sealed(path)
