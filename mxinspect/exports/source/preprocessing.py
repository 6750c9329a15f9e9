"""The generated file's `preprocess`, after `data/cropping.py`, and its description."""

from collections.abc import Iterator

import numpy as np

from mxinspect.exports.onnx_images import LUMA
from mxinspect.exports.source.literals import call, literal
from mxinspect.media.transform import Transform

_RESIZERS = {
    "nearest": """def resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    for axis, new in enumerate(size, 2):
        at = torch.arange(new, dtype=torch.float64) * (1 / (new / x.shape[axis]))
        x = x.index_select(axis, at.long().to(x.device))
    return x""",
    "bilinear": '''def resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    """As OpenCV does it, in fixed point. `F.interpolate` is a level apart."""

    def neighbours(x: Tensor, new: int) -> tuple[Tensor, Tensor]:
        at = ((torch.arange(new).double() + 0.5) * (1 / (new / x.shape[3])) - 0.5).float()
        share = (at % 1 * 2048).round().int().to(x.device)
        low, high = ((at.floor().long() + i).clamp(0, x.shape[3] - 1) for i in (0, 1))
        return x[..., low] * (2048 - share), x[..., high] * share

    left, right = neighbours(x, size[1])
    top, bottom = neighbours((left + right).mT // 2**4, size[0])
    return (top // 2**16 + bottom // 2**16 + 2).mT // 4''',
    "bicubic": """def resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(x.float(), size, mode="bicubic").round().clamp(0, 255)""",
}


def resizer(steps: Transform) -> list[str]:
    """The function that `preprocess` calls, if it resizes."""
    return [] if steps.native and not steps.resize else [_RESIZERS[steps.interpolation]]


def in_words(steps: Transform) -> str:
    size, short = f"{steps.height} x {steps.width}", f"short side to {steps.resize}"
    geometry = f"{short}, then the centre {size}" if steps.resize else f"stretched to {size}"
    if steps.native:
        geometry = short if steps.resize else "at their own size"
    values = ["0 to 255", *["minus a mean image"] * bool(steps.mean_image)]
    for words, _, numbers in steps.arithmetic():
        values.append(" ".join([words, *(f"{number:.7g}" for number in numbers)]))
    return f"{geometry} ({steps.interpolation}); {steps.colours}; {', '.join(values)}"


def body(steps: Transform, layout: str, dtype: np.dtype[np.generic]) -> Iterator[str]:
    """Its statements, which take `images`."""
    yield "x = torch.as_tensor(images)"
    yield f"if x.dtype != torch.uint8 or x.shape[-1] != {max(steps.channels, 3)}:"
    yield '    raise ValueError(f"Images are uint8, channels last, not {x.dtype} {x.shape}.")'
    yield "x = x.reshape(-1, *x.shape[-3:]).permute(0, 3, 1, 2)"
    if steps.channels == 1:
        yield "red, green, blue = x.int().split(1, dim=1)"
        yield "x = (red * {} + green * {} + blue * {} + 2**14) // 2**15".format(*LUMA)
    elif steps.bgr:
        yield f"x = x[:, {[2, 1, 0, 3][: steps.channels]}]"
    yield from _geometry(steps)
    yield "x = x.float()"
    if steps.mean_image:
        yield 'x = x - safe_open(WEIGHTS, "pt").get_tensor("mean_image").to(x.device)'
    for _, sign, numbers in steps.arithmetic():
        yield f"x = x {sign} {_per_channel(numbers)}"
    order = ".permute(0, 2, 3, 1)" if layout == "NHWC" else ""
    cast = "" if dtype == np.float32 else f".to({literal(dtype)})"
    yield f"return x{order}{cast}.contiguous()"


def _geometry(steps: Transform) -> Iterator[str]:
    height, width = size = steps.height, steps.width
    if steps.resize:
        yield f"rows, columns = (n * {steps.resize} // min(x.shape[2:]) for n in x.shape[2:])"
        yield "x = resized(x, (rows, columns))"
    if steps.native:
        return
    fits = (steps.resize or 0) >= max(size)
    if steps.resize:
        high, wide = map(str, size) if fits else ("high", "wide")
        if not fits:  # the window shrinks, and keeps its proportions
            yield f"high = max(1, min({height}, rows, {height} * columns // {width}))"
            yield f"wide = max(1, min({width}, columns, {width} * rows // {height}))"
        yield f"top, left = (rows - {high}) // 2, (columns - {wide}) // 2"
        yield f"x = x[:, :, top : top + {high}, left : left + {wide}]"
    if not fits:
        yield f"x = resized(x, {size})"


def _per_channel(numbers: tuple[float, ...]) -> str:
    if len(set(numbers)) == 1:
        return literal(numbers[0])
    return f"{call('x.new_tensor', literal(list(numbers)))}[:, None, None]"
