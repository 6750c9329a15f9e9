"""Continuing an existing output: checking that it matches this run, and updating it."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxinspect.errors import OutputError
from mxinspect.files import writing
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.spelling import option
from mxinspect.store import face_methods, migrate
from mxinspect.store.additions import list_additions, refuse_additions
from mxinspect.store.amending import Amendment, has_missing_paths, with_current_paths
from mxinspect.store.changes import Changes
from mxinspect.store.companions import list_edited_copies, refuse_edited_copies
from mxinspect.store.formats import read_record
from mxinspect.store.losses import advise_on_other_run, refuse_dropping, refuse_other_dataset
from mxinspect.store.outdated import find_outdated_inputs
from mxinspect.store.paths import OutputPaths
from mxinspect.store.reader import RecordReader
from mxinspect.store.record import Status, Unavailable
from mxinspect.store.replacing import find_read_only, refuse_read_only
from mxinspect.store.run_info import RunInfo
from mxinspect.store.table_state import describe_old_table
from mxinspect.store.tables import mark_table_outdated
from mxinspect.store.update import amend_in_place, needs_rewrite, rewrite_output
from mxinspect.store.writer import RowWriter
from mxinspect.text import format_count
from mxinspect.types import Array

_DROPPED_SHOWN = 100


@dataclass(frozen=True, kw_only=True)
class ResumeOptions:
    """What the user allows a run to do to an existing output."""

    update: bool = False
    prune: bool = False
    overwrite: bool = False


class Resumed(NamedTuple):
    """An existing output that only has to be continued."""

    info: RunInfo
    """How it was begun."""
    dropped: int
    """The number of inputs whose rows were dropped, as they are gone."""
    is_rewritten: bool


class _OtherInputList(OutputError):
    """An output differs from this run only in its list of inputs, so an update would work."""


def resume_output(
    writer: RowWriter, source: Source, info: RunInfo, options: ResumeOptions
) -> Resumed | None:
    """Update an existing output for the current inputs. Return None if a new one is needed."""
    paths = writer.paths
    if not any(map(Path.exists, paths.files)):
        return None
    try:
        is_wanted = options.update or not options.overwrite
        opened = _open_matching_output(paths, source, info, options.update) if is_wanted else None
    except Unavailable:
        raise
    except OutputError as error:
        if not options.overwrite:
            update_if = "inputs were added or removed" if isinstance(error, _OtherInputList) else ""
            raise OutputError(f"{error} {advise_on_other_run(update_if)}") from None
        opened = None
    if not opened:
        refuse_read_only(paths)
        return None
    file, trusted = opened
    with file:
        update = _Update(file, writer, source, info, options)
    if update.apply() and trusted:
        log.warning(
            "%s has no record of the content of %s, because an earlier release wrote it. "
            "The stored rows are kept without a check. Later changes will be detected.",
            paths.path,
            format_count(trusted, "input"),
        )
    update.report()
    return Resumed(file.info, len(update.changes.dropped), update.is_rewritten)


def list_examples(ids: list[str], count: int) -> str:
    """Return these ids quoted, with dots if they are only the first of `count`."""
    return ", ".join(map(repr, ids)) + (", ..." if count > len(ids) else "")


class _Update:
    """The changes that an output needs before its run can continue.

    The constructor writes nothing. It raises if the options do not allow these changes.
    """

    def __init__(
        self,
        file: RecordReader,
        writer: RowWriter,
        source: Source,
        info: RunInfo,
        options: ResumeOptions,
    ) -> None:
        self._writer, self._source, self._options, paths = writer, source, options, writer.paths
        same_list = file.info.inputs_listing == info.inputs_listing
        self.changes = changes = Changes(file, source, same_list, options.update)
        if not options.overwrite:
            if not options.prune:
                refuse_dropping(file, source, changes)
            refuse_other_dataset(paths.path, source, changes, options.update)
            refuse_edited_copies(file)
        self._dropped_ids = file.read_input_ids(changes.dropped[:_DROPPED_SHOWN])
        self._outdated = find_outdated_inputs(file, source, changes)
        changes.discard_rows(self._outdated)

        status, adds_video = file.input_status, file.info.video != info.video
        finished = np.count_nonzero(status[changes.origins[changes.kept]] == Status.DONE)
        faces = face_methods.choose_face_settings(file.info, info, int(finished), len(source))
        has_new_settings = adds_video or faces != file.info.faces
        self.is_rewritten = not same_list or has_new_settings or needs_rewrite(writer, changes)
        has_work = bool(len(changes.stale) or (status != Status.DONE).any())
        if options.overwrite and writer.details and (has_work or paths.shards.exists()):
            self.is_rewritten |= bool(list_additions(file))
        elif not options.overwrite and (
            self.is_rewritten or (writer.details and (status == Status.PENDING).any())
        ):
            refuse_additions(file)
        self._will_change = self.is_rewritten or has_work

        self._info = replace(_refresh_info(file.info, info, changes), faces=faces)
        if options.update or self.is_rewritten or has_missing_paths(file.info):
            self._info = with_current_paths(self._info, info)
        self._must_store_paths = options.update and with_current_paths(file.info, info) != file.info
        self._to_delete = list_edited_copies(file) if options.overwrite else []
        if self._will_change or self._must_store_paths or self._to_delete:
            refuse_read_only(paths)
        if paths.is_table and self._will_change:
            is_valid = changes.keeps_every_row and _has_same_labels(file, source, changes)
            if adds_video or not is_valid:
                self._to_delete.append(paths.path)
        self._old_table = describe_old_table(paths)
        self._amendment = None
        if self.is_rewritten:
            writer.check_free_space(source, len(file.owners))
        elif not find_read_only(paths):
            self._amendment = Amendment.find(file, self._info, self._old_table)

    def apply(self) -> bool:
        """Change the output, so that no file has a stale row. Return whether it has stamps now."""
        writer, paths = self._writer, self._writer.paths
        has_new_recipe = paths.file_type == "parquet" and self._amendment
        if paths.is_table and (self._will_change or has_new_recipe):
            mark_table_outdated(writer, self._old_table)
        for path in self._to_delete:
            with writing(path):
                path.unlink(missing_ok=True)
        if self.is_rewritten:
            rewrite_output(writer, self._source, self._info, self.changes, self._old_table)
            return True
        amend_in_place(writer, self.changes)
        try:
            if self._amendment:
                self._amendment.apply(paths.record)
        except OutputError as error:
            if self._must_store_paths:
                raise
            log.warning("%s The rows are kept, but changes to the inputs may go unnoticed.", error)
            return False
        return bool(self._amendment)

    def report(self) -> None:
        """Tell the user which inputs have changed or are gone, and which rows are outdated."""
        changes, path = self.changes, self._writer.paths.path
        face_methods.warn_of_earlier_method(path, self._info)
        unreadable = np.flatnonzero(changes.is_unreadable)
        if len(changed := np.setdiff1d(changes.stale, np.append(unreadable, self._outdated))):
            log.warning("%s changed, and will be computed again: %s", *self._describe(changed))
        if len(self._outdated):
            log.warning(
                "This release may give different rows for %s, which will be computed again: %s",
                *self._describe(self._outdated),
            )
        if count_dropped := len(changes.dropped):
            names = list_examples(self._dropped_ids, count_dropped)
            log.warning("Dropped the rows of %s: %s", format_count(count_dropped, "input"), names)
        if self._options.update:
            kept = format_count(len(changes.kept), "input")
            log.info("Updating %s, and keeping the rows of %s.", path, kept)
        elif len(unreadable):
            kept = f"The stored rows are kept. To drop them, pass {option('--update', True)}."
            log.warning("%s can no longer be read: %s. %s", *self._describe(unreadable), kept)

    def _describe(self, positions: Array) -> tuple[str, str]:
        """Return the number of inputs in words, and a few of their ids."""
        ids = [self._source.ids[position] for position in positions[:3].tolist()]
        return format_count(len(positions), "input"), list_examples(ids, len(positions))


def _open_matching_output(
    paths: OutputPaths, source: Source, info: RunInfo, update: bool
) -> tuple[RecordReader, int]:
    """Open an output that this run can continue, and count the inputs that it keeps unchecked."""
    if not paths.record.exists():
        found = next(filter(Path.exists, paths.files))
        raise OutputError(
            f"{found} was not written by mxinspect, or {paths.record.name} is missing."
        )
    with ExitStack() as on_error:
        file = on_error.enter_context(read_record(paths))
        migrate.infer_listing(file, source, info.inputs_listing)
        # Taking video from now on changes no photo's row.
        adds_video = info.video and not file.info.video and (update or source.find_video())
        _refuse_other_run(file, info, ["video"] if adds_video else [], update)
        if not file.rows_path.exists():
            raise OutputError(f"{paths.record} is from a run whose {file.rows_path} is gone.")
        trusted = migrate.infer_stamps(file, source)
        file.check_record()
        file.check_rows()
        on_error.pop_all()
    return file, trusted


def _refuse_other_run(file: RecordReader, info: RunInfo, ignored: list[str], update: bool) -> None:
    info = face_methods.adopt_earlier_method(info, file.info)
    besides_list = file.info.list_differences(info, [*ignored, "inputs_listing"])
    if differences := besides_list if update else file.info.list_differences(info, ignored):
        kind = OutputError if besides_list else _OtherInputList
        raise kind(f"{file.path} is from another run: {'; '.join(differences)}.")


def _refresh_info(stored: RunInfo, today: RunInfo, changes: Changes) -> RunInfo:
    """Return the RunInfo that the output will have. Most of it stays as the output began."""
    is_all_checked = not changes.is_unreadable[changes.kept].any()
    revision = today.decoder_revision if is_all_checked else 0
    return replace(
        stored,
        inputs_listing=today.inputs_listing,
        part=today.part,
        video=today.video,
        lists_videos=today.lists_videos,
        decoder_revision=max(stored.decoder_revision, revision),
    )


def _has_same_labels(file: RecordReader, source: Source, changes: Changes) -> bool:
    """Tell whether the inputs that keep their rows have the labels that they had."""
    old, new = file.input_labels, source.labels
    if old is None or new is None:
        return old is None
    if file.classes:
        old = np.array([*file.classes, ""])[old]
    if source.classes:
        new = np.array([*source.classes, ""])[new]
    return np.array_equal(old[changes.origins[changes.kept]], new[changes.kept])
