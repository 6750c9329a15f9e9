"""Writing the generated file's `preprocess`. It mirrors `media/resizing.py`."""

from collections.abc import Iterator

import numpy as np

from mxinspect.exports.onnx_images import LUMA
from mxinspect.exports.source.formatting import write_function
from mxinspect.exports.source.literals import call, literal
from mxinspect.findings.pixels.evidence import Basis
from mxinspect.findings.pixels.preprocessing import PreprocessingChoice
from mxinspect.findings.shape.model_inputs import Origin
from mxinspect.media.transform import Transform

_RESIZERS = {
    "nearest": """def resize_images(x: Tensor, size: tuple[int, int]) -> Tensor:
    for axis, new in enumerate(size, 2):
        at = torch.arange(new, dtype=torch.float64) * (1 / (new / x.shape[axis]))
        x = x.index_select(axis, at.long().to(x.device))
    return x""",
    "bilinear": '''def resize_images(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize in fixed point as OpenCV does. `F.interpolate` can differ by one level."""

    def weigh_neighbours(x: Tensor, new: int) -> tuple[Tensor, Tensor]:
        at = ((torch.arange(new).double() + 0.5) * (1 / (new / x.shape[3])) - 0.5).float()
        share = (at % 1 * 2048).round().int().to(x.device)
        low, high = ((at.floor().long() + i).clamp(0, x.shape[3] - 1) for i in (0, 1))
        return x[..., low] * (2048 - share), x[..., high] * share

    left, right = weigh_neighbours(x, size[1])
    top, bottom = weigh_neighbours((left + right).mT // 2**4, size[0])
    return (top // 2**16 + bottom // 2**16 + 2).mT // 4''',
    "bicubic": """def resize_images(x: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(x.float(), size, mode="bicubic").round().clamp(0, 255)""",
}
_READER = '''def read_pixels(images: Any) -> Tensor:
    """Return an image or a batch as uint8, N x {channels} x H x W."""
    if hasattr(images, "convert"):  # Pillow's
        if images.mode in ("I", "F"):
            raise ValueError(f"An image of mode {{images.mode}} must be converted to 8 bits first.")
        if images.mode.startswith("I;16"):
            images = images.convert("I").point(lambda value: value / 256)
        if images.mode == "P":  # Pillow warns if a transparent palette goes straight to RGB
            images = images.convert("RGBA")
        pixels = torch.frombuffer(bytearray(images.convert("{mode}").tobytes()), dtype=torch.uint8)
        images = pixels.reshape(images.height, images.width, {channels})
    x = torch.as_tensor(images.copy() if hasattr(images, "strides") else images)
    x = x[..., None] if x.ndim == 2 else x
    if x.dtype != torch.uint8 or x.ndim < 3 or x.shape[-1] not in {allowed}:
        raise ValueError(f"Images must be uint8, channels last, not {{x.dtype}} {{x.shape}}.")
    x = x.reshape(-1, *x.shape[-3:]).permute(0, 3, 1, 2)
    return x.expand(-1, {channels}, -1, -1)'''
_GUESSES = (Basis.FAMILY, Basis.DEFAULT, Origin.GUESSED, Origin.SOLVED)
_SETTINGS = {
    "size": "the size",
    "crop": "whether to crop",
    "interpolation": "the interpolation",
    "bgr": "the order of the channels",
    "mean": "the range of the values",
}


def write_functions(
    transform: Transform, layout: str, dtype: np.dtype[np.generic]
) -> Iterator[str]:
    """Yield the code of `preprocess`, and of the functions that it calls."""
    mode, kinds = ("RGBA", "RGBA") if transform.channels == 4 else ("RGB", "RGB or grey")
    docstring = f'"""Prepare a PIL image, or a uint8 {kinds} image or batch, channels last."""'
    lines = [docstring, *_write_statements(transform, layout, dtype)]
    yield write_function("preprocess(images: Any) -> Tensor", lines)
    allowed = (4,) if mode == "RGBA" else (1, 3)
    yield _READER.format(mode=mode, channels=len(mode), allowed=allowed)
    if transform.resize or not transform.native:
        yield _RESIZERS[transform.interpolation]


def describe_choice(choice: PreprocessingChoice) -> Iterator[str]:
    """Yield sentences that give the preprocessing, and the parts of it that were only assumed."""
    if choice.candidates:
        yield (
            "There is no preprocess(), because the pixel range cannot be inferred from the "
            "checkpoint. To get one, export again with `mxinspect export MODEL --preset NAME` or "
            "`mxinspect export MODEL --mean ... --std ... --scale ...`."
        )
        return
    transform = choice.transform
    yield f"Preprocessing: {_describe_transform(transform)}."
    unused = {
        "bgr": transform.channels == 1,
        "interpolation": transform.native and not transform.resize,
    }
    guessed = [
        x for key, x in _SETTINGS.items() if choice.origins[key] in _GUESSES and not unused.get(key)
    ]
    if guessed:
        yield (
            "These settings were assumed, so check them against the training code: "
            f"{', '.join(guessed)}."
        )


def _describe_transform(transform: Transform) -> str:
    size, short = f"{transform.height} x {transform.width}", f"short side to {transform.resize}"
    geometry = f"{short}, then the centre {size}" if transform.resize else f"stretched to {size}"
    if transform.native:
        geometry = short if transform.resize else "at their own size"
    values = ["0 to 255", "minus a mean image"] if transform.mean_image else ["0 to 255"]
    for words, _, numbers in transform.list_arithmetic_steps():
        values.append(" ".join([words, *(f"{number:.7g}" for number in numbers)]))
    return f"{geometry} ({transform.interpolation}); {transform.colours}; {', '.join(values)}"


def _write_statements(
    transform: Transform, layout: str, dtype: np.dtype[np.generic]
) -> Iterator[str]:
    """Yield the statements of `preprocess`, whose argument is `images`."""
    yield "x = read_pixels(images)"
    if transform.channels == 1:
        yield "red, green, blue = x.int().split(1, dim=1)"
        yield "x = (red * {} + green * {} + blue * {} + 2**14) // 2**15".format(*LUMA)
    elif transform.bgr:
        yield f"x = x[:, {[2, 1, 0, 3][: transform.channels]}]"
    yield from _write_resize_and_crop(transform)
    yield "x = x.float()"
    if transform.mean_image:
        yield 'x = x - safe_open(WEIGHTS, "pt").get_tensor("mean_image").to(x.device)'
    for _, sign, numbers in transform.list_arithmetic_steps():
        yield f"x = x {sign} {_format_per_channel(numbers)}"
    order = ".permute(0, 2, 3, 1)" if layout == "NHWC" else ""
    cast = "" if dtype == np.float32 else f".to({literal(dtype)})"
    yield f"return x{order}{cast}.contiguous()"


def _write_resize_and_crop(transform: Transform) -> Iterator[str]:
    height, width = size = transform.height, transform.width
    if transform.resize:
        yield f"rows, columns = (n * {transform.resize} // min(x.shape[2:]) for n in x.shape[2:])"
        yield "x = resize_images(x, (rows, columns))"
    if transform.native:
        return
    fits = (transform.resize or 0) >= max(size)
    if transform.resize:
        high, wide = map(str, size) if fits else ("high", "wide")
        if not fits:  # the window shrinks, and keeps its proportions
            yield f"high = max(1, min({height}, rows, {height} * columns // {width}))"
            yield f"wide = max(1, min({width}, columns, {width} * rows // {height}))"
        yield f"top, left = (rows - {high}) // 2, (columns - {wide}) // 2"
        yield f"x = x[:, :, top : top + {high}, left : left + {wide}]"
    if not fits:
        yield f"x = resize_images(x, {size})"


def _format_per_channel(numbers: tuple[float, ...]) -> str:
    if len(set(numbers)) == 1:
        return literal(numbers[0])
    return f"{call('x.new_tensor', literal(list(numbers)))}[:, None, None]"
