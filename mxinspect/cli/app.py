"""The commands, and the one place where errors become messages."""

import errno
import inspect
import io
import logging
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn, TextIO

import typer

from mxinspect.cli import (
    checks,
    devices,
    diff,
    evaluate,
    export,
    extract,
    features,
    listings,
    merge,
    pictures,
    predict,
    probe,
    view,
    weights,
)
from mxinspect.cli.flags import expand_flag_groups
from mxinspect.cli.typer_commands import Command, PlainGroup
from mxinspect.errors import MxinspectError, UsageError
from mxinspect.notices import log
from mxinspect.text import escape_controls
from mxinspect.version import __version__

app = typer.Typer(
    cls=PlainGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="rich"
)

_PANELS: dict[str, list[Any]] = {
    "Look inside a model": [
        listings.info,
        view.view,
        listings.layers,
        pictures.graph,
        pictures.activations,
        weights.params,
        diff.diff,
    ],
    "Run a model on your data": [extract.extract, merge.merge, predict.predict, devices.devices],
    "Use the embeddings": [features.search, features.score, pictures.plot],
    "Check the results": [probe.probe, checks.verify, evaluate.evaluate],
    "Convert to another format": [export.export],
    "MXNet's own listings": [
        listings.arguments,
        listings.outputs,
        listings.internals,
        listings.attrs,
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        # Each docstring ends with an example, which reads best after the options.
        summary, _, example = inspect.cleandoc(command.__doc__ or "").partition("Example:")
        summary = re.sub(r"(?<=.)\n(?=.)", " ", summary)  # the terminal decides where lines break
        epilog = f"Example: {example.strip()}"
        register = app.command(cls=Command, help=summary, epilog=epilog, rich_help_panel=panel)
        register(expand_flag_groups(command))


def _print_version_and_exit(wanted: bool) -> None:
    if wanted:
        print(f"mxinspect {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version_and_exit, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Inspect MXNet checkpoints and extract embeddings from any layer."""


# Built once here. Calling `app` would build the commands again for each command line.
_all_commands = typer.main.get_command(app)


def _print_to_stderr(message: str) -> None:
    # sys.stderr is looked up each time, because a progress bar swaps it.
    try:
        print(*map(escape_controls, message.split("\n")), sep="\n", file=sys.stderr)
    except OSError:  # a full disk under the log must not stop the run
        _discard_output(sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_to_stderr(record.getMessage())


def run_command(arguments: list[str] | None) -> None:
    """Run a command line, and turn expected errors into a message and an exit status."""
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.INFO)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (None if it was closed)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe has a code page
    try:
        try:
            # Typer would take --match 'fc*' for files on Windows. Inputs expand their own globs.
            _all_commands(arguments, prog_name="mxinspect", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except MxinspectError as error:
        _exit_with_error(str(error), 2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        _exit_with_error("This process ran out of memory.")
    except BrokenPipeError:  # the reader, such as `head`, has stopped reading
        _discard_output(sys.stdout)
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _exit_with_error(f"{error}.")
        _discard_output(sys.stdout)
        _exit_with_error(f"Cannot write the output: {error.strerror}.")


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    _print_to_stderr(f"Error: {message}")
    sys.exit(status)


def _discard_output(stream: TextIO) -> None:
    """Redirect a stream to the null device, so that Python does not retry the write at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
