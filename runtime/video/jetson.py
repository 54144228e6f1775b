"""A Jetson's hardware decoder, through the GStreamer backend of JetPack's OpenCV."""

from __future__ import annotations

import re
from collections.abc import Generator
from pathlib import Path

import av
import cv2
import numpy as np

from ...common.errors import ActedgeError

DECODER_ELEMENTS = "nvv4l2decoder ! nvvidconv"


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
