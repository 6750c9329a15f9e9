"""`mxinspect devices`."""

import os
from dataclasses import asdict

from mxinspect.cli.options import Json
from mxinspect.cli.output import print_json, print_lines, print_table


def devices(as_json: Json = False) -> None:
    """List the CPUs and GPUs, and which engines can use them.

    Example: mxinspect devices
    """
    from mxinspect.engines.devices import cpu_budget
    from mxinspect.engines.support import SUPPORT, survey_gpus

    usable, total = cpu_budget(), os.cpu_count()
    gpus, trouble = survey_gpus()
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    engines = {name: find() for name, find in SUPPORT.items()}
    if as_json:
        print_json(
            {
                "cpus": {"usable": usable, "total": total},
                "gpus": [asdict(gpu) for gpu in gpus],
                "driver_problem": trouble,
                "cuda_visible_devices": mask,
                "engines": {name: asdict(support) for name, support in engines.items()},
            }
        )
        return

    hidden = sum(gpu.index is None for gpu in gpus)
    effect = "not set"
    if mask is not None:
        effect = f"{mask!r}, which hides {hidden} of {len(gpus)} GPUs; the rest count from 0"
    print_lines(
        [
            f"CPUs: {usable} usable of {total}",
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
        [(name, ", ".join(s.devices) or "none", s.limit or "") for name, s in engines.items()],
    )


def _gib(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.1f} GiB"
