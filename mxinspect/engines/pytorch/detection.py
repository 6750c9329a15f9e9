"""ONNX's operators on boxes."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

# Suppression settles this many boxes at a time, which bounds its tables of overlaps.
_BLOCK = 512


def non_max_suppression(
    boxes: Tensor, scores: Tensor, most: Sequence[int], overlap: float, least_score: float
) -> Tensor:
    """Rows of an image, a class and a box. Boxes give their lower corner first."""
    chosen = [torch.zeros((0, 3), dtype=torch.int64, device=boxes.device)]
    eligible = scores > least_score
    for image, kind in eligible.any(2).nonzero().tolist():
        found = eligible[image, kind].nonzero()[:, 0]
        found = found[scores[image, kind, found].argsort(descending=True, stable=True)]
        kept = _survivors(boxes[image], found, overlap, most[0])
        chosen.append(torch.stack([kept * 0 + image, kept * 0 + kind, kept], 1))
    return torch.cat(chosen)


def _survivors(boxes: Tensor, ranked: Tensor, overlap: float, most: int) -> Tensor:
    kept = ranked[:0]
    for block in torch.split(ranked, _BLOCK):
        block = block[~(_overlaps(boxes[kept], boxes[block]) > overlap).any(0)]
        beats = (_overlaps(boxes[block], boxes[block]) > overlap).triu(1)
        # Each round settles at least one more box, and in practice a few settle them all.
        alive = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(alive, left := ~beats[alive].any(0)):
            alive = left
        kept = torch.cat([kept, block[alive]])
        if len(kept) >= most:
            break
    return kept[:most]


def _overlaps(these: Tensor, those: Tensor) -> Tensor:
    left, top, right, bottom = these[:, None].unbind(2)
    x1, y1, x2, y2 = those.T.contiguous().unbind()
    width = (right.minimum(x2) - left.maximum(x1)).relu()
    shared = width * (bottom.minimum(y2) - top.maximum(y1)).relu()
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    """Each bin is a weighted sum of pixels, which is what a bag of embeddings computes."""
    height, width = x.shape[2:]
    start, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    if coordinate_transformation_mode == "half_pixel":
        start = start - 0.5
    else:
        size = size.clamp(min=1)
    columns, across = _taps(start[:, 0], size[:, 0], output_width, sampling_ratio, width)
    rows, down = _taps(start[:, 1], size[:, 1], output_height, sampling_ratio, height)
    rows = (rows + images[:, None, None] * height) * width
    pixels = rows[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = down[:, :, None, :, None] * across[:, None, :, None, :]
    bags, weights = (each.flatten(0, 2).flatten(1) for each in (pixels, weights))
    sums = functional.embedding_bag(bags, _pixels(x), mode="sum", per_sample_weights=weights)
    return sums.reshape(*pixels.shape[:3], x.shape[1]).permute(0, 3, 1, 2)


def _taps(start: Tensor, size: Tensor, bins: int, ratio: int, limit: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin reads and their weights: (boxes, bins, taps)."""
    step = _divided(size, bins)[:, None, None]
    counts = torch.full_like(step, ratio) if ratio else step.ceil().nan_to_num(0, 0).clamp(min=0)
    samples = torch.arange(ratio or max(1, int(counts.max())), device=start.device)
    shares = (samples < counts) / counts.clamp(min=1)
    at = start[:, None, None] + torch.arange(bins, device=start.device)[:, None] * step
    at = at + (samples + 0.5) * step / counts.clamp(min=1)
    shares = shares * ((at >= -1) & (at <= limit))
    at = at.nan_to_num().clamp(0, limit - 1)
    low = at.long()
    pixels = torch.cat([low, (low + 1).clamp(max=limit - 1)], 2)
    return pixels, torch.cat([shares * (1 - (at - low)), shares * (at - low)], 2)


def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int]) -> Tensor:
    """Boxes are in whole pixels. Every bin steps through its window at once."""
    image, x1, y1, x2, y2 = rois.long().T
    height, width = x.shape[2:]
    top, tall = (each[:, :, None] for each in _windows(y1, y2, pooled_shape[0], height))
    left, wide = (each[:, None, :] for each in _windows(x1, x2, pooled_shape[1], width))
    is_empty = (tall <= 0) | (wide <= 0)
    first = (image[:, None, None] * height + top) * width + left
    pixels = _pixels(x)

    def read(down: int, across: int) -> Tensor:
        offsets = (tall - 1).clamp(max=down) * width + (wide - 1).clamp(max=across)
        return pixels[(first + offsets).masked_fill(is_empty, 0)]

    highest = read(0, 0)
    for down, across in product(range(int(tall.max())), range(int(wide.max()))):
        highest = highest.maximum(read(down, across))
    return highest.masked_fill(is_empty[..., None], 0).permute(0, 3, 1, 2)


def _windows(first: Tensor, last: Tensor, bins: int, limit: int) -> tuple[Tensor, Tensor]:
    """Along one axis, where each bin starts and how long it is: (boxes, bins)."""
    step = _divided((last - first + 1).clamp(min=1).float(), bins)
    edges = step[:, None] * torch.arange(bins + 1, device=first.device)
    start = (edges[:, :-1].floor().long() + first[:, None]).clamp(0, limit)
    return start, (edges[:, 1:].ceil().long() + first[:, None]).clamp(0, limit) - start


def _divided(sizes: Tensor, bins: int) -> Tensor:
    """A GPU multiplies by a plain number's reciprocal, and so can miss a whole quotient."""
    return sizes / torch.full_like(sizes, bins)


def _pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1]).contiguous()
