"""Showing an address without its secrets.

A password can stand in the login, the path or the query under any name, and some paths are a token.
So nothing is ever shown but the scheme, the host and the port.
"""

from __future__ import annotations

import hashlib
import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

HIDDEN = "***"

# One slash is enough, since that is what `Path` leaves of two.
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+]+):/+", re.IGNORECASE)
_URL = re.compile(r"\s*[a-z][a-z0-9+]*://", re.IGNORECASE)
# Every place where the host could stand, since people type passwords with `@` and `/` in them.
_HOST = re.compile(
    r"(?:^|(?<=@))(?P<host>\[[\w:.%]+\]|[\w-]+(?:\.[\w-]+)*\.?)(?::(?P<port>[0-9]{1,5}))?(?=[/?]|\Z)"
)
_USUAL_PORTS = ("554", "8554", "8080", "1883", "8883")
_LAST_PORT = 65535
_IN_TEXT = re.compile(r"\b[a-z][a-z0-9+]+:/+(?:.*@)?\S*", re.IGNORECASE)
_SHOWN = re.compile(r"\w+://(\*\*\*|[\w.:%\[\]-]+)~[0-9a-f]{6}|\w+://\*\*\*/\*\*\*")
_MISTYPED = re.compile(
    r"""^[^/]*[:@].*(/|@|\d\.\d+\.\d+\.\d)  # A login, a port or a damaged scheme.
      | ^[\w-]+(\.[\w-]+)+[/?]  # A host.
      | ^\w*//  |  \?.*=
      | ^(gst:|\w+\s).*=  # A pipeline.
    """,
    re.VERBOSE | re.DOTALL,
)
_MACHINE_ID = Path("/etc/machine-id")


@dataclass(frozen=True)
class Address:
    scheme: str
    login: str | None = field(repr=False)
    host: str = field(repr=False)  # With its port.
    path: str = field(repr=False)  # With its query.
    # The scheme and the host, unless the host could be part of a login.
    origin: str

    @property
    def name(self) -> str:
        """It tells apart the cameras of one host, and outlasts a change of login."""
        return f"{self.origin}~{fingerprint(f'{self.scheme}://{self.host}{self.path}')}"


def split_address(text: str) -> Address | None:
    """None where no host can be made out, as when the `@` was forgotten."""
    if not (start := _SCHEME.match(text)):
        return None
    scheme, rest = start[1].lower(), text[start.end() :].rstrip()
    hosts = [found for found in _HOST.finditer(rest) if _is_valid(found)]
    if not hosts:
        return None
    # An `@` in a query, as of an e-mail address, starts no host.
    hosts = [h for h in hosts if not re.search(r"\?.*=", rest[hosts[0].end() : h.start()])]
    if hosts[0].start() == 0 and not hosts[0]["port"]:  # A login would have a colon.
        hosts = hosts[:1]
    hosts = [found for found in hosts if not _reads_as_login(found)] or hosts
    hosts = [found for found in hosts if _is_certain(found["host"])][:1] or hosts
    host = hosts[0] if hosts[0].start() == 0 else hosts[-1]
    shown = HIDDEN if len(hosts) > 1 or _reads_as_login(host) else host[0]
    login = rest[: host.start() - 1] if host.start() else None
    return Address(scheme, login, host[0], rest[host.end() :], f"{scheme}://{shown}")


def may_be_address(text: str, folder: Path = Path()) -> bool:
    """Whether `text` reads as an address, if a mistyped one, and is no path in `folder`."""
    if is_url(text):
        return True
    first = text.partition("/")[0] or text
    # Unlike pathlib's, this takes any text.
    return bool(_MISTYPED.search(text.strip())) and not os.path.exists(folder / first)  # noqa: PTH110


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def fingerprint(secret: str) -> str:
    """Six digits that stand for `secret` on this machine.

    Without the machine's ID they confirm no guess. With it, each guess costs a run of scrypt.
    """
    salt = b"actedge"
    with suppress(OSError):  # Containers often have none.
        salt += _MACHINE_ID.read_bytes()
    data = secret.encode(errors="backslashreplace")
    return hashlib.scrypt(data, salt=salt, n=2**15, r=8, p=1, maxmem=2**26, dklen=3).hex()


def shown(text: str) -> str:
    """All that may be shown of something that was typed as an address, however badly."""
    if address := split_address(text):
        return address.origin + (f"/{HIDDEN}" if address.path.strip("/") else "")
    if is_url(text):
        return f"{text.partition('://')[0]}://{HIDDEN}"
    # A host without a scheme, or else a folder.
    start = re.match(r"[\w.-]+/", text)
    return f"{start[0]}{HIDDEN}" if start and "@" not in text else HIDDEN


def redact(text: str) -> str:
    """A message from elsewhere, with each address in it cut down to what may be shown."""

    def cut(found: re.Match[str]) -> str:
        url = found[0].rstrip(".,:;)'\"`")
        return (url if _SHOWN.fullmatch(url) else shown(url)) + found[0][len(url) :]

    return _IN_TEXT.sub(cut, text)


def _is_certain(host: str) -> bool:
    """Whether no part of a login is likely to look like this."""
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return True


def _is_valid(found: re.Match[str]) -> bool:
    # A name that ends in a number is a login that has run into an IP address.
    named = not re.search(r"^\[|(^|\.)\d+\.?$", found["host"])
    return (named or _is_certain(found["host"])) and 0 < int(found["port"] or 1) <= _LAST_PORT


def _reads_as_login(found: re.Match[str]) -> bool:
    """As `admin:1234` does."""
    unusual = found.start() == 0 and found["port"] not in (None, *_USUAL_PORTS)
    return unusual and "." not in found["host"] and not _is_certain(found["host"])
