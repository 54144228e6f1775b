"""Hardware decoders: a desktop card's NVDEC, and a Jetson's through the GStreamer in its OpenCV.

Left to itself, FFmpeg makes a CUDA context for each stream that PyAV opens, and each is reported to
take 400 MB. So NVDEC uses the primary context, which all of them and TensorRT share.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Generator
from contextlib import closing
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel

from ...common.errors import ActedgeError
from ...engines.gpu import is_jetson, sleep_while_waiting
from .decoder import open_decoder

log = logging.getLogger(__name__)

DECODER_ELEMENTS = "nvv4l2decoder ! nvvidconv"


def choose_decoder(path: Path) -> str:
    """Either "jetson" or "nvdec" if that gives the file's first picture, or else "software"."""
    try:
        if is_jetson():
            with open_decoder(path) as decoder:
                check_suitable(decoder.stream.codec_context)
            with closing(gstreamer_pictures(path)) as pictures:
                if next(pictures, None):
                    return "jetson"
        else:
            strict = open_nvdec(allow_software_fallback=False)
            with open_decoder(path, strict) as decoder:
                if decoder.stream.codec_context.is_hwaccel and next(decoder.pictures(), None):
                    return "nvdec"
        reason = "the hardware decoder does not take its codec, profile or size"
    except (ActedgeError, RuntimeError) as error:
        reason = str(error)
    log.warning("Decoding %s in software: %s", path, reason)
    return "software"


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


def check_suitable(codec: av.VideoCodecContext) -> None:
    """Raise the reason for not trying: a pipeline that cannot link can hang OpenCV as it opens."""
    if not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        raise ActedgeError("this OpenCV has no GStreamer; uninstall pip's copy to use JetPack's")
    if codec.name not in ("h264", "hevc") or codec.pix_fmt not in ("yuv420p", "yuvj420p"):
        raise ActedgeError("only 8-bit 4:2:0 H.264 and HEVC go to a Jetson's decoder")
    if codec.width % 8 or codec.height % 2:
        raise ActedgeError("GStreamer pads the planes of a picture of this size")


def gstreamer_pictures(path: Path) -> Generator[av.VideoFrame]:
    """Decode to planar YUV, so that colour and rotation are then handled as in software.

    The pictures have no times: this backend's CAP_PROP_POS_MSEC can be seconds out.
    """
    # The pipeline is a little language, so it is given a descriptor and never the file's name.
    with path.open("rb") as file:
        capture = cv2.VideoCapture(
            f"filesrc location=/proc/self/fd/{file.fileno()} ! parsebin ! {DECODER_ELEMENTS} ! "
            "video/x-raw,format=I420 ! appsink sync=false max-buffers=4",
            cv2.CAP_GSTREAMER,
        )
        try:
            while (planes := capture.read()[1]) is not None:
                yield av.VideoFrame.from_ndarray(np.asarray(planes, np.uint8), "yuv420p")
        finally:
            capture.release()
