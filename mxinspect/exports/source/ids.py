"""Finding the inputs that are ids, such as tokens: floats in MXNet, and integers in torch."""

from collections.abc import Iterator

from mxinspect.exports.source.scope import Scope
from mxinspect.graph.graph import walk
from mxinspect.program.program import Step

_REARRANGING = ("Identity", "Reshape", "Transpose")
_SELECTING = ("Gather", "Slice")


def find_id_inputs(scope: Scope) -> dict[str, bool]:
    """Return the float inputs that embeddings look up, and whether each has other uses too.

    An input of which only some columns are looked up may have real numbers in the others.
    """
    found = {}
    for name in (x for x in scope.program.inputs if scope.dtype(x) == "float32"):
        uses = list(_list_uses(scope, name, (*_REARRANGING, *_SELECTING)))
        if uses and all(_is_lookup(scope, step) for step in uses):
            found[name] = False
        elif any(_is_lookup(scope, step) for step in _list_uses(scope, name, _REARRANGING)):
            found[name] = True
    return found


def _list_uses(scope: Scope, value: str, passed: tuple[str, ...]) -> Iterator[Step | None]:
    """Yield the steps that read a value, directly or through `passed`, and None for a result."""
    program = scope.program

    def passes_on(step: Step, source: str) -> bool:
        return step.op in passed and step.inputs[0] == source

    for each in walk([value], lambda x: [s.output for s in program.readers[x] if passes_on(s, x)]):
        yield from (s for s in program.readers[each] if not passes_on(s, each) and s.op != "Shape")
        if each in program.outputs.values():
            yield None


def _is_lookup(scope: Scope, step: Step | None) -> bool:
    if step is None or step.op != "Cast":
        return False
    return "embedding" in scope.nodes[step.layer].op.lower()
