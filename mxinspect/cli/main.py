"""The entry point, and the one place where errors become messages."""

import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from mxinspect.cli import checks, devices, export, extract, listings, pictures, weights
from mxinspect.cli.output import printable
from mxinspect.errors import MxinspectError, UsageError
from mxinspect.notices import log
from mxinspect.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="rich")

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Inspect": [listings.info, listings.layers, weights.params, weights.diff],
    "List as MXNet does": [
        listings.arguments,
        listings.outputs,
        listings.internals,
        listings.attrs,
    ],
    "Compute": [extract.extract, export.export, checks.verify, checks.evaluate, devices.devices],
    "Draw": [pictures.graph, pictures.activations, pictures.plot],
}
for panel, commands in _PANELS.items():
    for command in commands:
        # Each docstring ends with an example, which reads best after the options.
        summary, _, example = inspect.cleandoc(command.__doc__ or "").partition("Example:")
        epilog = f"Example: {example.strip()}"
        app.command(help=summary, epilog=epilog, rich_help_panel=panel)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mxinspect {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Inspect MXNet checkpoints and extract embeddings from any layer."""


def _tell(message: str) -> None:
    # sys.stderr is looked up each time, because a progress bar swaps it.
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell(record.getMessage())


def main(arguments: list[str] | None = None) -> None:
    log.handlers = [_Notices()]
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            app(arguments, prog_name="mxinspect")
        finally:
            sys.stdout.flush()
    except MxinspectError as error:
        _tell(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
