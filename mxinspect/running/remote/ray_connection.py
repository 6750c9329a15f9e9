"""Connecting to a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from mxinspect.errors import DeviceError, UsageError, install_hint
from mxinspect.spelling import option

_CONNECT_SECONDS = 5
_LOCAL_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def import_ray() -> Any:
    # Ray reads these on import. By default it waits many minutes for a silent address.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", str(_CONNECT_SECONDS))
    try:
        return import_module("ray")
    except ImportError:
        raise DeviceError(f"Ray is not installed. To use it, {install_hint('ray')}.") from None


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Connect to a cluster or start one. A connection that the caller has made is left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with confine_ray_to_loopback():
                _start_local_cluster(ray, quiet)
                yield
        else:
            _join_cluster(ray, address, quiet)
            yield
    finally:
        ray.shutdown()


@contextmanager
def confine_ray_to_loopback() -> Iterator[None]:
    """Make the Ray nodes that start within the block listen on loopback and contact no one.

    No public setting does this. Ray reads the one for loopback only when it is imported, and even
    without dashboard and usage statistics its API server asks cloud metadata services where it is
    running. So two private names are replaced, and a Ray that lacks either is not started at all.
    """
    ray = import_ray()
    try:
        constants: Any = import_module("ray._private.ray_constants")
        node = import_module("ray._private.node").Node
        originals = constants.ENABLE_RAY_CLUSTER, node.start_api_server
    except (AttributeError, ImportError):
        raise DeviceError(
            f"{option('--ray', 'local')} cannot keep Ray {ray.__version__} off the network. Run "
            f"without Ray, or start a cluster yourself and pass {option('--ray', 'auto')}."
        ) from None
    environment = {name: os.environ[name] for name in _LOCAL_ENVIRONMENT if name in os.environ}
    os.environ.update(_LOCAL_ENVIRONMENT)
    constants.ENABLE_RAY_CLUSTER, node.start_api_server = False, lambda *_, **__: None
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER, node.start_api_server = originals
        for name in _LOCAL_ENVIRONMENT:
            del os.environ[name]
        os.environ.update(environment)


def _start_local_cluster(ray: Any, settings: dict[str, Any]) -> None:
    try:
        ray.init("local", include_dashboard=False, **settings)
    except Exception as error:  # Ray raises a bare Exception when its node does not come up
        raise DeviceError(f"Ray could not start on this machine: {error}") from error


def _join_cluster(ray: Any, address: str, settings: dict[str, Any]) -> None:
    try:
        if address != "auto":
            socket.create_connection(_parse_address(address), _CONNECT_SECONDS).close()
        ray.init(address, **settings)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise DeviceError(f"No Ray cluster answers at {address}: {reason}") from None


def _parse_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError(f"{option('--ray')} takes auto, local or HOST:PORT, not {address}.")
