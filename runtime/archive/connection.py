"""Joining a Ray cluster, or starting a private one that contacts no other host."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from ...common.errors import ActedgeError
from ...engines.gpu import has_nvidia_gpu, is_jetson

# Only file names pass through the object store, which by default takes 30% of the memory.
_OBJECT_STORE_BYTES = 80 * 2**20
_CONNECT_TIMEOUT_S = 10


@contextmanager
def connected(address: str, cpus: int | None = None) -> Iterator[None]:
    """A connection for the length of the block. One that the program has made is used as it is."""
    if ray.is_initialized():
        yield
        return
    with _kept_to_loopback() if address == "local" else nullcontext():
        try:
            if address == "local":
                _start(cpus)
            else:
                _join(address)
            yield
        finally:
            ray.shutdown()


@contextmanager
def _kept_to_loopback() -> Iterator[None]:
    """Ray has no public switch for these. If it renames them, this fails before it starts.

    - Unless it is told that there will be no other nodes, it listens on the network, and finds its
      own address by pointing a socket at a public DNS server.
    - With the dashboard and usage reports both off, it still starts an API server, which asks the
      clouds' metadata addresses where it is running.
    """
    alone = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, alone),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        yield


def _start(cpus: int | None) -> None:
    try:
        ray.init(
            "local",
            num_cpus=cpus,
            # Ray counts GPUs through NVML, which not every JetPack has.
            num_gpus=1 if is_jetson() and has_nvidia_gpu() else None,
            # Or, where it finds /dev/accel* or /dev/vfio, it asks Google's metadata server.
            resources={"TPU": 0},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except Exception as error:  # A start that times out raises the base class.
        raise ActedgeError(f"Ray did not start: {error} Run again, or without --ray.") from error


def _join(address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would go on trying a wrong address for minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("an address is HOST:PORT, ray://HOST:PORT, auto or local")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise ActedgeError(f"Cannot join the Ray cluster: {str(error).rstrip('.')}.") from error
