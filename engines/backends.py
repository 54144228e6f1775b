"""Choosing a backend. Each library is imported only once it is chosen."""

from __future__ import annotations

import importlib
import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from ..common.errors import EngineError
from .gpu import has_driverless_gpu, has_nvidia_gpu, is_jetson
from .protocol import Backend
from .tensorrt_versions import Capability, TensorRT, adapt

if TYPE_CHECKING:
    from .cuda_device import Device

log = logging.getLogger(__name__)

BackendName: TypeAlias = Literal["auto", "tensorrt", "onnxruntime"]

_OR_THE_CPU = "To run on the CPU instead, pass --backend onnxruntime."


def open_backend(name: BackendName = "auto", *, threads: int | None = None) -> Backend:
    """Start a backend. "auto" is TensorRT wherever there is an NVIDIA GPU, even a broken one.

    `threads` is for ONNX Runtime, which otherwise takes the cores that this process may use.
    """
    if name not in get_args(BackendName):
        raise EngineError(f"There is no backend {name!r}. Choose from {get_args(BackendName)}.")
    if name == "tensorrt" or (name == "auto" and has_nvidia_gpu()):
        return _open_tensorrt()
    if name == "auto" and has_driverless_gpu():
        log.warning("Running on the CPU: no driver offers this machine's NVIDIA GPU.")
    from .onnxruntime_backend import OnnxRuntimeBackend

    return OnnxRuntimeBackend(threads)


def choose_library(capability: Capability) -> TensorRT:
    """Classic TensorRT, which tunes its kernels on the GPU itself, or else TensorRT-RTX."""
    problems: list[str] = []
    for package in filter(find_spec, ("tensorrt", "tensorrt_rtx")):
        try:
            library = adapt(importlib.import_module(package))
        except Exception as error:  # A package that loads native libraries can raise anything.
            problems.append(f"The {package} package will not load: {str(error).rstrip('.')}.")
            continue
        if library.supports(capability):
            if problems:
                log.warning("%s Using %s.", " ".join(problems), library.flavour)
            return library
        problems.append(
            f"{library.flavour} {library.version} does not support this GPU, whose compute "
            f"capability is {capability[0]}.{capability[1]}."
        )
    fix = (
        "Install JetPack's (`sudo apt install nvidia-jetpack`), and use the system's Python in a "
        "virtual environment made with --system-site-packages."
        if is_jetson()
        else "For an RTX card, install actedge's `rtx` extra; for others, `pip install tensorrt`."
    )
    raise EngineError(f"{' '.join(problems) or 'TensorRT is not installed.'} {fix}")


def _open_tensorrt() -> Backend:
    from .tensorrt_backend import TensorRTBackend

    device = None
    try:
        device = _open_device()
        return TensorRTBackend(choose_library(device.capability), device)
    except EngineError as error:
        if device is not None:
            device.close()
        raise EngineError(f"Cannot use TensorRT. {error} {_OR_THE_CPU}") from error


def _open_device() -> Device:
    try:
        from .cuda_device import Device
    except ImportError as error:
        raise EngineError(
            f"The cuda-bindings package will not load: {error}. Install the one with your CUDA's "
            "major version: actedge's extras `jetpack6`, `jetpack7` and `rtx` each do."
        ) from error
    try:
        return Device()
    except (EngineError, RuntimeError) as error:  # The bindings raise if they find no driver.
        fix = (
            "Check that this user is in the `video` group, and that a container has the nvidia "
            "runtime."
            if is_jetson()
            else "Check that `nvidia-smi` lists a GPU."
        )
        reason = str(error).partition("\n")[0].rstrip(".:")
        raise EngineError(f"The NVIDIA driver did not start: {reason}. {fix}") from error
