"""Turning rows that hold NaN or infinity into failed inputs."""

import numpy as np

from mxinspect.engines.not_finite import find_first_not_finite
from mxinspect.inputs.input_warnings import InputWarning
from mxinspect.inputs.types import Reason
from mxinspect.planning.plan import Plan
from mxinspect.planning.splitters import Piece
from mxinspect.planning.stacks import Stacked


def fail_rows_not_finite(stacked: Stacked) -> Piece | None:
    """Fail each input of the batch that holds NaN or infinity, or that gave a row which does.

    Return the first piece that was finite itself but whose row was not, if there is one.
    """
    batch = stacked.batch
    # Some engines would turn an input's NaN into plausible numbers.
    bad_inputs = [x for x, warning in batch.warnings.items() if warning is InputWarning.NOT_FINITE]
    is_bad_input = np.isin(batch.owners, bad_inputs)
    is_bad = is_bad_input.copy()
    for rows in batch.features.values():
        is_bad |= ~np.isfinite(rows).all(axis=tuple(range(1, rows.ndim)))
    if not is_bad.any():
        return None
    example = next(map(stacked.get_piece, np.flatnonzero(is_bad & ~is_bad_input)), None)
    owners, keep = np.array(batch.owners), np.ones(len(is_bad), bool)
    for row in np.flatnonzero(is_bad):
        position = batch.owners[row]
        batch.failures[position] = Reason.NOT_FINITE
        start = row if position in batch.spans else 0  # a video keeps its earlier rows
        keep[start:] &= owners[start:] != position
    batch.keep_rows(keep)
    return example


def explain_not_finite(plan: Plan, piece: Piece, engine: str) -> str:
    """Return a message that names the layer in which a piece's row stops being finite."""
    found = f"The row of {piece.input_id!r} holds NaN or infinity"
    for fed in plan.prepare_passes(plan.stack_pieces([piece])):
        if layer := find_first_not_finite(plan.network, fed, engine):
            return f"{found}, which first arises in {layer}. Check the preprocessing."
    return (
        f"{found} with this engine in {plan.precision.name}, but not in an unoptimised fp32 run. "
        "Run `mxinspect verify` to find the layer where they differ."
    )
