"""Connecting to a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from mxinspect.errors import DeviceError, UsageError, install_hint

_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Ray:
    """A cluster to extract on. By default its workers fill it."""

    address: str = "auto"
    """HOST:PORT, "auto" for a running cluster, or "local" for a private one."""
    _: KW_ONLY
    workers: int | None = None
    cpus: int | None = None
    """For each worker, as is `gpus`."""
    gpus: float = 0

    def __post_init__(self) -> None:
        if self.gpus < 0 or any(n is not None and n < 1 for n in (self.workers, self.cpus)):
            raise UsageError("Ray needs at least one worker with one CPU, and 0 or more GPUs.")


def import_ray() -> Any:
    # Ray reads these on import. Its own patience with a silent address runs to many minutes.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", str(_CONNECT_SECONDS))
    try:
        return import_module("ray")
    except ImportError:
        raise DeviceError(f"Ray is not installed; {install_hint('ray')}.") from None


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the calling program has already made is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with staying_on_this_machine():
                _start(ray, quiet)
                yield
        else:
            _connect(ray, address, quiet)
            yield
    finally:
        ray.shutdown()


@contextmanager
def staying_on_this_machine() -> Iterator[None]:
    """Make the Ray nodes started meanwhile listen on loopback and call nobody."""
    from unittest import mock  # Ray has no public settings for all of this

    import_ray()
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage statistics both off, Ray still starts this server, which
        # then asks the cloud providers' metadata services where it is running.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _start(ray: Any, settings: dict[str, Any]) -> None:
    try:
        ray.init("local", include_dashboard=False, **settings)
    except Exception as error:  # Ray raises a bare Exception when its node does not come up
        raise DeviceError(f"Ray could not start on this machine: {error}") from error


def _connect(ray: Any, address: str, settings: dict[str, Any]) -> None:
    try:
        if address != "auto":
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        ray.init(address, **settings)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(f"No Ray cluster answers at {address}: {reason}") from None


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError(f"--ray takes auto, local or HOST:PORT, not {address}.")
