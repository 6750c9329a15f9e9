"""`mxinspect devices`."""

import mxinspect
from mxinspect.cli.options import (
    Json,
)
from mxinspect.cli.output import print_json, print_lines, print_table


def devices(as_json: Json = False) -> None:
    """List the CPUs and GPUs, and which engines can use them.

    Example: mxinspect devices
    """
    found = mxinspect.devices()
    if as_json:
        print_json(found)
        return

    gpus, trouble, mask = found.gpus, found.driver_problem, found.cuda_visible_devices
    hidden = sum(gpu.index is None for gpu in gpus)
    effect = "not set"
    if mask is not None:
        effect = f"{mask!r}, which hides {hidden} of {len(gpus)} GPUs; the rest count from 0"
    print_lines(
        [
            f"CPUs: {found.cpus['usable']} usable of {found.cpus['total']}",
            f"GPUs: {len(gpus) - hidden or 'none'}" + (f" ({trouble})" if trouble else ""),
            f"CUDA_VISIBLE_DEVICES: {effect}",
            "",
        ]
    )
    if gpus:
        rows = [
            (
                "hidden" if g.index is None else g.index,
                g.name,
                _gib(g.free_bytes),
                _gib(g.total_bytes),
            )
            for g in gpus
        ]
        print_table(("--gpus", "Name", "Free", "Total"), rows, right=(2, 3))
        print()
    print_table(
        ("Engine", "Devices", "Limit"),
        [
            (name, ", ".join(s.devices) or "none", s.limit or "")
            for name, s in found.engines.items()
        ],
    )


def _gib(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.1f} GiB"
