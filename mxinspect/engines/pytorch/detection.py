"""ONNX's operators on boxes.

Exported source copies these functions, so TorchScript must be able to compile them.
"""

import torch
from torch import Tensor
from torch.nn import functional


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: list[int],
    max_iou: float,
    min_score: float,
    at_once: int = 512,
) -> Tensor:
    """Return a row of (image, class, box) indices for each kept box. Boxes are x1, y1, x2, y2.

    Each image's class is a group. Small groups are handled together, so a GPU is seldom waited for.
    At most `at_once` boxes are handled at a time, which limits the size of the IoU tables.
    """
    found = (scores > min_score).nonzero()
    found = found[
        scores[found[:, 0], found[:, 1], found[:, 2]].argsort(descending=True, stable=True)
    ]
    groups, order = (found[:, 0] * scores.shape[1] + found[:, 1]).sort(stable=True)
    found = found[order]
    corners = boxes[found[:, 0], found[:, 2]]
    counts: list[int] = torch.unique_consecutive(groups, return_counts=True)[1].tolist()
    sizes = [0]
    for size in counts:
        if sizes[-1] > 0 and sizes[-1] + size > at_once:
            sizes.append(0)
        sizes[-1] += size
    parts = torch.split(torch.arange(len(found), device=boxes.device), sizes)
    kept = torch.cat(
        [_suppress_boxes(corners, groups, x, max_iou, max_boxes[0], at_once) for x in parts]
    )
    groups = groups[kept]
    places = torch.arange(len(kept), device=boxes.device) - torch.searchsorted(groups, groups)
    return found[kept[places < max_boxes[0]]]


def _suppress_boxes(
    boxes: Tensor, groups: Tensor, ranked: Tensor, max_iou: float, enough: int, at_once: int
) -> Tensor:
    """Return the indices in `ranked` whose boxes overlap no better, kept box of their group.

    `ranked` is either one block, or one group, whose search ends once `enough` boxes are kept.
    """
    kept = ranked[:0]
    for block in torch.split(ranked, at_once):
        if len(kept) > 0:
            block = block[~(_compute_iou(boxes[kept], boxes[block]) > max_iou).any(0)]
        overlaps = _compute_iou(boxes[block], boxes[block]) > max_iou
        beats = (overlaps & (groups[block, None] == groups[block])).float().triu(1)
        # Each round decides at least one more box. In practice a few rounds decide them all.
        alive, left = torch.ones_like(block, dtype=torch.bool), beats.sum(0) == 0
        while not torch.equal(alive, left):
            alive, left = left, left.float() @ beats == 0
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
    bags, weights = pixels.flatten(0, 2).flatten(1), weights.flatten(0, 2).flatten(1)
    table = _flatten_pixels(x)
    sums = functional.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
    return sums.reshape(pixels.shape[:3] + x.shape[1:2]).permute(0, 3, 1, 2)


def _sample_bins(
    start: Tensor, size: Tensor, bins: int, ratio: int, limit: int
) -> tuple[Tensor, Tensor]:
    """Return the pixels that each bin reads along one axis, and their weights: (boxes, bins, n)."""
    step = _divide_exactly(size, bins)[:, None, None]
    if ratio > 0:
        counts, most = torch.full_like(step, ratio), ratio
    else:
        counts = step.ceil().nan_to_num(0.0, 0.0).clamp(min=0)
        most = max(1, int(counts.max()))
    samples = torch.arange(most, device=start.device)
    shares = (samples < counts) / counts.clamp(min=1)
    at = start[:, None, None] + torch.arange(bins, device=start.device)[:, None] * step
    at = at + (samples + 0.5) * step / counts.clamp(min=1)
    shares = shares * ((at >= -1) & (at <= limit))
    at = at.nan_to_num().clamp(0, limit - 1)
    low = at.long()
    pixels = torch.cat([low, (low + 1).clamp(max=limit - 1)], 2)
    return pixels, torch.cat([shares * (1 - (at - low)), shares * (at - low)], 2)


def max_roi_pool(x: Tensor, rois: Tensor, pooled_shape: list[int]) -> Tensor:
    """Return the maximum in each bin of each box. Boxes are in whole pixels."""
    image, x1, y1, x2, y2 = rois.long().unbind(1)
    height, width = x.shape[2:]
    top, tall = _locate_bins(y1, y2, pooled_shape[0], height)
    left, wide = _locate_bins(x1, x2, pooled_shape[1], width)
    top, tall, left, wide = top[:, :, None], tall[:, :, None], left[:, None], wide[:, None]
    is_empty = (tall <= 0) | (wide <= 0)
    first = (image[:, None, None] * height + top) * width + left
    pixels = _flatten_pixels(x)
    highest = pixels[first.masked_fill(is_empty, 0)]
    tallest, widest = int(tall.max()), int(wide.max())  # each waits for a GPU
    for down in range(tallest):
        for across in range(widest):
            offsets = (tall - 1).clamp(max=down) * width + (wide - 1).clamp(max=across)
            highest = highest.maximum(pixels[(first + offsets).masked_fill(is_empty, 0)])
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
