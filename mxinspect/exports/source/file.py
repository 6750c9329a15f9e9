"""The whole generated file."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mxinspect.engines.elastic import ImageSizes
from mxinspect.engines.network import Network
from mxinspect.exports.source import preprocessing
from mxinspect.exports.source.borrowing import IMPORTS, borrowed_by
from mxinspect.exports.source.formatting import LINE_LENGTH, format_source
from mxinspect.exports.source.forward import Forward, translate
from mxinspect.exports.source.literals import call, literal
from mxinspect.exports.subject import ExportSpec
from mxinspect.types import Arrays

_INDENT = " " * 4
_LOAD = '''def load(weights: str | Path = WEIGHTS) -> Net:
    """The trained network, in `eval()` mode."""
    net = Net()
    net.load_state_dict(load_file(weights))
    return net.eval()'''


class Source(NamedTuple):
    text: str
    state: Arrays


def write_source(
    subject: ExportSpec, network: Network, free: ImageSizes | None, row_axes: Sequence[int] | None
) -> Source:
    """`network` is the subject's, marked. With `row_axes`, a fixed batch is fed piece by piece."""
    forward = translate(network, free.program if free and free.program else network.program)
    state, lines, steps = dict(forward.members.state), forward.members.lines, subject.transform
    if steps and steps.mean_image:
        state["mean_image"] = mean = steps.subtracted().astype(np.float32)
        lines = [*lines, f'self.register_buffer("mean_image", torch.zeros{mean.shape})']
    methods = [_function("__init__(self) -> None", ["super().__init__()", *lines])]
    methods += _forward(subject, forward, free, row_axes)
    if frozen := forward.members.keeping_statistics:
        body = ['"""These layers keep their statistics: MXNet\'s use_global_stats."""']
        body += ["super().train(mode)", *(f"self.{name}.eval()" for name in frozen), "return self"]
        methods.append(_function("train(self, mode: bool = True) -> nn.Module", body))
    parts = ["class Net(nn.Module):\n" + textwrap.indent("\n\n".join(methods), _INDENT), _LOAD]
    if steps:
        dtype = network.feeds[subject.cut.required[0].name].dtype
        colours = "RGBA" if steps.channels == 4 else "RGB"
        about = f'"""From uint8 {colours}: height x width x {len(colours)}, or a batch of those."""'
        body = [about, *preprocessing.body(steps, subject.layout, dtype)]
        parts += [_function("preprocess(images: Any) -> Tensor", body)]
        parts += preprocessing.resizer(steps)
    constants = (
        f'WEIGHTS = Path(__file__).with_suffix(".safetensors")\nOUTPUTS = {[*network.names]!a}'
    )
    header = _header(subject, forward, free, row_axes is not None)
    code = "\n\n".join([header, IMPORTS, constants, *borrowed_by("\n".join(parts)), *parts])
    return Source(format_source(code), state)


def _forward(
    subject: ExportSpec, forward: Forward, free: ImageSizes | None, row_axes: Sequence[int] | None
) -> Iterator[str]:
    network = subject.network
    result = "Tensor" if len(network.names) == 1 else "tuple[Tensor, ...]"
    signature = f"({', '.join(['self', *(f'{x}: Tensor' for x in forward.arguments)])}) -> {result}"
    shapes = _shapes(subject, free, row_axes is not None)
    # Where nothing is tied to a size, the layers' own errors are enough.
    is_free = free and (not network.fixed_rows or row_axes) and not any(free.limits)
    guards = [
        call("check_shape", name, literal(shape))
        for name, shape in zip(forward.arguments, shapes, strict=True)
        if not is_free
    ]
    if row_axes is None:
        yield _function(f"forward{signature}", [*guards, *forward.lines])
        return
    batched = call(
        "run_in_batches",
        "self.forward_batch",
        f"[{', '.join(forward.arguments)}]",
        size=network.fixed_rows,
        input_axes=[feed.batch_axis for feed in network.feeds.values()],
        output_axes=list(row_axes),
    )
    yield _function(f"forward{signature}", [*guards, f"return {batched}"])
    about = f'"""The graph was built for batches of exactly {network.fixed_rows}."""'
    yield _function(f"forward_batch{signature}", [about, *forward.lines])


def _shapes(
    subject: ExportSpec, free: ImageSizes | None, is_batched: bool
) -> Iterator[tuple[int | range | None, ...]]:
    """None stands for any size."""
    for feed in subject.network.feeds.values():
        sizes: list[int | range | None] = list(feed.shape)
        if is_batched or not subject.network.fixed_rows:
            sizes[feed.batch_axis] = None
        if free and (axis := subject.height_axis) is not None:
            sizes[axis : axis + 2] = free.limits
        yield tuple(sizes)


def _header(
    subject: ExportSpec, forward: Forward, free: ImageSizes | None, is_batched: bool
) -> str:
    """No text of the model's goes in here."""
    steps, feeds = subject.transform, subject.network.feeds.values()
    image = subject.cut.required[0].name if steps else None
    named = zip(subject.network.feeds, forward.arguments, strict=True)
    given = ["preprocess(image)" if name == image else argument for name, argument in named]
    facts = []
    for name, feed, shape in zip(
        forward.arguments, feeds, _shapes(subject, free, is_batched), strict=True
    ):
        letters = dict(enumerate(subject.layout if free else "")) | {feed.batch_axis: "N"}
        sizes = (str(x) if isinstance(x, int) else letters[i] for i, x in enumerate(shape))
        facts.append(
            f"Input {name}: {feed.dtype}, {' x '.join(sizes)}{f', with {free}' * bool(free)}."
        )
    if steps:
        facts.append(f"Preprocessing: {preprocessing.in_words(steps)}.")
    if subject.classes:
        facts.append('The names of its classes are in the weights\' metadata, under "classes".')
    usage = ["net = load()", call("outputs = net", *given)]
    return "\n\n".join(
        [
            '"""A network that mxinspect converted from MXNet. It needs torch and safetensors.',
            textwrap.indent(_wrap_lines(usage), _INDENT),
            f'{_wrap_lines(facts)}\n"""',
        ]
    )


def _wrap_lines(lines: Iterable[str]) -> str:
    width = LINE_LENGTH - len(_INDENT)
    return "\n".join(textwrap.fill(line, width, subsequent_indent=_INDENT) for line in lines)


def _function(signature: str, body: Iterable[str]) -> str:
    return f"\n{_INDENT}".join([f"def {signature}:", *body])
