"""One pass of FFmpeg over the first video stream of a local file."""

from __future__ import annotations

import heapq
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from ...common.errors import ActedgeError
from .frame import MAX_SIDE, check_file, check_size

Stamped: TypeAlias = tuple[float | None, av.VideoFrame]

# Formats that hold their own pictures. FFmpeg also knows playlists and scripts (HLS, concat, SDP),
# which would make it open whatever files or addresses they name, and it renders text as video.
_SELF_CONTAINED = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,dhav,gif,ivf,yuv4mpegpipe,"
    "h264,hevc,vvc,m4v,mpegvideo,mjpeg,jpeg_pipe,av1,obu"
)
_DEFAULT_FPS = 25  # FFmpeg's own choice for a stream that states none.
# How far the packets of a whole file may fall short of the length in its header.
_SLACK_S = 0.25
_MOST_REORDERED = 16  # The largest picture buffer that H.264 and HEVC allow.

_TS_SYNC = 0x47
# Plain packets, those of AVCHD with a time code in front, and those with parity bytes behind.
_TS_SIZE_AND_SYNC_AT = ((188, 0), (192, 4), (204, 0))
_TS_PACKETS_CHECKED = 3
_MATROSKA_SEGMENT = 0x08538067


@contextmanager
def open_decoder(path: Path, hwaccel: HWAccel | None = None) -> Iterator[Decoder]:
    try:
        container = av.open(
            f"file:{path.absolute()}",
            container_options={"format_whitelist": _SELF_CONTAINED, "protocol_whitelist": "file"},
            metadata_errors="replace",
            hwaccel=hwaccel,
        )
    except av.FFmpegError as error:
        if hwaccel:  # The file has opened without it before.
            raise ActedgeError(f"the CUDA device cannot be opened ({error.strerror})") from error
        check_file(path)  # It may have gone since it was first opened.
        with path.open("rb") as file:
            is_mp4 = file.read(8)[4:] == b"ftyp"
        if is_mp4:
            raise ActedgeError(
                f"{path} is an MP4 or MOV file whose index is missing or damaged, so no frame can "
                "be read. The index is written last: copy the file again, or record to MKV or "
                "MPEG-TS, which survive an interruption."
            ) from error
        raise ActedgeError(
            f"{path} is not a video file, or its header is damaged or was never written."
        ) from error
    with container:
        yield Decoder(path, container)


class Decoder:
    """At the end of `pictures` or `stamps`, `damage` says what was wrong with the file, if any."""

    def __init__(self, path: Path, container: InputContainer) -> None:
        videos = [
            stream
            for stream in container.streams.video
            if not stream.disposition & Disposition.attached_pic
        ]
        if not videos:
            raise ActedgeError(f"{path} has no video stream.")
        self._container = container
        self.stream = videos[0]
        codec = self.stream.codec_context
        if codec is None:
            raise ActedgeError(f"{path} is in a video codec that FFmpeg cannot decode.")
        check_size(str(path), codec.height, codec.width)
        codec.options = {"max_pixels": str(MAX_SIDE**2)}  # A later frame can outgrow the header.
        codec.thread_type = "AUTO"
        # On a GPU, more threads only take more of the decoder's few surfaces.
        codec.thread_count = 1 if codec.is_hwaccel else 0
        self.period_s = 1 / float(self.stream.guessed_rate or _DEFAULT_FPS)
        self.damage: str | None = None
        self._tick_s = float(self.stream.time_base or 0)
        # AVI stores no display times, and FFmpeg's guesses are out of order around B-frames.
        self._by_decoding_time = container.format.name == "avi"

    @property
    def duration_s(self) -> float | None:
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    def seek(self, stamp_s: float) -> bool:
        """Move to about the key frame before `stamp_s`, if the format allows."""
        unstamped = cast(int, av.format.Flags.no_timestamps.value)
        if not self.stream.time_base or self._container.format.flags & unstamped:
            return False
        try:
            self._container.seek(round(stamp_s / self.stream.time_base), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def pictures(self) -> Iterator[Stamped]:
        """Every picture that can be decoded, in display order, with the file's stamp in seconds."""
        for packet in self._packets():
            try:
                pictures = self.stream.decode(packet)
            except av.FFmpegError as error:
                self.damage = self.damage or f"a frame cannot be decoded ({error.strerror})"
                continue
            for picture in pictures:
                if picture.is_corrupt:
                    self.damage = self.damage or "a frame is corrupt"
                yield self._stamp_s(picture), picture

    def stamps(self) -> Iterator[float | None]:
        """The stamp of each picture in display order, without decoding any."""
        waiting: list[float] = []
        latest_dts = -math.inf
        for packet in self._packets():
            if packet is None or packet.is_discard:
                continue
            if (stamp_s := self._stamp_s(packet)) is None:
                yield None
                continue
            if packet.dts is not None:
                if packet.dts < latest_dts:  # The clock has restarted.
                    yield from sorted(waiting)
                    waiting.clear()
                latest_dts = packet.dts
            heapq.heappush(waiting, stamp_s)
            if len(waiting) > _MOST_REORDERED:
                yield heapq.heappop(waiting)
        yield from sorted(waiting)

    def _stamp_s(self, item: av.VideoFrame | av.Packet[Any]) -> float | None:
        ticks = item.dts if self._by_decoding_time else item.pts
        return None if ticks is None else ticks * self._tick_s

    def _packets(self) -> Iterator[av.Packet[Any] | None]:
        """The video's packets, and then None, which drains the decoder."""
        ends: dict[int, int] = {}
        suspect = None
        try:
            for packet in self._container.demux():
                index, start = packet.stream_index, packet.pts or packet.dts or 0
                ends[index] = max(ends.get(index, 0), start + (packet.duration or 0))
                if index != self.stream.index or not packet.size:
                    continue
                if suspect is not None:
                    yield suspect
                # Held back in case it is the last: an error while draining loses sound frames.
                suspect = packet if packet.is_corrupt else None
                if suspect is None:
                    yield packet
        except av.FFmpegError as error:
            self.damage = self.damage or f"the rest cannot be read ({error.strerror})"
        if suspect is not None:
            self.damage = self.damage or "its last frame is incomplete"
        streams = self._container.streams
        reached_s = max((end * (streams[i].time_base or 0) for i, end in ends.items()), default=0)
        if reached_s + self.period_s + _SLACK_S < (promised_s := self._promised_s()):
            self.damage = f"it ends at {float(reached_s):.1f} s of {promised_s:.1f} s"
        yield None

    def _promised_s(self) -> float:
        """The length written in the header; 0 for formats whose length FFmpeg only estimates."""
        kind = self._container.format.name.split(",")[0]
        if kind == "avi":
            return float(self.stream.frames * (self.stream.time_base or 0))
        return (self._container.duration or 0) / av.time_base if kind in ("mov", "matroska") else 0


def ends_abruptly(path: Path, format_name: str) -> bool:
    """Whether a file stops inside one of its packets or elements. The name is FFmpeg's.

    An interrupted recording states no length, so only the container's own structure shows the cut.
    """
    check = {"mpegts": _ts_is_cut, "matroska,webm": _matroska_is_cut}.get(format_name)
    if check is None:
        return False
    try:
        with path.open("rb") as file:
            return check(file, file.seek(0, os.SEEK_END))
    except OSError:  # A recorder has moved or deleted it since it was opened.
        return False


def _ts_is_cut(file: BinaryIO, size: int) -> bool:
    for packet, sync_at in _TS_SIZE_AND_SYNC_AT:
        file.seek(max(size - _TS_PACKETS_CHECKED * packet, 0))
        if set(file.read()[sync_at::packet]) == {_TS_SYNC}:
            return False
    return True


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    """Step over each element of known length, and into each of unknown length (RFC 8794)."""
    position = 0
    while position < size:
        file.seek(position)
        (kind, _), (length, width) = _variable_integer(file), _variable_integer(file)
        if not width:  # Zeros where data should be, or no more bytes.
            return True
        known = length != (1 << 7 * width) - 1
        position = file.tell() + (length if known else 0)
        if known and kind == _MATROSKA_SEGMENT:
            break
    return position > size


def _variable_integer(file: BinaryIO) -> tuple[int, int]:
    """Its value and its width in bytes, which is 0 if there is none."""
    first = file.read(1) or b"\0"
    width = 9 - first[0].bit_length()
    whole = first + file.read(width - 1)
    if not first[0] or len(whole) < width:
        return 0, 0
    return int.from_bytes(whole, "big") & (1 << 7 * width) - 1, width
