"""The names of a model's classes."""

import re
from pathlib import Path

from mxinspect.checkpoint.checkpoint import Checkpoint
from mxinspect.checkpoint.sidecars import MAX_SYNSET_BYTES, Synset
from mxinspect.errors import InputError
from mxinspect.inputs.tables.encodings import detect_encoding
from mxinspect.notices import log
from mxinspect.types import PathLike

_WORDNET_ID = re.compile(r"n[0-9]{8}\s+")


def read_class_names(
    checkpoint: Checkpoint, file: PathLike | None = None, count: int | None = None
) -> list[str] | None:
    """Return the class names from `file` or the model's synset, checking that there are `count`."""
    synset = checkpoint.synset if file is None else _read_class_file(Path(file))
    if synset is None:
        return None
    text = synset.content.decode(detect_encoding(synset.content), "replace")
    # A blank line within the list keeps its number, so that no name moves to another class.
    names = [line.strip() for line in re.split("\r\n|\r|\n", text.rstrip())] if text.strip() else []
    if all(map(_WORDNET_ID.match, names)):
        names = [name.split(maxsplit=1)[1] for name in names]
    if count == len(names) - 1 and names[0].strip("_").lower() == "background":
        return names[1:]
    if count is None or len(names) == count:
        return names
    misfit = f"{synset.name} has {len(names):,} lines, but the model has {count:,} classes."
    if synset.is_certain:
        raise InputError(f"{misfit} Give --classes a file with a name on each line.")
    log.warning("%s Taking it for another model's; --classes names the right file.", misfit)
    return None


def _read_class_file(path: Path) -> Synset:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SYNSET_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_SYNSET_BYTES:
        raise InputError(f"{path} is too large for a list of classes.")
    return Synset(str(path), content)
