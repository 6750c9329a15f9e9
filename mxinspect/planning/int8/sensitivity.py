"""Finding, by trial, the few steps in which int8 loses most."""

from collections.abc import Callable, Collection
from itertools import chain

from mxinspect.program.passes.quantise import find_integer_steps, list_quantised_values
from mxinspect.program.program import Program

_MOST_SPLITS = 16
# With more of its steps in fp32, int8 would be no faster.
_LARGEST_SHARE_SPARED = 1 / 3


def choose_values_to_round(
    program: Program, loss: Callable[[Collection[str]], float], allowed: float
) -> list[str]:
    """Return as many values to round as keep the loss within `allowed`, by a short search.

    `loss` measures the effect of rounding some values. The stretch of steps that loses most for
    its length is halved until it is one step, which stays in fp32. Then the search goes on.
    """
    ends = tuple(find_integer_steps(program).values())
    exact, rounded = set[str](), list_quantised_values(program)
    remaining, splits = loss(rounded), 0
    losses = {ends: remaining}
    while losses and remaining > allowed:
        worst = max(losses, key=lambda stretch: losses[stretch] / len(stretch))
        del losses[worst]
        if len(worst) == 1:
            wider = exact.union(*worst)
            spared = sum(not wider.isdisjoint(pair) for pair in ends)
            if spared <= _LARGEST_SHARE_SPARED * len(ends):
                exact, rounded = wider, list_quantised_values(program, wider)
                remaining = loss(rounded)
        elif (splits := splits + 1) <= _MOST_SPLITS:
            for half in worst[: len(worst) // 2], worst[len(worst) // 2 :]:
                losses[half] = loss(set(chain(*half)) - exact)
    return rounded
