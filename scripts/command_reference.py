"""Rewrite docs/commands.md from what --help shows: python scripts/command_reference.py"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from mxinspect.cli.app import app

PAGE = Path(__file__).parent.parent / "docs/commands.md"
MARKER = "<!-- Written by scripts/command_reference.py from here on. -->\n"
# An option that this many commands describe in the same words is described once, at the end.
SHARED_BY = 3


def get_commands() -> dict[str, Any]:
    return get_command(app).commands


def format_row(parameter: Any) -> str:
    usage = parameter.metavar
    if parameter.param_type_name == "option":
        flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
        usage = flags if parameter.is_flag else f"{flags} {parameter.metavar}"
    default = f" Default: `{parameter.default}`." if parameter.default else ""
    cells = f"`{usage}`", parameter.help + default
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def format_table(rows: Iterable[str]) -> str:
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def find_shared_options() -> dict[str, dict[str, str]]:
    """Return the table row of each shared option, by its group in --help and then its flag."""
    parameters = (each for command in get_commands().values() for each in command.params)
    options = [each for each in parameters if each.param_type_name == "option"]
    counts, shared = Counter(map(format_row, options)), defaultdict(dict)
    for option in options:
        if counts[row := format_row(option)] >= SHARED_BY:
            shared[option.rich_help_panel].setdefault(option.opts[0], row)
    return shared


def write_command(name: str, command: Any, shared: dict[str, dict[str, str]]) -> Iterator[str]:
    """Yield the paragraphs about one command."""
    yield from (f"## {name}", command.help.strip(), command.epilog.replace("Example: ", "    "))
    rows = list(map(format_row, command.params))
    own = [row for row in rows if not any(row in options.values() for options in shared.values())]
    for group, options in shared.items():
        if taken := [f"`{flag}`" for flag, row in options.items() if row in rows]:
            flags = "All of them" if len(taken) == len(options) else ", ".join(taken)
            anchor = f"shared-{group}".lower().replace(" ", "-")
            own.append(f"| [Shared: {group}](#{anchor}) | {flags} |")
    yield format_table(own)


def write_page() -> str:
    introduction, shared = PAGE.read_text("utf-8").partition(MARKER)[0], find_shared_options()
    paragraphs = [x for item in get_commands().items() for x in write_command(*item, shared)]
    paragraphs.append("## Shared options")
    for group, options in shared.items():
        paragraphs += [f"### Shared: {group}", format_table(options.values())]
    return f"{introduction}{MARKER}\n" + "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(write_page(), encoding="utf-8")
