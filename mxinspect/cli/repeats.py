"""A flag that takes one value never drops a second one in silence."""

from copy import copy
from typing import Any

from typer.core import TyperOption

from mxinspect.cli.help import PlainCommand
from mxinspect.errors import UsageError
from mxinspect.notices import log


class Command(PlainCommand):
    """The last value wins, as scripts that override a flag expect, but for --layer."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            for flag, values in self._repeats(ctx, args).items():
                if flag == "--layer":  # other commands do take several
                    raise UsageError(f"{self.name} takes one --layer. Run it once for each.")
                log.warning("%s is given %d times; only the last counts.", flag, len(values))
        return super().parse_args(ctx, args)

    def _repeats(self, ctx: Any, args: list[str]) -> dict[str, list[Any]]:
        """The flags with conflicting values, found by parsing as if each took many."""
        greedy, flags = copy(self), {}
        greedy.params = [copy(parameter) for parameter in self.params]
        for option in greedy.params:
            if isinstance(option, TyperOption) and not option.multiple:
                option.multiple = True
                flags[option.name] = "/".join([max(option.opts, key=len), *option.secondary_opts])
        given = greedy.make_parser(ctx).parse_args(list(args))[0]
        return {
            flags[name]: values
            for name, values in given.items()
            if name in flags and isinstance(values, list) and len(set(values)) > 1
        }
