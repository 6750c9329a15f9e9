"""`FailureLimit`: how many inputs may fail before a whole run counts as failed."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from mxinspect.errors import InputError, UsageError
from mxinspect.spelling import option
from mxinspect.text import format_count


@dataclass(frozen=True)
class FailureLimit:
    """A number of inputs, or a percentage of them. By default, half of them may fail."""

    amount: Fraction = Fraction(50)
    is_percentage: bool = True

    @classmethod
    def parse(cls, max_failed: int | str | None = None, strict: bool = False) -> Self:
        """Read a limit such as 10 or "2.5%". `strict` means a limit of 0."""
        if max_failed is None:
            return cls(Fraction(0), is_percentage=False) if strict else cls()
        if strict:
            raise UsageError(
                f"{option('--strict', True)} is the same as {option('--max-failed', 0)}. "
                "Pass only one of them."
            )
        text = str(max_failed).strip()
        if re.fullmatch(r"[0-9]+", text):
            return cls(Fraction(text), is_percentage=False)
        if re.fullmatch(r"[0-9]*\.?[0-9]+ ?%", text) and (share := Fraction(text[:-1])) <= 100:
            return cls(share)
        raise UsageError(
            f"{option('--max-failed')} takes a number of inputs such as 10, or a percentage such "
            f"as 5%, not {text}."
        )

    def check(self, failed: int, total: int) -> None:
        """Raise an InputError if too many of the inputs failed."""
        if failed > (self.amount * total / 100 if self.is_percentage else self.amount):
            limit = f"{float(self.amount):,.10g}{'%' if self.is_percentage else ''}"
            excess = f", which is more than the limit of {limit}" if self.amount else ""
            raise InputError(f"{failed:,} of {format_count(total, 'input')} failed{excess}.")
