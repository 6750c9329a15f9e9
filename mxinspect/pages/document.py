"""Assembling one self-contained HTML document from the files in `static/` and JSON data."""

import base64
import hashlib
import html
import json
import re
from importlib.resources import files
from string import Template

from mxinspect.text import escape_controls

# Both `import { a, b } from "./dom.js";` and `@import "./base.css";`
_IMPORT = re.compile(r'^@?import [^;]*?"\./([\w.-]+)";\n', re.MULTILINE)


def render_page(name: str, title: str, data: object) -> str:
    """Return the page that consists of `name`.html, `name`.css and `name`.js in `static/`.

    The files that these import are included. All the scripts become one module, so their top-level
    names must differ. They get `data` from `readData()`; it may hold any text, but no NaN.
    The browser is told to run only this script and style, and to load only `data:` images.
    """
    style, script = (_join_imports(f"{name}.{suffix}", set()) for suffix in ("css", "js"))
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return Template(_read_static("document.html")).substitute(
        policy=policy,
        title=html.escape(escape_controls(title)),
        style=f"<style>{style}</style>",
        body=_read_static(f"{name}.html"),
        data=f'<script type="application/json" id="data">{_embed_json(data)}</script>',
        script=f'<script type="module">{script}</script>',
    )


def _read_static(name: str) -> str:
    return (files("mxinspect.pages") / "static" / name).read_text("utf-8")


def _join_imports(name: str, included: set[str]) -> str:
    """Return a file's text, with each import replaced by the imported file the first time."""
    if name in included:
        return ""
    included.add(name)
    return _IMPORT.sub(lambda found: _join_imports(found[1], included), _read_static(name))


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _embed_json(data: object) -> str:
    """Return ASCII JSON with no `<`, so that no text in it can end its script element."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
