"""Noticing a cut that FFmpeg takes for the end of the file.

An interrupted recording states no length, so only the container's own structure shows the cut.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

_TS_SYNC = 0x47
# Plain packets, those of AVCHD with a time code in front, and those with parity bytes behind.
_TS_SIZE_AND_SYNC_AT = ((188, 0), (192, 4), (204, 0))
_TS_PACKETS_CHECKED = 3
_MATROSKA_SEGMENT = 0x08538067


def ends_abruptly(path: Path, format_name: str) -> bool:
    """Whether a file stops inside one of its packets or elements. The name is FFmpeg's."""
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
