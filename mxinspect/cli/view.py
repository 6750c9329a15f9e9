"""`mxinspect view`."""

import os
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.options import LoadedModel, Overwrite, output_option
from mxinspect.cli.output import print_lines
from mxinspect.cli.run_options import ImageFlags, Threads
from mxinspect.files import expand_home

_INPUT_HELP = (
    "Optional inputs, as for `extract`. They add layer statistics and feature maps to the page."
)


def view(
    model: LoadedModel,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT]...", help=_INPUT_HELP)] = None,
    *,
    output: Annotated[Path, output_option("The .html file to write.")] = Path("model.html"),
    overwrite: Overwrite = False,
    images: ImageFlags,
    threads: Threads = None,
) -> None:
    """Write an offline HTML page for exploring a model, and open it when run in a terminal.

    Example: mxinspect view model-0000 models/samples -o model.html
    """
    mxinspect.view(model, inputs or None, output, overwrite=overwrite, threads=threads, **images)
    print_lines([str(output)])
    if sys.stdout.isatty() and _has_desktop():
        webbrowser.open(expand_home(output).resolve().as_uri())


def _has_desktop() -> bool:
    """Return whether a window can open. If not, Python would start a text browser such as lynx."""
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, signs))
