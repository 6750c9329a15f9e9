"""Our adjustments to Typer's commands: the form of --help, and flags that are repeated."""

from collections import defaultdict
from itertools import takewhile
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from mxinspect.errors import UsageError
from mxinspect.notices import log
from mxinspect.spelling import running_command


class PlainGroup(TyperGroup):
    """The group of all commands, with no Python types in its --help."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_python_types(super().get_params(ctx))


class Command(TyperCommand):
    """A command with plain --help, which notices when a flag is given more than once."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_python_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the words of the usage line, without extra brackets around the arguments."""
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, but first warn of a repeated flag and refuse a repeated --layer."""
        for flag, values in self._collect_flag_values(args).items():
            if len(set(values)) > 1 and not ctx.resilient_parsing:
                if flag == "--layer":  # other commands do take several
                    raise UsageError(f"{self.name} takes one --layer. Run it once for each layer.")
                log.warning("%s is given %d times; only the last counts.", flag, len(values))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Run the command, with messages that name its flags and not Python's arguments."""
        with running_command(frozenset(self._map_flags())):
            return super().invoke(ctx)

    def _map_flags(self) -> dict[str, TyperOption]:
        options = (each for each in self.params if isinstance(each, TyperOption))
        return {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}

    def _collect_flag_values(self, args: list[str]) -> dict[str, list[str]]:
        """Return all the values given to each single-valued flag. Typer keeps only the last."""
        by_flag, values = self._map_flags(), defaultdict(list)
        words = takewhile(lambda word: word != "--", args)
        for word in words:
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            if not (option := by_flag.get(flag)):
                continue
            if option.is_flag:
                value = flag
            else:
                value = next(words, "") if word == flag else word[len(flag) :].removeprefix("=")
            if not option.multiple:
                values["/".join([max(option.opts, key=len), *option.secondary_opts])].append(value)
        return values


def _hide_python_types(parameters: list[Any]) -> list[Any]:
    """Stop newer versions of Typer from showing <bool> or <list[str]> in --help."""
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
    return parameters
