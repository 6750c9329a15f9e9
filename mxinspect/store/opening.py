"""Opening an output of any format, to read it."""

from pathlib import Path

from mxinspect.errors import OutputError
from mxinspect.notices import log
from mxinspect.store.layout import is_parquet, record_of
from mxinspect.store.output import Output
from mxinspect.store.parquet import ParquetOutput
from mxinspect.store.reader import OutputFile
from mxinspect.store.tables import is_edited


def open_output(path: Path) -> Output:
    """A CSV has no recipe, so its rows come from the file that it was converted from."""
    path = path.resolve() if path.is_symlink() else path
    record = record_of(path)
    if is_parquet(path) and (path.exists() or not record.exists()):
        return ParquetOutput(path)
    if not record.exists():
        lack = (
            f"has no {record.name} beside it, with its recipe"
            if path.exists()
            else "does not exist"
        )
        raise OutputError(f"{path} {lack}.")
    file = OutputFile(path)
    if "table" in file.record and path != record and is_edited(file):
        log.warning("%s was edited. This reads its rows as they were, from %s.", path, record.name)
    return file
