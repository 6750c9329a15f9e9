"""The names of a model's classes."""

import re

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.sidecars import MAX_SYNSET_BYTES, Synset
from mxinspect.errors import InputError
from mxinspect.files import expand_home
from mxinspect.inputs.tables.encodings import detect_encoding
from mxinspect.notices import log
from mxinspect.spelling import option
from mxinspect.text import format_count
from mxinspect.types import PathLike

_WORDNET_ID = re.compile(r"n[0-9]{8}\s+")
_LINE_END = re.compile("\r\n|\r|\n")


def read_class_names(
    checkpoint: Checkpoint, file: PathLike | None = None, count: int | None = None
) -> list[str] | None:
    """Return the class names from `file` or the model's synset, checking that there are `count`."""
    synset = _find_synset(checkpoint, file)
    if synset is None:
        return None
    names = _parse_names(synset)
    if count == len(names) - 1 and names[0].strip("_").lower() == "background":
        return names[1:]
    if count is None or len(names) == count:
        return names
    classes = "1 class" if count == 1 else f"{count:,} classes"
    _report_wrong_length(
        synset, f"{format_count(len(names), 'line')}, but the model has {classes}."
    )
    return None


def read_alphabet(checkpoint: Checkpoint, file: PathLike | None, count: int) -> list[str] | None:
    """Return the symbols of a CTC model that has `count` classes, with or without its blank.

    The file has a symbol on each line, or all of them on one line. A space is a symbol too.
    """
    synset = _find_synset(checkpoint, file)
    if synset is None:
        return None
    lines = _LINE_END.split(_decode_text(synset).rstrip("\r\n"))
    # A last line of white space is the space symbol only if it is one space, and the only one.
    while lines[1:] and not lines[-1].strip():
        if lines[-1] == " " and not {" ", "<space>"} & {*lines[:-1]}:
            break
        lines.pop()
    symbols = list(lines[0]) if len(lines) == 1 else [x.strip() or x[:1] for x in lines]
    if len(symbols) in (count - 1, count):
        return [" " if symbol == "<space>" else symbol for symbol in symbols]
    found = format_count(len(symbols), "symbol")
    _report_wrong_length(synset, f"{found}, but the model has {count - 1:,} and a blank.")
    return None


def count_class_names(synset: Synset) -> int:
    return len(_parse_names(synset))


def _decode_text(synset: Synset) -> str:
    return synset.content.decode(detect_encoding(synset.content), "replace")


def _parse_names(synset: Synset) -> list[str]:
    text = _decode_text(synset).rstrip()
    # A blank line within the list keeps its number, so that no name moves to another class.
    names = [line.strip() for line in _LINE_END.split(text)] if text else []
    if all(map(_WORDNET_ID.match, names)):
        return [name.split(maxsplit=1)[1] for name in names]
    return names


def _report_wrong_length(synset: Synset, counts: str) -> None:
    """Raise for a file of the wrong length, or only warn if it may belong to another model."""
    problem = f"{synset.name} has {counts}"
    advice = f"Use {option('--classes')} to name a file that has one class on each line."
    if synset.is_certain:
        raise InputError(f"{problem} {advice}")
    log.warning("%s It is ignored, because it may belong to another model. %s", problem, advice)


def _find_synset(checkpoint: Checkpoint, file: PathLike | None) -> Synset | None:
    """Return the file of class names that the user gave, or else the model's own."""
    if file is None:
        return checkpoint.synset
    path = expand_home(file)
    try:
        with path.open("rb") as opened:
            content = opened.read(MAX_SYNSET_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_SYNSET_BYTES:
        raise InputError(f"{path} is too large for a list of classes.")
    return Synset(str(path), content)
