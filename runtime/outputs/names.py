"""Users' names, which are any text, as JSON, file names and MQTT topic levels."""

from __future__ import annotations

import re
import time
from hashlib import blake2b
from pathlib import Path
from urllib.parse import quote

_SLUG_BYTES = 64
_LEVEL_LETTERS = 200


def as_utf8(name: str) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return name.encode(errors="backslashreplace").decode()


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def slug(source: str) -> str:
    """Part of a file's name: an address's host and path, or a path's last part, or the name."""
    _, scheme, rest = source.partition("://")
    words = re.findall(r"\w+", rest if scheme else Path(source).stem)
    return "-".join(words).encode()[:_SLUG_BYTES].decode(errors="ignore") or "source"


def topic_level(name: str) -> str:
    """One level, with what MQTT gives a meaning or forbids percent-encoded."""
    level = "".join(
        quote(letter, safe="") if letter in "/+#%" or not letter.isprintable() else letter
        for letter in as_utf8(name)
    )
    if len(level) > _LEVEL_LETTERS:
        return f"{level[:_LEVEL_LETTERS]}-{digest(level.encode())}"
    return level


def video_paths(path: Path, stems: dict[str, str]) -> dict[str, Path]:
    """`path` for one source. For several, a name each beside it, from what `stems` calls them."""
    if len(stems) == 1:
        return dict.fromkeys(stems, path)
    paths: dict[str, Path] = {}
    uses: dict[str, int] = {}
    for source, own in stems.items():
        name = stem = f"{path.stem}-{own}"
        while name.casefold() in uses:  # Some file systems ignore case.
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        paths[source] = path.with_name(name + path.suffix)
    return paths


def utc_stamp(unix_s: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_s))
