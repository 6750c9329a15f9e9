"""Rendering a Model as HTML for Jupyter."""

from collections.abc import Iterable
from html import escape

from mxinspect.checkpoint.view import View
from mxinspect.errors import ShapeError
from mxinspect.inspection.info import summarise_model
from mxinspect.inspection.layers import COLUMNS, format_layer_row

_MOST_ROWS = 2000


def render_model_html(view: View) -> str:
    try:
        summary = summarise_model(view)
    except ShapeError as error:
        return f"<p>{escape(str(error))}</p>"
    facts = "".join(map(_render_row, summary.facts()[:_MOST_ROWS]))
    shown = summary.layers[:_MOST_ROWS]
    layers = _render_row(COLUMNS, "th") + "".join(map(_render_row, map(format_layer_row, shown)))
    title = "Layers" if len(shown) == len(summary.layers) else f"The first {len(shown):,} layers"
    return (
        f"<table>{facts}</table>"
        f"<details><summary>{title}</summary><table>{layers}</table></details>"
    )


def _render_row(texts: Iterable[str], tag: str = "td") -> str:
    joined = "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in texts)
    return f"<tr>{joined}</tr>"
