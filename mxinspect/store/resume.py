"""Taking up an existing output: locking it, checking that it is this run's, and updating it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mxinspect.errors import OutputError
from mxinspect.files import is_lock_unsupported, writing
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.store import migrate
from mxinspect.store.changes import Changes
from mxinspect.store.formats import read_record
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status, Unavailable
from mxinspect.store.run_info import RunInfo
from mxinspect.store.tables import refuse_edited_table, set_table_stamp
from mxinspect.store.update import amend_in_place, refuse_added_datasets, rewrite_output
from mxinspect.store.writer import RowWriter
from mxinspect.types import Array

_WORTH_GUARDING = 10  # --update may replace all the inputs if they are fewer: they are soon redone


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Keep other runs off an output. The lock is a file of its own, so readers are not kept off."""
    name = path.with_name(f".{path.name}.lock")
    lock = FileLock(name, timeout=0)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(f"Another run is writing {path}.") from None
        except OSError as error:
            # FileLock copes only with ENOSYS. NFS and Lustre without locks give other errors.
            if not is_lock_unsupported(error):
                raise
            log.warning("%s has no file locks: keep other runs off this output.", name.parent)
    try:
        yield
    finally:
        with suppress(OSError):
            name.unlink()
        lock.release()


def resume_output(
    writer: RowWriter, source: Source, info: RunInfo, *, update: bool, overwrite: bool
) -> RunInfo | None:
    """Bring an existing output in line with today's inputs, so that it only has to be continued.

    Return the RunInfo that it began with, or None if the run has to create a new output.
    """
    paths = writer.paths
    if not any(map(Path.exists, (paths.path, *paths.created))) or (overwrite and not update):
        return None
    try:
        file, trusted = _open_matching_output(paths, source, info, update)
    except Unavailable:
        raise
    except OutputError as error:
        if overwrite:
            return None
        raise OutputError(
            f"{error} Choose another output, or replace it with --overwrite."
        ) from None

    with file:
        same_list = file.info.inputs_listing == info.inputs_listing
        changes = Changes(file, source, same_list, update)
        is_rearranged = not same_list or (changes.origins[changes.kept] != changes.kept).any()
        will_change = (
            is_rearranged or len(changes.stale) or (file.input_status != Status.DONE).any()
        )
        if not overwrite:
            _refuse_losses(paths.path, source, changes, update)
            if is_rearranged:
                refuse_added_datasets(file)
            if paths.is_table and will_change:
                refuse_edited_table(file)
        lacks_stamps = "stamps" not in file.input_datasets
    if paths.is_table and will_change:
        set_table_stamp(writer)
    # The model and the inputs may have moved. The rest stays as the output began.
    refreshed = replace(
        file.info,
        model=info.model,
        detector=info.detector,
        inputs_listing=info.inputs_listing,
        inputs_root=info.inputs_root,
    )
    if is_rearranged:
        rewrite_output(writer, source, refreshed, changes)
    else:
        if lacks_stamps and not migrate.save_stamps(paths, refreshed.to_attrs(), file.stamps):
            trusted = 0
        amend_in_place(writer, changes)
    _report_changes(paths.path, source, changes, update, trusted)
    return file.info


def list_examples(ids: list[str], count: int) -> str:
    """Return these ids quoted, with dots if they are only the first of `count`."""
    return ", ".join(map(repr, ids)) + (", ..." if count > len(ids) else "")


def _open_matching_output(
    paths: OutputPaths, source: Source, info: RunInfo, update: bool
) -> tuple[RecordReader, int]:
    """Open an output that this run can continue, and count the inputs that it keeps unchecked."""
    if not paths.record.exists():
        found = next(filter(Path.exists, (*paths.created, paths.path)))
        raise OutputError(f"{found} was not written by mxinspect, or lost its .run.h5.")
    file = read_record(paths)
    try:
        migrate.infer_listing(file, source, info.inputs_listing)
        if differences := file.info.list_differences(info, ["inputs_listing"] if update else []):
            is_only_list = not file.info.list_differences(info, ["inputs_listing"])
            advice = " To compute only what is new, pass --update." if is_only_list else ""
            raise OutputError(
                f"{paths.path} is from another run: {'; '.join(differences)}.{advice}"
            )
        if missing := [path for path in paths.created if not path.exists()]:
            raise OutputError(f"{paths.record} is from a run whose {missing[0]} is gone.")
        for layer in info.layers:
            file.open_layer(layer)  # which raises if a .npy is damaged
        return file, migrate.infer_stamps(file, source)
    except BaseException:
        file.close()
        raise


def _refuse_losses(path: Path, source: Source, changes: Changes, update: bool) -> None:
    """Raise if so many rows would be lost that these are probably the wrong inputs."""
    if 2 * changes.dropped > changes.finished:
        raise OutputError(
            f"{changes.dropped:,} of the {changes.finished:,} finished inputs of {path} are gone "
            "or unreadable. Is this the right folder, and is its disk mounted? To drop their rows, "
            "add --overwrite."
        )
    are_few = len(changes.stale) < _WORTH_GUARDING
    if _is_other_dataset(source, changes.kept, changes.stale) and not (update and are_few):
        harmless = "were replaced or reordered" if are_few else "are only in another order"
        raise OutputError(
            f"{path} is from another run: its inputs had the same names as these, but other "
            "content. Choose another output, or replace it with --overwrite."
            + ("" if update else f" If they {harmless}, pass --update.")
        )


def _is_other_dataset(source: Source, kept: Array, stale: Array) -> bool:
    """Tell whether all of several inputs have changed, or all of several loose files."""
    if len(stale) < 2 or not len(kept):
        return len(stale) > 1
    return not any(source.files(kept.data)) and len([*islice(source.files(stale.data), 2)]) > 1


def _report_changes(
    path: Path, source: Source, changes: Changes, update: bool, trusted: int
) -> None:
    def describe(positions: Array) -> tuple[str, str]:
        """Return the number of inputs in words, and a few of their ids."""
        count, ids = len(positions), [source.ids[position] for position in positions[:3].tolist()]
        return f"{count:,} input{'s' if count > 1 else ''}", list_examples(ids, count)

    if trusted:
        log.warning(
            "%s has no record of the content of %s inputs, as in files from earlier releases. "
            "Their rows are kept unchecked, and from now on a change is noticed.",
            path,
            f"{trusted:,}",
        )
    unreadable = np.flatnonzero(changes.is_unreadable)
    if len(changed := np.setdiff1d(changes.stale, unreadable)):
        log.warning("%s changed, and will be computed again: %s", *describe(changed))
    if update:
        counts = f"{len(changes.kept):,} inputs, and dropping those of {changes.dropped:,}"
        log.info("Updating %s: keeping the rows of %s.", path, counts)
    elif len(unreadable):
        kept = "Their rows are kept, unless you pass --update."
        log.warning("%s can no longer be read: %s. %s", *describe(unreadable), kept)
