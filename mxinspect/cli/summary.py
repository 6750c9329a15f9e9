"""`--json` and `--quiet`, for the commands that write a feature file."""

import logging
from collections.abc import Callable
from typing import Annotated

import mxinspect
from mxinspect.cli.flags import Group, option
from mxinspect.cli.output import print_json
from mxinspect.notices import log

OUTPUT_HELP = "The file to write: .h5, .npy, .parquet or .csv."
_KEYS = ("rows", "inputs", "computed", "failed", "dropped", "skipped", "without_faces")


class _Reporter:
    def __init__(
        self,
        as_json: Annotated[bool, option("Output", "Print a summary as JSON.", "--json")] = False,
        quiet: Annotated[
            bool, option("Output", "Print only warnings and errors.", "--quiet", "-q")
        ] = False,
    ) -> None:
        self._as_json, self._quiet = as_json, quiet
        if quiet:
            log.setLevel(logging.WARNING)

    def run(self, job: Callable[..., "mxinspect.Summary"]) -> None:
        """Run a job and print its summary, even if it then fails for too many failed inputs."""
        try:
            self._print_summary(job(progress=not self._quiet))
        except mxinspect.TooManyFailures as error:
            self._print_summary(error.summary)
            raise

    def _print_summary(self, summary: "mxinspect.Summary") -> None:
        if self._as_json:
            print_json({key: getattr(summary, key) for key in _KEYS})


Reporter = Annotated[_Reporter, Group(_Reporter)]
