"""`mxinspect devices`."""

import mxinspect
from mxinspect.cli.options import Json
from mxinspect.cli.output import print_json, print_lines, print_table
from mxinspect.text import format_count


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
        effect = f"{mask!r}, which hides {hidden} of {format_count(len(gpus), 'GPU')}"
        effect += "; the rest are numbered from 0"
    print(f"CPUs: {found.cpus['usable']} usable of {found.cpus['total']}")
    print_lines([f"GPUs: {len(gpus) - hidden or 'none'}" + (f" ({trouble})" if trouble else "")])
    print_lines([f"CUDA_VISIBLE_DEVICES: {effect}", ""])
    if gpus:
        rows = []
        for gpu in gpus:
            index = "hidden" if gpu.index is None else gpu.index
            rows.append((index, gpu.name, *map(_format_gib, (gpu.free_bytes, gpu.total_bytes))))
        print_table(("--gpus", "Name", "Free", "Total"), rows, right=(2, 3))
        print()
    engines = [(n, ", ".join(e.devices) or "none", e.limit or "") for n, e in found.engines.items()]
    print_table(("Engine", "Devices", "Limit"), engines)


def _format_gib(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.1f} GiB"
