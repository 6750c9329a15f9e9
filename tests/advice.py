"""Checking that a message recommends only flags that exist."""

import re

from typer.main import get_command

from mxinspect.cli.app import app

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
FLAGS = {
    name: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    for name, command in get_command(app).commands.items()
}


def assert_advice_can_be_followed(arguments, printed):
    """Each flag in a line is the command's own, or one of another command that the line quotes."""
    if not arguments or arguments[0] not in FLAGS:
        return
    typed = set(FLAG.findall(" ".join(arguments)))
    for line in printed.splitlines():
        named = [x for x in re.findall(r"`(?:mxinspect )?(\w+)", line) if x in FLAGS]
        known = typed.union({"--help"}, *(FLAGS[name] for name in (arguments[0], *named)))
        line = re.sub(r"`(pip|aws|gsutil|gcloud|az) [^`]*`", "", line)
        assert set(FLAG.findall(line)) <= known, f"{arguments[0]} lacks a flag in: {line}"
