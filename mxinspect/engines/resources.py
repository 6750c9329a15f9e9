"""The options that decide where and how fast a run goes, but not its results."""

from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Literal, TypeAlias

from mxinspect.cpus import count_usable_cpus
from mxinspect.errors import UsageError
from mxinspect.spelling import option

EngineName: TypeAlias = Literal["auto", "onnxruntime", "openvino", "torch", "mxnet"]
PrecisionName: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16", "int8"]


@dataclass(frozen=True)
class Ray:
    """A Ray cluster for `extract`. By default, as many workers are started as fit in it."""

    address: str = "auto"
    """HOST:PORT, "auto" for a running cluster, or "local" for a private one."""
    _: KW_ONLY
    workers: int | None = None
    cpus: int | None = None
    """The number of CPUs for each worker."""
    gpus: float = 0
    """The number of GPUs for each worker, or a fraction of one."""

    def __post_init__(self) -> None:
        if self.gpus < 0 or any(n is not None and n < 1 for n in (self.workers, self.cpus)):
            raise UsageError("Ray needs at least one worker with one CPU, and 0 or more GPUs.")
        if self.gpus > 1 and self.gpus % 1:
            raise UsageError(f"A Ray worker takes whole GPUs or a share of one, not {self.gpus:g}.")


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The devices, engine and limits of a run. `build_resources` builds them from options."""

    devices: tuple[str, ...] = ("cpu",)
    engine: str = "auto"
    batch_size: int | None = None
    winograd: bool = True
    gpu_memory_fraction: float | None = None
    log_placement: bool = False
    cpus: int = field(default_factory=count_usable_cpus)
    ray: Ray | None = None

    def __post_init__(self) -> None:
        size, share = self.batch_size, self.gpu_memory_fraction
        if size is not None and not (isinstance(size, Integral) and size >= 1):
            raise UsageError(
                f"{option('--batch-size')} must be a whole number, at least 1, not {size!r}."
            )
        if share is not None and not (isinstance(share, Real) and 0 < share <= 1):
            raise UsageError("The GPU memory fraction must be above 0 and at most 1.")
