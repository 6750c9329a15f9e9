"""Putting counts, and text that came from a user's files, into messages."""

from collections.abc import Sequence


def escape_controls(text: str) -> str:
    """Return `text` with its unprintable characters written as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_count(count: int, noun: str) -> str:
    """Return a number with its noun, as in "1 row" or "1,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_choices(choices: Sequence[str]) -> str:
    """Return alternatives as in "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
