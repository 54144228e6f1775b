"""H.264 in MP4, in the form that browsers play."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..errors import ActedgeError
from ..files import replacing
from ..results import Image

_TICKS_PER_S = 90_000
_BT709 = 1  # The same number in FFmpeg's lists of matrices, primaries and transfer curves.


def write_video(path: str | os.PathLike[str], frames: Iterable[Image], fps: float) -> None:
    """Write RGB frames at a constant rate."""
    with replacing(Path(path)) as scratch, open_encoder(scratch, crf=18) as encoder:
        encoder.period_s = 1 / fps
        for index, image in enumerate(frames):
            encoder.write(image, index / fps)
        if not encoder.started:
            raise ActedgeError(f"There are no frames to write to {path}.")


@contextmanager
def open_encoder(path: Path, crf: int = 23) -> Iterator[Encoder]:
    """`crf` is x264's quality: lower is better and larger."""
    with av.open(f"file:{path.absolute()}", "w", "mp4", {"movflags": "+faststart"}) as container:
        encoder = Encoder(container, crf)
        yield encoder
        encoder.finish()


class Encoder:
    """Takes RGB frames of one size with their times. An odd side gains one pixel."""

    def __init__(self, container: OutputContainer, crf: int) -> None:
        self.period_s = 1 / 25  # How long the last frame is shown: as long as the one before it.
        self._container = container
        self._crf = crf
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._last_tick = -1

    @property
    def started(self) -> bool:
        return self._stream is not None

    def write(self, image: Image, time_s: float) -> None:
        height, width, _ = image.shape
        even = image
        if height % 2 or width % 2:  # 4:2:0 has no odd sizes, and scaling would move coordinates.
            even = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        picture = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(even), "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        picture.pts = max(round(time_s * _TICKS_PER_S), self._last_tick + 1)
        picture.time_base = Fraction(1, _TICKS_PER_S)
        if self._stream is None:
            self._stream = self._add_stream(picture)
        else:
            self.period_s = (picture.pts - self._last_tick) / _TICKS_PER_S
        self._last_tick = picture.pts
        self._mux(self._stream, picture)

    def finish(self) -> None:
        if self._stream is not None:
            self._mux(self._stream, None)

    def _mux(self, stream: av.VideoStream, picture: av.VideoFrame | None) -> None:
        for packet in stream.encode(picture):
            packet.duration = round(self.period_s * _TICKS_PER_S)
            self._container.mux(packet)

    def _add_stream(self, picture: av.VideoFrame) -> av.VideoStream:
        rate = Fraction(1 / self.period_s).limit_denominator(1001)
        # Without B-frames, an MP4's length is right even when the frame rate varies.
        options = {"preset": "superfast", "crf": str(self._crf), "bf": "0"}
        stream = self._container.add_stream("libx264", rate, options)
        stream.width, stream.height, stream.pix_fmt = picture.width, picture.height, "yuv420p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_S)
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        codec.thread_type = "AUTO"
        return stream
