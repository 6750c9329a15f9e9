"""Showing text that came from a user's files."""


def escape_controls(text: str) -> str:
    """Return `text` with its unprintable characters written as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
