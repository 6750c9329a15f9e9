"""`mxinspect merge`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

import mxinspect
from mxinspect.cli.options import Overwrite, output_option
from mxinspect.cli.run_options import MaxFailed, Strict
from mxinspect.cli.summary import OUTPUT_HELP, Reporter


def merge(
    parts: Annotated[
        list[str],
        Argument(metavar="FEATURES...", help="The outputs of `extract --shard`, in any order."),
    ],
    *,
    output: Annotated[Path, output_option(OUTPUT_HELP)],
    overwrite: Overwrite = False,
    strict: Strict = False,
    max_failed: MaxFailed = None,
    report: Reporter,
) -> None:
    """Join the parts of a job into the file that a single run of extract would have written.

    Example: mxinspect merge part0.h5 part1.h5 -o features.h5
    """
    report.run(
        partial(
            mxinspect.merge,
            parts,
            output,
            overwrite=overwrite,
            strict=strict,
            max_failed=max_failed,
        )
    )
