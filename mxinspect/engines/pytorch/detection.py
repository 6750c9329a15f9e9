"""ONNX's operators on boxes. Exported source copies these functions."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

# Suppression handles this many boxes at a time, which limits the size of its IoU tables.
_BLOCK = 512


def non_max_suppression(
    boxes: Tensor, scores: Tensor, max_boxes: Sequence[int], max_iou: float, min_score: float
) -> Tensor:
    """Return a row of (image, class, box) indices for each kept box. Boxes are x1, y1, x2, y2.

    Each image's class is a group. Small groups are handled together, so a GPU is seldom waited for.
    """
    found = (scores > min_score).nonzero()
    found = found[scores[found.unbind(1)].argsort(descending=True, stable=True)]
    groups, order = (found[:, 0] * scores.shape[1] + found[:, 1]).sort(stable=True)
    found = found[order]
    corners = boxes[found[:, 0], found[:, 2]]
    sizes = [0]
    for size in torch.unique_consecutive(groups, return_counts=True)[1].tolist():
        if sizes[-1] and sizes[-1] + size > _BLOCK:
            sizes.append(0)
        sizes[-1] += size
    parts = torch.split(torch.arange(len(found), device=boxes.device), sizes)
    kept = torch.cat([_suppress_boxes(corners, groups, x, max_iou, max_boxes[0]) for x in parts])
    groups = groups[kept]
    places = torch.arange(len(kept), device=boxes.device) - torch.searchsorted(groups, groups)
    return found[kept[places < max_boxes[0]]]


def _suppress_boxes(
    boxes: Tensor, groups: Tensor, ranked: Tensor, max_iou: float, enough: int
) -> Tensor:
    """Return the indices in `ranked` whose boxes overlap no better, kept box of their group.

    `ranked` is either one block, or one group, whose search ends once `enough` boxes are kept.
    """
    kept = ranked[:0]
    for block in torch.split(ranked, _BLOCK):
        if len(kept):
            block = block[~(_compute_iou(boxes[kept], boxes[block]) > max_iou).any(0)]
        overlaps = _compute_iou(boxes[block], boxes[block]) > max_iou
        beats = (overlaps & (groups[block, None] == groups[block])).float().triu(1)
        # Each round decides at least one more box. In practice a few rounds decide them all.
        alive = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(alive, left := alive.float() @ beats == 0):
            alive = left
        kept = torch.cat([kept, block[alive]])
        if len(kept) >= enough:
            break
    return kept


def _compute_iou(these: Tensor, those: Tensor) -> Tensor:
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
    """Average bilinear samples in each bin of each box, as a weighted sum by `embedding_bag`."""
    height, width = x.shape[2:]
    start, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    if coordinate_transformation_mode == "half_pixel":
        start = start - 0.5
    else:
        size = size.clamp(min=1)
    columns, across = _sample_bins(start[:, 0], size[:, 0], output_width, sampling_ratio, width)
    rows, down = _sample_bins(start[:, 1], size[:, 1], output_height, sampling_ratio, height)
    rows = (rows + images[:, None, None] * height) * width
    pixels = rows[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = down[:, :, None, :, None] * across[:, None, :, None, :]
    bags, weights = (each.flatten(0, 2).flatten(1) for each in (pixels, weights))
    table = _flatten_pixels(x)
    sums = functional.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
    return sums.reshape(*pixels.shape[:3], x.shape[1]).permute(0, 3, 1, 2)


def _sample_bins(
    start: Tensor, size: Tensor, bins: int, ratio: int, limit: int
) -> tuple[Tensor, Tensor]:
    """Return the pixels that each bin reads along one axis, and their weights: (boxes, bins, n)."""
    step = _divide_exactly(size, bins)[:, None, None]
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
    """Return the maximum in each bin of each box. Boxes are in whole pixels."""
    image, x1, y1, x2, y2 = rois.long().T
    height, width = x.shape[2:]
    top, tall = (each[:, :, None] for each in _locate_bins(y1, y2, pooled_shape[0], height))
    left, wide = (each[:, None, :] for each in _locate_bins(x1, x2, pooled_shape[1], width))
    is_empty = (tall <= 0) | (wide <= 0)
    first = (image[:, None, None] * height + top) * width + left
    pixels = _flatten_pixels(x)

    def read_pixels(down: int, across: int) -> Tensor:
        offsets = (tall - 1).clamp(max=down) * width + (wide - 1).clamp(max=across)
        return pixels[(first + offsets).masked_fill(is_empty, 0)]

    highest = read_pixels(0, 0)
    for down, across in product(range(int(tall.max())), range(int(wide.max()))):
        highest = highest.maximum(read_pixels(down, across))
    return highest.masked_fill(is_empty[..., None], 0).permute(0, 3, 1, 2)


def _locate_bins(first: Tensor, last: Tensor, bins: int, limit: int) -> tuple[Tensor, Tensor]:
    """Return where each bin starts along one axis, and its length: (boxes, bins)."""
    step = _divide_exactly((last - first + 1).clamp(min=1).float(), bins)
    edges = step[:, None] * torch.arange(bins + 1, device=first.device)
    start = (edges[:, :-1].floor().long() + first[:, None]).clamp(0, limit)
    return start, (edges[:, 1:].ceil().long() + first[:, None]).clamp(0, limit) - start


def _divide_exactly(sizes: Tensor, bins: int) -> Tensor:
    """Divide by a tensor, as a GPU would multiply by a number's reciprocal and round wrongly."""
    return sizes / torch.full_like(sizes, bins)


def _flatten_pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1]).contiguous()
