"""`mxinspect devices`."""


def devices() -> None:
    """List the CPUs and GPUs, and which engines can use them.

    Example: mxinspect devices
    """
    from mxinspect.engines.devices import cpu_budget

    print(f"CPUs: {cpu_budget()}")
