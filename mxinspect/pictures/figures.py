"""Creating and saving matplotlib figures."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from mxinspect.errors import OutputError, install_hint
from mxinspect.fonts import find_font_file
from mxinspect.pictures.suffixes import check_suffix
from mxinspect.seals import write_sealed

_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def import_plotting(module: str) -> Any:
    """Import a module of the `plot` extra, or raise an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise OutputError(f"This picture needs {error.name}; {install_hint('plot')}.") from None


@contextmanager
def open_figure(path: Path, inches: tuple[float, float]) -> Iterator[Any]:
    """Yield a matplotlib Figure that draws `$` literally, and save it when the block ends."""
    check_suffix(path, _SUFFIXES)
    with import_plotting("matplotlib").rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = import_plotting("matplotlib.figure").Figure(inches, dpi=110, layout="constrained")
        yield figure
        _add_fallback_fonts(figure)
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(content, format=path.suffix[1:].lower())
    write_sealed(path, content.getvalue())


def _add_fallback_fonts(figure: Any) -> None:
    """Let each text use an installed font for the characters that matplotlib's own font lacks."""
    fonts = import_plotting("matplotlib.font_manager")
    for text in figure.findobj(import_plotting("matplotlib.text").Text):
        if not text.get_text().isascii() and (file := find_font_file(text.get_text())):
            fonts.fontManager.addfont(file)
            text.set_fontfamily([*text.get_fontfamily(), fonts.get_font(file).family_name])
