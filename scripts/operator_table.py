"""Rewrite the table in docs/operators.md from the registry: python scripts/operator_table.py"""

from collections import defaultdict
from pathlib import Path

from mxinspect.ops.base import REGISTRY

PAGE = Path(__file__).parent.parent / "docs/operators.md"
MARKER = "<!-- Written by scripts/operator_table.py from here on. -->\n"


def table() -> str:
    """One row for each module of mxinspect.ops that registers operators."""
    families = defaultdict(lambda: ([], []))
    for entry in set(REGISTRY.values()):
        family = entry.kind.__module__.rpartition(".")[2]
        is_lowered = entry.kind.__new__(entry.kind).is_lowered  # no setting bears on it
        families[family][not is_lowered].append(entry.name)

    def cell(names: list[str]) -> str:
        ordered = sorted(names, key=lambda name: (name.startswith("_np"), name.lstrip("_").lower()))
        return " ".join(f"`{name}`" for name in ordered)

    rows = [
        f"| {family.capitalize()} | {cell(lowered)} | {cell(others)} |"
        for family, (lowered, others) in sorted(families.items())
    ]
    lowered, others = (sum(map(len, column)) for column in zip(*families.values(), strict=True))
    head = [f"| Family | Lowered ({lowered}) | Shapes only ({others}) |", "|---|---|---|"]
    return "\n".join([*head, *rows])


def page() -> str:
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{introduction}{MARKER}\n{table()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
