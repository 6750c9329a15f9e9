"""Making Python identifiers from names that may be any text."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable

_LONGEST = 60


def make_identifier(text: str) -> str:
    stem = re.sub("[^A-Za-z0-9_]+", "_", text)[-_LONGEST:].strip("_")
    return stem if stem[:1].isalpha() else f"layer_{stem}".rstrip("_")


class Names:
    """Gives out each identifier once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*keyword.kwlist, *reserved}
        self._repeats = Counter[str]()

    def take(self, text: str) -> str:
        """Return a new identifier like `text`. Unlike a placeholder, it starts with a letter."""
        name = stem = make_identifier(text)
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem] + 1}"
        self._taken.add(name)
        return name
