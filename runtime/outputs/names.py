"""Users' names, which are any text, as JSON, file names and MQTT topic levels."""

from __future__ import annotations

import re
import time
from hashlib import blake2b
from pathlib import Path
from urllib.parse import quote

from ..keypoints.file import SUFFIXES
from ..video.find import FOOTAGE_SUFFIXES

_SLUG_BYTES, _MARK_LETTERS, _STEM_BYTES = 64, 8, 128
_LEVEL_LETTERS = 200


def as_utf8(name: str) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return name.encode(errors="backslashreplace").decode()


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def slug(name: str) -> str:
    """Part of a file's name. Where that cannot be `name` itself, a digest tells it from others."""
    _, scheme, rest = name.partition("://")
    words = "-".join(re.findall(r"\w+", rest if scheme else _without_path(name))) or "source"
    if words == name and len(name.encode()) <= _SLUG_BYTES:
        return name
    start = words.encode()[: _SLUG_BYTES - _MARK_LETTERS - 1].decode(errors="ignore")
    return f"{start}-{digest(as_utf8(name).encode())[:_MARK_LETTERS]}"


def stem_of(source: str) -> str:
    """What a file is called without its folder and suffix, if a file's name can hold that."""
    stem = _without_path(source)
    return stem if stem.isprintable() and 0 < len(stem.encode()) <= _STEM_BYTES else slug(source)


def _without_path(name: str) -> str:
    """Only the suffix of a source's file goes: that of `Room 1.01` is part of its name."""
    path = Path(name)
    return path.stem if path.suffix.lower() in FOOTAGE_SUFFIXES | SUFFIXES else path.name


def topic_level(name: str) -> str:
    """One level, with what MQTT gives a meaning or forbids percent-encoded."""
    level = "".join(
        quote(letter, safe="") if letter in "/+#%" or not letter.isprintable() else letter
        for letter in as_utf8(name)
    )
    if len(level) > _LEVEL_LETTERS:
        return f"{level[:_LEVEL_LETTERS]}-{digest(level.encode())}"
    return level


def utc_stamp(unix_s: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_s))
