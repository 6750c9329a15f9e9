"""`Summary`: what a job's output holds in the end, and the lines that tell the user."""

from dataclasses import dataclass
from pathlib import Path

from mxinspect.errors import InputError
from mxinspect.notices import log
from mxinspect.running.failures import FailureLimit
from mxinspect.store.formats import read_record
from mxinspect.store.resume import list_examples
from mxinspect.store.writer import RowWriter
from mxinspect.text import format_count


@dataclass(frozen=True)
class Summary:
    """The state of an output when `extract` or `merge` returns."""

    path: Path
    rows: int
    computed: int
    """The number of inputs that this call worked on, rather than found finished."""
    failed: int
    inputs: int = 0
    """The number of inputs. It equals `rows`, unless each face or frame has its own row."""
    dropped: int = 0
    """The number of inputs whose rows an update dropped, as they are gone."""
    skipped: int = 0
    """The number of files that are not among the inputs, as they are not images."""
    without_faces: int = 0
    """The number of inputs that were read and had no face, if the run was for faces."""


class TooManyFailures(InputError):
    """More inputs failed than is allowed. The other rows are stored, as `summary` describes."""

    summary: Summary


def summarise_output(writer: RowWriter, computed: int = 0) -> Summary:
    """Warn of the inputs that failed, and return the state of the output."""
    with read_record(writer.paths) as file:
        failures, rows = file.list_failures(), len(file.owners)
        without_faces = file.count_without_faces()
        for reason, inputs in failures.items():
            names = list_examples(file.read_input_ids(inputs[:3]), len(inputs))
            log.warning("%s failed (%s): %s", format_count(len(inputs), "input"), reason, names)
    if failures:
        log.warning("%s Run extract again to retry the failed inputs.", writer.failure_note)
    failed = sum(map(len, failures.values()))
    return Summary(file.path, rows, computed, failed, writer.count, without_faces=without_faces)


def check_failures(summary: Summary, limit: FailureLimit) -> None:
    """Raise TooManyFailures if the output has more failed inputs than the limit."""
    try:
        limit.check(summary.failed, summary.inputs)
    except InputError as cause:
        error = TooManyFailures(*cause.args)
        error.summary = summary
        raise error from None


def describe_rows(summary: Summary, writer: RowWriter) -> str:
    """Return a sentence on how many rows the inputs gave, if it is not simply one each."""
    if not writer.details:
        return ""
    return f" It has {format_rows_and_inputs(summary)}.{describe_faceless_inputs(summary)}"


def format_rows_and_inputs(summary: Summary) -> str:
    """Return the output's counts, as in "6 rows from 4 inputs"."""
    return f"{format_count(summary.rows, 'row')} from {format_count(summary.inputs, 'input')}"


def describe_faceless_inputs(summary: Summary) -> str:
    """Return a sentence on the inputs that had no face, or "" if there are none."""
    count = summary.without_faces
    return f" No face was found in {format_count(count, 'input')}." if count else ""
