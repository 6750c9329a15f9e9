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

_INPUT_HELP = "Inputs as for extract. They add probe's findings, and an image adds feature maps."


def view(
    model: LoadedModel,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT]...", help=_INPUT_HELP)] = None,
    *,
    output: Annotated[Path, output_option("An .html file.")] = Path("model.html"),
    overwrite: Overwrite = False,
    images: ImageFlags,
    threads: Threads = None,
) -> None:
    """Write one offline page on which to explore a model. On a terminal, open it.

    Example: mxinspect view model-0000 models/samples -o model.html
    """
    mxinspect.view(model, inputs or None, output, overwrite=overwrite, threads=threads, **images)
    print_lines([str(output)])
    if sys.stdout.isatty() and _has_desktop():
        webbrowser.open(output.resolve().as_uri())


def _has_desktop() -> bool:
    """Tell whether a window can open. Otherwise Python would start a text browser, such as lynx."""
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, signs))
