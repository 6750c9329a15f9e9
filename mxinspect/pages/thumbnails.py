"""Small pictures of an image and of feature maps, as `data:` addresses."""

import base64
import io
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mxinspect.pictures.activations import find_strongest_channels
from mxinspect.types import Array

MAPS_PER_LAYER = 7
_IMAGE_SIDE = 320
_LEVELS = 64
_VIRIDIS = cv2.applyColorMap(np.linspace(0, 255, _LEVELS).astype(np.uint8), cv2.COLORMAP_VIRIDIS)


def encode_image(pixels: Array) -> str:
    """Encode an RGB or grey image. A small one is enlarged by repeating its pixels."""
    factor = max(1, _IMAGE_SIDE // max(pixels.shape[:2]))
    enlarged = pixels.repeat(factor, axis=0).repeat(factor, axis=1)
    image = Image.fromarray(enlarged[..., 0] if enlarged.shape[2] == 1 else enlarged)
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    return _encode_png(image)


def encode_maps(maps: Array, most_pixels: int) -> dict[str, Any]:
    """Encode the strongest of some finite maps side by side, each on its own scale."""
    maps = maps.astype(np.float64)
    channels = find_strongest_channels(maps, MAPS_PER_LAYER)
    height, width = maps.shape[1:]
    scale = min(1, (most_pixels / (height * width)) ** 0.5)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    tiles = []
    for channel in channels:
        tile = cv2.resize(maps[channel], size, interpolation=cv2.INTER_AREA)
        spread = np.ptp(tile) if np.ptp(maps[channel]) else 0  # resizing adds rounding errors
        tiles.append((tile - tile.min()) / (spread or np.inf) * (_LEVELS - 1))
    image = Image.fromarray(np.hstack(tiles).round().astype(np.uint8))
    image.putpalette(_VIRIDIS[..., ::-1].tobytes())
    return {"picture": _encode_png(image), "channels": channels.tolist(), "aspect": width / height}


def _encode_png(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
