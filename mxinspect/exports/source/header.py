"""Writing the generated file's docstring."""

import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence

from mxinspect.checkpoint.view import View
from mxinspect.engines.network import TRIAL_ROWS
from mxinspect.exports.source import preprocessing
from mxinspect.exports.source.formatting import INDENT, LINE_LENGTH
from mxinspect.exports.source.literals import call
from mxinspect.exports.spec import ExportSpec
from mxinspect.findings.role.meanings import Meaning
from mxinspect.findings.role.outputs import find_inner_heads
from mxinspect.findings.role.task import infer_task
from mxinspect.graph.node import Entry

InputShape = tuple[int | range | None, ...]
"""The accepted size of each axis. None stands for any size."""


def list_input_shapes(spec: ExportSpec, is_batched: bool) -> Iterator[InputShape]:
    for feed in spec.network.feeds.values():
        sizes: list[int | range | None] = list(feed.shape)
        if is_batched or not spec.network.fixed_rows:
            sizes[feed.batch_axis] = None
        if spec.image_sizes and (axis := spec.height_axis) is not None:
            sizes[axis : axis + 2] = spec.image_sizes.limits
        yield tuple(sizes)


def write_header(
    spec: ExportSpec, arguments: Sequence[str], ids: Collection[str], row_axes: Sequence[int] | None
) -> str:
    """Return the file's docstring. `arguments` are those of `forward`, and `ids` are inputs."""
    transform, feeds = spec.transform, spec.network.feeds
    image = spec.cut.required[0].name if transform else None
    shapes = list_input_shapes(spec, row_axes is not None)
    given, facts = [], list(_describe_source(spec))
    for (name, feed), argument, shape in zip(feeds.items(), arguments, shapes, strict=True):
        given.append("preprocess(image)" if name == image else argument)
        letters = dict(enumerate(spec.layout if spec.image_sizes else "")) | {feed.batch_axis: "N"}
        sizes = (str(x) if isinstance(x, int) else letters[i] for i, x in enumerate(shape))
        limits = f", with {spec.image_sizes}" if spec.image_sizes else ""
        kind = "int64 ids" if name in ids else feed.dtype
        facts.append(f"Input {argument}: {kind}, {' x '.join(sizes)}{limits}.")
    facts += _describe_outputs(spec, row_axes)
    if spec.choice:
        facts += preprocessing.describe_choice(spec.choice)
    if spec.classes:
        facts.append('The names of its classes are in the weights\' metadata, under "classes".')
    title = "A network that mxinspect converted from MXNet. It needs torch and safetensors."
    usage = textwrap.indent(_wrap_lines(["net = load()", call("outputs = net", *given)]), INDENT)
    return f'"""{title}\n\n{usage}\n\n{_wrap_lines(facts)}\n"""'


def _describe_source(spec: ExportSpec) -> Iterator[str]:
    checkpoint = spec.cut.checkpoint
    paths = checkpoint.symbol_path, checkpoint.base_path, checkpoint.params_path
    if names := dict.fromkeys(_quote(path.name) for path in paths if path):
        yield f"Source: {', '.join(names)}{', with later changes' if checkpoint.is_edited else ''}."


def _describe_outputs(spec: ExportSpec, row_axes: Sequence[int] | None) -> Iterator[str]:
    network, recipe = spec.network, spec.recipe
    steps = {"pooled": recipe.pool, "summed with the mirrored image's output": recipe.flip}
    added = [text for text, is_on in (steps | {"L2-normalised": recipe.l2}).items() if is_on]
    meanings = _find_meanings(spec)
    for index, (name, entry) in enumerate(network.outputs.items()):
        shape = _describe_shape(spec, entry, row_axes[index] if row_axes else None)
        yield f"Output {_quote(name)}: {'; '.join([shape, *meanings.get(name, ()), *added])}."
    if spec.image_sizes and (axis := spec.height_axis) is not None:
        (feed,) = network.feeds.values()
        height, width = feed.shape[axis : axis + 2]
        program = spec.image_sizes.program or network.program
        batch_axes = 0 if network.fixed_rows else 1
        if any(program.types[x].shape.count(None) > batch_axes for x in program.outputs.values()):
            yield f"These are the outputs' sizes for an input of {height} x {width}."


def _describe_shape(spec: ExportSpec, entry: Entry, row_axis: int | None) -> str:
    """Return an output's shape, with N for the batch size."""
    network, sizes = spec.network, []
    for axis, size in enumerate(network.shapes[entry]):
        per_row, rest = divmod(size, network.rows)
        if network.fixed_rows:
            varies = axis == row_axis
        else:
            trials = network.trial_shapes or {}
            few, more = (trials[rows][entry][axis] for rows in TRIAL_ROWS[:2])
            varies, rest = few != more, few * TRIAL_ROWS[1] - more * TRIAL_ROWS[0]
        sizes.append(
            str(size) if not varies else "?" if rest else re.sub("^1N", "N", f"{per_row}N")
        )
    return " x ".join(sizes) or "a scalar"


def _find_meanings(spec: ExportSpec) -> dict[str, list[str]]:
    """Return the words for the meaning of each output whose meaning is known."""
    checkpoint, outputs = spec.cut.checkpoint, spec.cut.outputs
    # An output from which another one is computed is judged alone, not as a detector's result.
    inner = find_inner_heads(list(outputs.values()))
    last = tuple(x for x in outputs.values() if x not in inner)
    task = infer_task(View(checkpoint, last or tuple(outputs.values())))
    found = {output.ending.entry: output for output in task.outputs}
    meanings = {}
    for name, entry in outputs.items():
        output = found.get(entry) or infer_task(View(checkpoint, (entry,))).outputs[0]
        if output.ending.entry == entry and output.meaning is not Meaning.UNKNOWN:
            squashing = f", after {output.ending.squashing}" if output.ending.squashing else ""
            guess = " (a guess)" if output.origin.is_guess else ""
            meanings[name] = [f"{output.meaning}{squashing}{guess}"]
    return meanings


def _quote(text: str) -> str:
    """Return untrusted text for a docstring: quoted, escaped, and with no space to wrap it at."""
    # Python 3.13 cannot compile a docstring with a lone surrogate, as in a name that is not UTF-8.
    encodable = text.encode(errors="backslashreplace").decode()
    return ascii(encodable).replace('"', r"\x22").replace(" ", "\0")


def _wrap_lines(lines: Iterable[str]) -> str:
    width = LINE_LENGTH - len(INDENT)
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=INDENT, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, lines)).replace("\0", " ")
