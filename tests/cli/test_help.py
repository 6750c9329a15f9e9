"""Help as a newcomer reads it, with whichever Typer is installed."""

import re

import pytest
from typer.main import get_command

from mxinspect.cli.app import app


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_shows_no_python_type(cli, command):
    outcome = cli(*command.split(), "--help")
    assert "--help" in outcome.out
    assert not re.search(r"<(bool|str|int|float|list|\w*[pP]ath)", outcome.out)


@pytest.mark.parametrize(
    "usage",
    [
        "extract [OPTIONS] [MODEL] [INPUT]...",
        "verify [OPTIONS] MODEL [INPUT]...",
        "attrs [OPTIONS] MODEL [NODE]",
    ],
)
def test_the_usage_line_brackets_what_is_optional_once(cli, usage):
    lines = cli(usage.split()[0], "--help").out.strip().splitlines()
    assert lines[0].strip() == f"Usage: mxinspect {usage}"
