"""`Model.to_torch`: a model as an ordinary torch.nn.Module."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from mxinspect.engines.base import EngineOptions
from mxinspect.engines.placement import engine_class
from mxinspect.errors import DeviceError, LayerError, install_hint
from mxinspect.extraction.binding import Cut
from mxinspect.extraction.rows import find_rows
from mxinspect.findings.inputs import Origin
from mxinspect.model import Model
from mxinspect.notices import log
from mxinspect.types import ShapeOption

if TYPE_CHECKING:
    import torch


def to_torch(model: Model, shape: ShapeOption = None) -> torch.nn.Module:
    """`shape` is the input's, or a dict of them by name. Only the batch size may vary later."""
    if not find_spec("torch"):
        raise DeviceError(f"to_torch needs PyTorch; {install_hint('torch')}.")
    from mxinspect.engines.pytorch.module import MxnetModule

    cut = Cut(model, None, shape)
    network = cut.bind()
    for found in cut.inputs:
        if found.origin is not Origin.GIVEN:
            assumed = f"{found.name} has the shape {found.shape} ({found.origin})"
            log.warning("Assuming that %s; to_torch(shape=...) overrides it.", assumed)
    if network.obstacle:
        raise network.obstacle

    row_axes = None
    if {feed.rows for feed in network.feeds.values()} == {network.fixed_rows}:
        try:
            layouts = find_rows(
                network, lambda: engine_class("torch")(network, "cpu", EngineOptions())
            )
            row_axes = {name: layout.axis for name, layout in layouts.items()}
        except LayerError:
            log.warning("This graph takes only batches of %d.", network.fixed_rows)
    return MxnetModule(network, row_axes)
