"""Keeping passwords out of names, logs and errors."""

from __future__ import annotations

import re

HIDDEN = "***"

# Up to the line's last `@`, since people type passwords with `@`, `/`, `#` and spaces in them.
# One slash is enough, since that is what `Path` leaves of two.
_CREDENTIALS = re.compile(r"(\b[a-z][a-z0-9+]+:/+).*@", re.IGNORECASE)
# Many cameras take a password in the path or the query, and GStreamer takes it as a property.
_PARAMETER = re.compile(
    r"((?:pass(?:word|wd|phrase)?|pwd|pas|pw|token|secret|auth|key|sig(?:nature)?)=)"
    r"""("[^"]*"|'[^']*'|[^&\s]*)""",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """`text` without the credentials of any address in it. In doubt, more is hidden."""
    return _PARAMETER.sub(rf"\1{HIDDEN}", _CREDENTIALS.sub(rf"\1{HIDDEN}@", text))
