"""A desktop card's hardware decoder, with one CUDA context for every file and camera.

Left to itself, FFmpeg makes a context for each stream that PyAV opens, and each is reported to take
400 MB. The primary context is shared by all of them, and by TensorRT.
"""

from __future__ import annotations

import logging
from functools import cache

import av
from av.codec.hwaccel import HWAccel

from ...common.errors import ActedgeError
from ...engines.gpu import sleep_while_waiting

log = logging.getLogger(__name__)


def open_nvdec(*, allow_software_fallback: bool = True) -> HWAccel:
    """For `av.open`. It raises the reason if the context cannot be shared."""
    try:
        _hold_primary_context()
    except av.FFmpegError as error:
        raise ActedgeError(
            f"FFmpeg cannot share the GPU's CUDA context ({error.strerror})"
        ) from error
    except OSError as error:
        raise ActedgeError(f"the NVIDIA driver does not load ({error})") from error
    return _sharing(allow_software_fallback)


def nvdec_or_software(name: str) -> HWAccel | None:
    try:
        return open_nvdec()
    except ActedgeError as error:
        log.warning("Decoding %s in software: %s", name, error)
        return None


@cache
def _hold_primary_context() -> av.CodecContext:
    """A decoder that is never closed, so the context is not made anew for each file or connection.

    FFmpeg refuses a primary context that is already in use unless it has FFmpeg's own choice of
    flags (`cuda_context_init` in libavutil/hwcontext_cuda.c).
    """
    sleep_while_waiting()
    return av.CodecContext.create("h264", "r", _sharing(allow_software_fallback=False))


def _sharing(allow_software_fallback: bool) -> HWAccel:
    # An option and not a flag, since PyAV drops the flags when it copies this for a stream.
    options: dict[str, object] = {"primary_ctx": "1"}
    return HWAccel("cuda", allow_software_fallback=allow_software_fallback, options=options)
