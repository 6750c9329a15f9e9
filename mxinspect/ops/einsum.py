"""Einstein summation, as a chain of batched matrix products."""

import math
import re
from collections.abc import Sequence

from mxinspect.ops.base import Target, check_supported, operator
from mxinspect.ops.joining import Variadic
from mxinspect.ops.shapes import broadcast, require
from mxinspect.program.builder import Value
from mxinspect.types import Shape

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_UNNAMED = "9876543210"  # labels for the axes of an ellipsis, which line up from the right


@operator("_npi_einsum")
class Einsum(Variadic):
    subscripts: str

    ignored_attrs = ("optimize",)
    summary_attrs = ("subscripts",)

    def parse_subscripts(self, shapes: Sequence[Shape]) -> tuple[list[str], str]:
        """Return one letter for each axis of each input, and for each axis of the output."""
        written, arrow, result = self.subscripts.replace(" ", "").partition("->")
        terms = written.split(",")
        valid = len(self.subscripts) < 1000 and all(map(_TERM.fullmatch, (*terms, result)))
        require(valid and len(terms) == len(shapes), "the subscripts need one term per input")
        pairs = zip(terms, shapes, strict=True)
        ellipsis_ranks = [len(shape) - len(term.replace(".", "")) for term, shape in pairs]
        terms = list(map(_expand_ellipsis, terms, ellipsis_ranks))
        require([*map(len, terms)] == [*map(len, shapes)], "the subscripts must name every axis")
        if not arrow:
            unrepeated = sorted(x for x in written if x.isalpha() and written.count(x) == 1)
            result = "..." + "".join(unrepeated)
        result = _expand_ellipsis(result, max(ellipsis_ranks))
        known = len(set(result)) == len(result) and set(result) <= set("".join(terms))
        require(known, "each axis of the result must come from an input, once")
        return terms, result

    def get_subscript_sizes(self, shapes: Sequence[Shape]) -> dict[str, int]:
        found: dict[str, int] = {}
        for term, shape in zip(self.parse_subscripts(shapes)[0], shapes, strict=True):
            for label, size in zip(term, shape, strict=True):
                (found[label],) = broadcast((found.get(label, 1),), (size,))
        return found

    def infer_shape(self, *shapes: Shape) -> Shape:
        sizes = self.get_subscript_sizes(shapes)
        return tuple(sizes[label] for label in self.parse_subscripts(shapes)[1])

    def multiply_adds(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(self.get_subscript_sizes(inputs).values()) if len(inputs) > 1 else 0

    def lower(self, out: Target, *operands: Value) -> Value:
        shapes = [operand.shape for operand in operands]
        (terms, result), sizes = self.parse_subscripts(shapes), self.get_subscript_sizes(shapes)
        check_supported(all(len(set(term)) == len(term) for term in terms), "a diagonal in einsum")

        def group_axes(value: Value, term: str, *groups: str) -> Value:
            """Merge each group of labels into one axis, and sum over the labels in no group."""
            wanted = "".join(groups)
            rest = [axis for axis, label in enumerate(term) if label not in wanted]
            summed = value.expand([sizes[label] for label in term]).reduce("ReduceSum", rest)
            moved = summed.transpose([*map(term.index, wanted), *rest])
            return moved.reshape([math.prod(sizes[label] for label in group) for group in groups])

        total, total_labels = operands[0], terms[0]
        for index, term in enumerate(terms[1:], 1):
            needed = result + "".join(terms[index + 1 :])
            stack = "".join(x for x in total_labels if x in term and x in needed)
            depth = "".join(x for x in total_labels if x in term and x not in needed)
            rows = "".join(x for x in total_labels if x not in term and x in needed)
            columns = "".join(x for x in term if x not in total_labels and x in needed)
            right = group_axes(operands[index], term, stack, depth, columns)
            product = group_axes(total, total_labels, stack, rows, depth).op("MatMul", right)
            total_labels = stack + rows + columns
            total = product.reshape([sizes[label] for label in total_labels])
        return group_axes(total, total_labels, *result)


def _expand_ellipsis(term: str, count: int) -> str:
    return term.replace("...", _UNNAMED[len(_UNNAMED) - count :])
