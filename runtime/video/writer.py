"""H.264 in MP4, in the form that browsers play."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.files import create_private, replacing
from ..results import Image

_TICKS_PER_S = 90_000
_BT709 = 1  # The same number in FFmpeg's lists of matrices, primaries and transfer curves.


def write_video(path: str | os.PathLike[str], frames: Iterable[Image], fps: float) -> None:
    """Write RGB frames at a constant rate."""
    with replacing(Path(path)) as scratch, VideoEncoder(scratch, fps, crf=18) as encoder:
        index = None
        for index, image in enumerate(frames):
            encoder.write(image, index / fps)
        if index is None:
            raise ActedgeError(f"There are no frames to write to {path}.")


def encode_video(frames: Iterable[Image], times_s: Sequence[float], fps: float) -> bytes:
    """A short video as bytes, so that its size is known before it takes room on a disk."""
    file = _MemoryFile(len(times_s))
    with VideoEncoder(file, fps) as encoder:
        for image, time_s in zip(frames, times_s, strict=True):
            encoder.write(image, time_s)
    return file.getvalue()


class _MemoryFile(io.BytesIO):
    """FFmpeg moves an index to the front only in a file it can reopen, so room is kept for it."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.index_bytes = 2048 + 48 * frames  # A frame's rows in all of the tables take up to 37.


def join_videos(parts: list[Path], path: Path) -> None:
    """Copy the files that an `VideoEncoder` made of successive stretches of one video into one."""
    with _open_mp4(path) as output:
        for part in parts:
            with av.open(f"file:{part.absolute()}") as container:
                if not output.streams.video:
                    output.metadata.update(container.metadata)
                    output.add_stream_from_template(container.streams.video[0])
                for packet in container.demux():
                    if packet.size:
                        packet.stream = output.streams.video[0]
                        output.mux(packet)


class VideoEncoder(AbstractContextManager["VideoEncoder"]):
    """A context manager that takes RGB frames of one size with their times.

    An odd side gains one pixel. `fps` is only nominal. A lower `crf` is better and larger.
    A `live` file is written in fragments, so it plays as it grows and after a power failure. Its
    encoder keeps to one thread and holds no frames back, and other users cannot read it.
    """

    def __init__(
        self,
        path: Path | _MemoryFile,
        fps: float = 25,
        crf: int = 23,
        *,
        live: bool = False,
        comment: str = "",
    ) -> None:
        self._path, self._fps, self._crf, self._live = path, fps, crf, live
        self._metadata = {"comment": comment} if comment else {}
        self._stream: av.VideoStream | None = None
        self._failure: Exception | None = None
        self._last_tick = -1
        self._period_ticks = round(_TICKS_PER_S / fps)

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, image: Image, time_s: float) -> None:
        if self._failure:
            raise self._failure
        height, width, _ = image.shape
        even: NDArray[Any] = np.ascontiguousarray(image)
        if height % 2 or width % 2:  # 4:2:0 has no odd sizes, and scaling would move coordinates.
            even = cv2.copyMakeBorder(even, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        tick = max(round(time_s * _TICKS_PER_S), self._last_tick + 1)
        if self._stream is None:
            self._stream = self._start(*even.shape[:2])
        else:
            self._period_ticks = tick - self._last_tick
        picture = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(even, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        picture.pts = self._last_tick = tick
        picture.time_base = Fraction(1, _TICKS_PER_S)
        self._mux(self._stream, picture)

    def close(self) -> None:
        """Finish the file and free the codec's memory."""
        stream, self._stream = self._stream, None
        if stream is not None:
            with self._container:
                if not self._failure:
                    self._mux(stream, None)
            del self._container, self._reformatter

    def _mux(self, stream: av.VideoStream, picture: av.VideoFrame | None) -> None:
        for packet in stream.encode(picture):
            # MP4 uses this for the last frame alone, which then lasts as long as the one before.
            packet.duration = self._period_ticks
            try:
                self._container.mux(packet)
            except Exception as error:
                # If it was the header that failed, FFmpeg has freed the muxer's state, and one
                # more packet is a segmentation fault.
                self._failure = error
                raise

    def _start(self, height: int, width: int) -> av.VideoStream:
        self._container = _open_mp4(self._path, self._live)
        self._container.metadata.update(self._metadata)
        self._reformatter = VideoReformatter()
        # Without B-frames, an MP4's length is right even when the frame rate varies.
        options = {"preset": "superfast", "crf": str(self._crf), "bf": "0"}
        if self._live:
            options |= {"tune": "zerolatency", "threads": "1"}
        rate = Fraction(self._fps).limit_denominator(1001)
        stream = self._container.add_stream("libx264", rate, options)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_S)
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        codec.thread_type = "AUTO"
        return stream


def _open_mp4(path: Path | _MemoryFile, live: bool = False) -> OutputContainer:
    # The movie's own clock, in which a late start is stored, would round it to milliseconds.
    options = {"movflags": "+faststart", "movie_timescale": str(_TICKS_PER_S)}
    if isinstance(path, _MemoryFile):
        del options["movflags"]
        options["moov_size"] = str(path.index_bytes)
        return av.open(path, "w", "mp4", container_options=options)
    if live:
        create_private(path)
        options["movflags"] = "+frag_keyframe+empty_moov+default_base_moof"
        options |= {"frag_duration": "1000000", "flush_packets": "1"}  # In microseconds.
    return av.open(f"file:{path.absolute()}", "w", "mp4", container_options=options)
