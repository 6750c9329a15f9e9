"""Connecting to a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from mxinspect.errors import DeviceError, UsageError, install_hint

_CONNECT_SECONDS = 5
_LISTENS_TO_OTHER_MACHINES = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
_START_API_SERVER = "ray._private.node.Node.start_api_server"


def import_ray() -> Any:
    # Ray reads these on import. Its own patience with a silent address runs to many minutes.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", str(_CONNECT_SECONDS))
    try:
        return import_module("ray")
    except ImportError:
        raise DeviceError(f"Ray is not installed; {install_hint('ray')}.") from None


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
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
    """Make the Ray nodes started meanwhile listen on loopback and call nobody.

    Ray's public settings do not suffice. It reads the one for loopback only as it is imported,
    which the caller may have done. And with the dashboard and usage statistics both off, it still
    starts its API server, which asks the cloud providers' metadata services where it is running.
    So two private names are replaced, and a Ray that lacks either is not started at all.
    """
    from unittest import mock

    ray = import_ray()
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, settings), ExitStack() as patches:
        try:
            patches.enter_context(mock.patch(_LISTENS_TO_OTHER_MACHINES, False))
            patches.enter_context(mock.patch(_START_API_SERVER))
        except (AttributeError, ImportError):
            raise DeviceError(
                f"--ray local cannot keep Ray {ray.__version__} off the network. Leave out --ray, "
                "or start a cluster yourself and pass --ray auto."
            ) from None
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
