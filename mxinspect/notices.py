"""The logger for what a run chose (INFO) and for what it guessed or skipped (WARNING)."""

import logging

log = logging.getLogger("mxinspect")
