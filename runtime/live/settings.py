"""How patient to be with a camera, and how far to fall behind it."""

from __future__ import annotations

from typing import Annotated

import msgspec

from ..bundle.settings import Settings

MAX_LIVE_SOURCES = 64

_Wait = Annotated[float, msgspec.Meta(ge=0.01, le=600)]


class LiveSettings(Settings, frozen=True, kw_only=True):
    """
    Attributes:
        queue_frames: The most decoded frames that wait for the networks, for each source.
        max_wait_s: A frame that has waited longer is dropped, if there is a newer one. Raising it
            rides out longer hiccups, at that much latency under load.
        stall_s: A source that sends nothing for this long is offline. One whose pictures come
            further apart gets longer, up to `connect_s`.
        connect_s: How long a source may take to give a picture, which needs a key frame.
        max_retry_s: The pause between two attempts to connect doubles up to this.
        snapshot_fps: The most requests a second to an address that gives one picture for each.
        verify_tls: Whether an `https` or `rtsps` source must have a trusted certificate.
    """

    queue_frames: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
    max_wait_s: _Wait = 0.3
    stall_s: _Wait = 2.0
    connect_s: _Wait = 15.0
    max_retry_s: _Wait = 2.0
    snapshot_fps: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 10.0
    verify_tls: bool = True
