"""Rewrite docs/commands.md from what --help shows: python scripts/command_reference.py"""

from pathlib import Path
from typing import Any

from typer.main import get_command

from mxinspect.cli.app import app

PAGE = Path(__file__).parent.parent / "docs/commands.md"
MARKER = "<!-- Written by scripts/command_reference.py from here on. -->\n"


def row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        group, usage = "", parameter.metavar
    else:
        flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
        group = parameter.rich_help_panel
        usage = flags if parameter.is_flag else f"{flags} {parameter.metavar}"
    default = f" Default: `{parameter.default}`." if parameter.default else ""
    cells = group, f"`{usage}`", parameter.help + default
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def section(name: str, command: Any) -> str:
    example = command.epilog.removeprefix("Example: ")
    table = ["| Group | Argument | Meaning |", "|---|---|---|", *map(row, command.params)]
    return "\n\n".join([f"## {name}", command.help.strip(), f"    {example}", "\n".join(table)])


def commands() -> dict[str, Any]:
    return get_command(app).commands


def page() -> str:
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    sections = (section(name, command) for name, command in commands().items())
    return f"{introduction}{MARKER}\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
