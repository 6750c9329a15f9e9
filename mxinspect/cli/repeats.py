"""Reporting a flag that takes one value but is given several."""

from collections import defaultdict
from itertools import takewhile
from typing import Any

from typer.core import TyperOption

from mxinspect.cli.help import PlainCommand
from mxinspect.errors import UsageError
from mxinspect.notices import log


class Command(PlainCommand):
    """Warns of a repeated flag, whose last value wins, and refuses a repeated --layer."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for flag, values in self._collect_flag_values(args).items():
            if len(set(values)) > 1 and not ctx.resilient_parsing:
                if flag == "--layer":  # other commands do take several
                    raise UsageError(f"{self.name} takes one --layer. Run it once for each.")
                log.warning("%s is given %d times; only the last counts.", flag, len(values))
        return super().parse_args(ctx, args)

    def _collect_flag_values(self, args: list[str]) -> dict[str, list[str]]:
        """Return all the values given to each single-valued flag. Typer keeps only the last."""
        options = [each for each in self.params if isinstance(each, TyperOption)]
        by_flag = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
        values = defaultdict(list)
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
