"""Finding, by trial, the few steps in which int8 loses most."""

from collections.abc import Callable, Collection
from itertools import chain

from mxinspect.program.passes.quantise import integer_steps, quantised_values
from mxinspect.program.program import Program

_MOST_SPLITS = 16
# With more of its steps in fp32, int8 would be no faster.
_LARGEST_SHARE_SPARED = 1 / 3


def values_to_round(
    program: Program, loss: Callable[[Collection[str]], float], allowed: float
) -> list[str]:
    """As many as keep within `allowed`, if a short search finds how. `loss` tries some.

    The stretch of steps that loses most for its length is halved, and halved again, until it is
    one step. That is spared, and the search goes on among the other stretches.
    """
    ends = tuple(integer_steps(program).values())
    exact, rounded = set[str](), quantised_values(program)
    remaining, splits = loss(rounded), 0
    losses = {ends: remaining}
    while losses and remaining > allowed:
        worst = max(losses, key=lambda stretch: losses[stretch] / len(stretch))
        del losses[worst]
        if len(worst) == 1:
            wider = exact.union(*worst)
            if sum(not wider.isdisjoint(pair) for pair in ends) <= _LARGEST_SHARE_SPARED * len(
                ends
            ):
                exact, rounded = wider, quantised_values(program, wider)
                remaining = loss(rounded)
        elif (splits := splits + 1) <= _MOST_SPLITS:
            for half in worst[: len(worst) // 2], worst[len(worst) // 2 :]:
                losses[half] = loss(set(chain(*half)) - exact)
    return rounded
