"""Bringing an output in line with its inputs, so that all that is left is to continue it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mxinspect.errors import OutputError, abridge
from mxinspect.files import writing
from mxinspect.inputs.batches import DETAILS, RowBatch
from mxinspect.inputs.source import Source
from mxinspect.notices import log
from mxinspect.store.appending import compact, writer_for
from mxinspect.store.changes import Changes
from mxinspect.store.create import add_stamps, check_free_space, create_output
from mxinspect.store.identity import Identity
from mxinspect.store.layout import Layout, Status, replacement_of
from mxinspect.store.ragged import gather
from mxinspect.store.reader import OutputFile
from mxinspect.store.tables import release_table
from mxinspect.store.writer import Ledger
from mxinspect.types import Array

_OUR_NAMES = {"features", "ids", "labels", "classes", "status", "reason", "stamps", "table"}
_OUR_NAMES |= {"input", "inputs", *DETAILS}
_BLOCK_BYTES, _BLOCK_INPUTS = 8 << 20, 16_384
_WORTH_GUARDING = 10  # fewer files may well all be replaced, and their rows are soon made again


def reconcile(
    layout: Layout, source: Source, identity: Identity, *, update: bool, overwrite: bool
) -> None:
    """Afterwards the output has these inputs, and none of its finished rows is stale."""
    with OutputFile(layout.path) as file:
        same_list, attrs = identity.has_inputs_of(file.attrs), file.attrs
        changes = Changes(file, source, same_list, update)
        has_stamps, is_done = file.has_stamps, (file.input_status == Status.DONE).all()
        foreign = sorted(file.record.keys() - _OUR_NAMES)
    if not overwrite:
        _refuse_losses(layout, source, changes, update)
    kept, stale = changes.kept, changes.stale
    is_rearranged = not same_list or (changes.origins[kept] != kept).any()
    if is_rearranged or len(stale) or not is_done:
        release_table(layout, overwrite)

    def renewed() -> dict[str, str]:
        """How the settings were first arrived at stays as the file has it."""
        return {name: value for name, value in identity.attrs.items() if name != "origins"}

    if is_rearranged:
        if foreign and not overwrite:
            raise OutputError(
                f"{layout.record_path} has been given {abridge(foreign)}, which an update would "
                "lose. Move that out, or add --overwrite."
            )
        _rewrite(layout, source, attrs | renewed(), changes)
    else:
        if not has_stamps and not _took_stamps(layout, renewed() | attrs):
            changes.is_trusted[:] = False
        _amend(layout, changes)
    _report(layout, source, changes, update)


def finish_replacing(layout: Layout) -> None:
    """Call it with the output locked. It completes or clears away what a killed update left."""
    ready = replacement_of(layout.path)
    with writing(layout.path):
        shutil.rmtree(ready.with_suffix(".draft"), ignore_errors=True)
        if ready.exists():
            for new, old in zip(_staged(layout, "ready").paths, layout.paths, strict=True):
                with suppress(FileNotFoundError):
                    new.replace(old)
            layout.shards_path.unlink(missing_ok=True)
            shutil.rmtree(ready)


def _refuse_losses(layout: Layout, source: Source, changes: Changes, update: bool) -> None:
    if 2 * changes.dropped > changes.had:
        raise OutputError(
            f"{changes.dropped:,} of the {changes.had:,} finished inputs of {layout.path} are gone "
            "or unreadable. Is this the right folder, and is its disk mounted? To drop their rows, "
            "add --overwrite."
        )
    are_few = len(changes.stale) < _WORTH_GUARDING
    if _is_other_dataset(source, changes.kept, changes.stale) and not (update and are_few):
        harmless = "were replaced or reordered" if are_few else "are only in another order"
        raise OutputError(
            f"{layout.path} is from another run: its inputs had the same names as these, but other "
            "content. Choose another output, or replace it with --overwrite."
            + ("" if update else f" If they {harmless}, pass --update.")
        )


def _is_other_dataset(source: Source, kept: Array, stale: Array) -> bool:
    """Whether none of its inputs, or none of its loose files, is as it was."""
    if len(stale) < 2 or not len(kept):
        return len(stale) > 1
    return not any(source.files(kept.data)) and len([*islice(source.files(stale.data), 2)]) > 1


def _took_stamps(layout: Layout, attrs: Mapping[str, Any]) -> bool:
    """It takes a copy of the file, and want of room for that must not stop a run."""
    try:
        add_stamps(layout, attrs)
    except OutputError as error:
        log.warning("%s Its rows are kept, and changes to its inputs go unnoticed.", error)
        return False
    return True


def _amend(layout: Layout, changes: Changes) -> None:
    """In place, so that one edited photo does not cost a copy of the file."""
    if len(stale := changes.stale):
        with writer_for(layout) as writer:
            writer.withdraw(stale.tolist())
    if len(restamped := changes.restamped):
        # This only spares the next run some reading, so a read-only output is no error.
        with suppress(OutputError), Ledger(layout) as ledger:
            ledger.stamp(changes.stamps_of(restamped))


def _rewrite(layout: Layout, source: Source, attrs: Mapping[str, Any], changes: Changes) -> None:
    """The new files are made in a folder aside. Once that is renamed, they are the output."""
    new = _staged(layout, "draft")
    try:
        with writing(layout.path):
            new.path.parent.mkdir()
        with OutputFile(layout.path) as old:
            # Rows of format 2 are written twice: as shards, and compacted.
            check_free_space(layout, source, 2 * len(old.owners) * layout.is_ragged)
            create_output(new, source, attrs)
            with writer_for(new) as writer:
                for batch in _kept_rows(old, layout, changes):
                    writer.write(batch)
        compact(new)
        with writing(layout.path):
            for made, replaced in zip(new.paths, layout.paths, strict=True):
                shutil.copymode(replaced, made)
            new.path.parent.rename(replacement_of(layout.path))
    finally:
        finish_replacing(layout)


def _staged(layout: Layout, stage: str) -> Layout:
    suffix = layout.path.suffix if layout.is_npy or layout.is_table else ".h5"
    folder = replacement_of(layout.path).with_suffix(f".{stage}")
    return replace(layout, path=folder / f"rows{suffix}")


def _kept_rows(old: OutputFile, layout: Layout, changes: Changes) -> Iterator[RowBatch]:
    """As if they had just been computed. A video that was half done starts again."""
    kept = changes.kept[old.input_status[changes.origins[changes.kept]] == Status.DONE]
    owners, details = old.owners, old.details
    starts, stops = (np.searchsorted(owners, changes.origins[kept], x) for x in ("left", "right"))
    row_bytes = sum(map(layout.row_bytes, layout.row_shapes))
    sizes = np.cumsum(np.maximum((stops - starts) * row_bytes, _BLOCK_BYTES // _BLOCK_INPUTS))
    for part in np.split(np.arange(len(kept)), np.flatnonzero(np.diff(sizes // _BLOCK_BYTES)) + 1):
        if not len(part):
            continue
        positions, counts = kept[part], stops[part] - starts[part]
        rows = np.arange(counts.sum()) + (starts[part] - counts.cumsum() + counts).repeat(counts)
        yield RowBatch(
            inputs=dict.fromkeys(positions.tolist(), ""),
            failures={},
            owners=positions.repeat(counts).tolist(),
            regions=[],
            features={x: gather(old.features(x), rows) for x in layout.row_shapes},
            details={name: values[rows] for name, values in details.items()},
            stamps=changes.stamps_of(positions),
        )


def _report(layout: Layout, source: Source, changes: Changes, update: bool) -> None:
    def some(positions: Array) -> str:
        names = abridge(repr(source.ids[position]) for position in positions[:3].tolist())
        return names + ", ..." * (len(positions) > 3)

    if trusted := int(changes.is_trusted.sum()):
        log.warning(
            "%s has no record of the content of %s inputs, as in files from earlier releases. "
            "Their rows are kept unchecked, and from now on a change is noticed.",
            layout.path,
            f"{trusted:,}",
        )
    unreadable = np.flatnonzero(changes.is_unreadable)
    if len(changed := np.setdiff1d(changes.stale, unreadable)):
        log.warning("%s changed, and will be computed again: %s", _count(changed), some(changed))
    if update:
        counts = f"{len(changes.kept):,} inputs, and dropping those of {changes.dropped:,}"
        log.info("Updating %s: keeping the rows of %s.", layout.path, counts)
    elif len(unreadable):
        log.warning(
            "%s can no longer be read: %s. Their rows are kept, unless you pass --update.",
            _count(unreadable),
            some(unreadable),
        )


def _count(inputs: Array) -> str:
    return f"{len(inputs):,} input{'s' * (len(inputs) > 1)}"
