"""A video file played over and over at its own pace, as a camera would send it."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer

from ..video.decoder import open_decoder
from ..video.frame import check_file
from ..video.hardware import nvdec_or_software
from .feed import LiveSettings, LiveSource, PacketFeed, feed_of

_MOST_PACKETS = 900  # They are held in memory: half a minute, at a camera's usual rate.


class Replay(LiveSource):
    """For trying out a site, or a machine's capacity, before there are cameras."""

    def __init__(self, path: str | os.PathLike[str], *, hardware: bool = False) -> None:
        self.name = os.fspath(path)
        self._path = Path(path)
        check_file(self._path)
        self._hwaccel = nvdec_or_software(self.name) if hardware else None

    @contextmanager
    def connect(self, settings: LiveSettings) -> Iterator[PacketFeed]:
        with open_decoder(self._path, self._hwaccel) as decoder:
            feed = feed_of(cast(InputContainer, decoder.stream.container))
            packets = list(islice(feed.packets, _MOST_PACKETS))
            yield replace(feed, packets=_paced(packets, decoder.period_s))


def _paced(packets: Sequence[av.Packet[Any]], period_s: float) -> Generator[av.Packet[Any]]:
    due_s = time.monotonic()
    for packet in cycle(packets):
        time.sleep(max(0.0, due_s - time.monotonic()))
        yield packet
        due_s += float(packet.duration * packet.time_base) if packet.duration else period_s
