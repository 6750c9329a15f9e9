"""Repeating a step without repeating its notices."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

from mxinspect.notices import log


@contextmanager
def mute_notices() -> Iterator[None]:
    """Drop what this thread logs inside the block."""
    muted = get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != muted

    log.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        log.removeFilter(is_from_other_thread)
