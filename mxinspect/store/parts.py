"""What the output of one part of a job records about the whole."""

from mxinspect.inputs.checksums import checksum
from mxinspect.inputs.sources.part import Part, PartNumber
from mxinspect.spelling import option
from mxinspect.store.formats import read_stored_info
from mxinspect.store.paths import OutputPaths
from mxinspect.store.run_info import PartInfo, RunInfo


def describe_part(part: Part) -> PartInfo:
    whole = part.whole
    return PartInfo(
        number=part.which.number,
        parts=part.which.parts,
        inputs=len(whole),
        inputs_listing=whole.hash_listing(),
        first_checksum=checksum(next(whole.samples([whole.find_typical_row()]))),
    )


def get_part_number(info: RunInfo) -> PartNumber | None:
    """Return which part an output is, or None if it is that of a whole job."""
    return PartNumber(info.part["number"], info.part["parts"]) if info.part else None


def find_other_part(paths: OutputPaths, info: RunInfo) -> str | None:
    """Return a message if the output exists, and is for another share of the job than this run."""
    stored, wanted = read_stored_info(paths), get_part_number(info)
    if not stored or (found := get_part_number(stored)) == wanted:
        return None
    if not wanted:
        shard = option("--shard", str(found))
        conflict = (
            f"is part {found} of a job. Pass {shard} to continue that part, join the parts with "
            "`mxinspect merge`"
        )
    elif not found:
        conflict = f"is a whole job, not part {wanted}. Choose another output"
    else:
        conflict = f"is part {found}, not part {wanted}. Give each part an output of its own"
    return f"{paths.path} {conflict}, or replace the file with {option('--overwrite', True)}."
