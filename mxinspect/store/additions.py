"""Finding the data that a user added to a record, which a rewrite of the record would lose."""

from pathlib import PurePosixPath

from mxinspect.errors import OutputError, abridge
from mxinspect.inputs.batches import DETAILS
from mxinspect.inputs.source import hash_listing
from mxinspect.spelling import option
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import reading

_FOR_EACH_INPUT = ("ids", "labels", "status", "reason", "stamps")
_FOR_COMPANIONS = ("table", "old_table", "row_checksums", "companion_stats")


def list_additions(file: RecordReader) -> list[str]:
    """Describe the datasets and their attributes that a user has added, and any edited labels."""
    record, ours, names = file.record, _list_own_names(file), list[str]()
    with reading(file.paths.record):
        record.visit_links(names.append)
        found = [f"/{name}" for name in names if name not in ours]
        own = (name for name in names if name in ours)
        found += [f"the attribute {x} of /{name}" for name in own for x in record[name].attrs]
    return [*found, "edited ids or labels"] if has_edited_listing(file) else found


def has_edited_listing(file: RecordReader) -> bool:
    """Tell whether the ids, labels or classes were edited after the run stored them."""
    with reading(file.paths.record):
        if not (listing := file.record.attrs.get("inputs_listing")):
            return False
        ids, labels = file.input_datasets["ids"].asstr(), file.input_labels
        return bool(hash_listing(ids, file.classes, labels).hexdigest() != listing)


def refuse_additions(file: RecordReader) -> None:
    """Raise if a rewrite of the record would lose data that the user has added."""
    if added := list_additions(file):
        flags = f"{option('--update', True)} and {option('--overwrite', True)}"
        raise OutputError(
            f"{file.paths.record} now has {abridge(added)}, which an update would lose. "
            f"Move that data to another file, or pass both {flags} to discard it."
        )


def _list_own_names(file: RecordReader) -> set[str]:
    """Return the paths of the datasets and groups that mxinspect may have put in this record."""
    names = [file.group + name for name in _FOR_EACH_INPUT]
    names += ["classes", *_FOR_COMPANIONS, *(f"features/{layer}" for layer in file.info.layers)]
    if file.info.format_version == 2:
        names += ["ids", "status", "input"]
        names += [x for x in DETAILS if (file.info.video if x == "times" else file.info.faces)]
        names += ["labels"] if "labels" in file.input_datasets else []
    return {str(x) for name in map(PurePosixPath, names) for x in (name, *name.parents)}
