"""A Model as Jupyter shows it."""

from collections.abc import Iterable
from html import escape

from mxinspect.checkpoint.view import View
from mxinspect.errors import ShapeError
from mxinspect.inspection.info import summarise
from mxinspect.inspection.layers import COLUMNS, cells

_MOST_ROWS = 2000


def model_html(view: View) -> str:
    try:
        summary = summarise(view)
    except ShapeError as error:
        return f"<p>{escape(str(error))}</p>"
    facts = "".join(map(_row, summary.facts()[:_MOST_ROWS]))
    shown = summary.layers[:_MOST_ROWS]
    layers = _row(COLUMNS, "th") + "".join(_row(cells(layer)) for layer in shown)
    title = "Layers" if len(shown) == len(summary.layers) else f"The first {len(shown):,} layers"
    return (
        f"<table>{facts}</table>"
        f"<details><summary>{title}</summary><table>{layers}</table></details>"
    )


def _row(texts: Iterable[str], tag: str = "td") -> str:
    joined = "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in texts)
    return f"<tr>{joined}</tr>"
