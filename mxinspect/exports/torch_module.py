"""`Model.to_torch`: a model as an ordinary torch.nn.Module."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from mxinspect.checkpoint.view import View
from mxinspect.engines.network import Network
from mxinspect.errors import DeviceError, LayerError, install_hint
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.notices import log
from mxinspect.planning.cut import Cut
from mxinspect.planning.row_layout import find_row_layouts
from mxinspect.types import ShapeOption

if TYPE_CHECKING:
    import torch


def to_torch(view: View, shape: ShapeOption = None) -> torch.nn.Module:
    """Return a model as a torch module for inputs of `shape`. Only the batch size may vary."""
    if not find_spec("torch"):
        raise DeviceError(f"to_torch needs PyTorch; {install_hint('torch')}.")
    from mxinspect.engines.pytorch.module import MxnetModule

    cut = Cut(view, None, shape)
    network = cut.bind()
    for found in cut.inputs:
        if found.origin is not Origin.GIVEN:
            assumed = f"{found.name} has the shape {found.shape} ({found.origin})"
            log.warning("Assuming that %s. Override it with to_torch(shape=...).", assumed)
    if network.unsupported_reason:
        raise network.unsupported_reason
    return MxnetModule(network, find_row_axes(network))


def find_row_axes(network: Network) -> list[int] | None:
    """Return each output's batch axis, if the batch size is fixed and rows are independent."""
    if {feed.rows for feed in network.feeds.values()} == {network.fixed_rows}:
        try:
            return [layout.axis for layout in find_row_layouts(network).values()]
        except LayerError:
            log.warning("This graph takes only batches of %d.", network.fixed_rows)
    return None
