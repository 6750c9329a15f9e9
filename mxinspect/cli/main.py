"""The entry point. It imports almost nothing, so that Ctrl-C is handled from the start."""

import gc

from mxinspect.cli.interrupts import exit_on_interrupt

# A large graph has millions of long-lived objects, which the default threshold scans too often.
_ALLOCATIONS_PER_COLLECTION = 20_000


def main(arguments: list[str] | None = None) -> None:
    with exit_on_interrupt(is_whole_process=arguments is None):
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        from mxinspect.cli.app import run_command

        run_command(arguments)
