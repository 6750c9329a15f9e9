"""Declaring flags, singly or as a group that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from typer import Option

Text = str | None


def option(panel: str, help_text: str, *names: str, metavar: str | None = None) -> Any:
    """Declare a flag that --help shows in the given panel."""
    return Option(*names, help=help_text, metavar=metavar, rich_help_panel=panel)


@dataclass(frozen=True)
class Group:
    """Marks a parameter that expands into the flags of `parse`, and receives its result."""

    parse: Callable[..., Any]


def expand_flag_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a command so that Typer sees each Group parameter as its individual flags."""
    groups, flags = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        marks = getattr(parameter.annotation, "__metadata__", ())
        if marks and isinstance(marks[0], Group):
            groups[name] = expand_flag_groups(marks[0].parse)
            flags += inspect.signature(groups[name]).parameters.values()
        else:
            flags.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command, updated=())
    def call_with_groups(**given: Any) -> Any:
        parsed = {
            name: parse(**{flag: given.pop(flag) for flag in inspect.signature(parse).parameters})
            for name, parse in groups.items()
        }
        return command(**given, **parsed)

    call_with_groups.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call_with_groups
