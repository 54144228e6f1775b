"""Which outputs a run has: the `[outputs]` table of a config file, or the command's options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias
from urllib.parse import unquote

import msgspec
from msgspec.structs import asdict, replace

from ...common.errors import ActedgeError
from ...common.secrets import is_url, shown
from ..bundle.settings import Settings

Text: TypeAlias = Annotated[str, msgspec.Meta(min_length=1)]

_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)"
# Not `urlsplit`: it cuts a password at a `#`, `/` or `?`, and its errors then quote the rest.
_BROKER = re.compile(
    rf"mqtt(?P<tls>s)?://(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?{_HOST}"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE | re.DOTALL,
)
_LISTEN = re.compile(rf"(?:{_HOST}?:)?(?P<port>[0-9]{{1,5}})")
_LAST_PORT = 65535

FILE_KEYS = ("frames", "tubes", "events", "video")


class _Invalid(ActedgeError, ValueError):
    """msgspec adds the key's place in the file to a ValueError."""


class Broker(NamedTuple):
    host: str
    port: int
    tls: bool
    user: str | None


class MqttSettings(Settings, frozen=True, kw_only=True):
    url: str
    # Topics are `prefix/device/...`. The device is the host name unless given.
    prefix: Annotated[str, msgspec.Meta(max_length=200)] = "actedge"
    device: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] | None = None
    # Events kept while the broker is away, on disk in a live run. Beyond it, the oldest goes.
    buffer: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 10_000
    # The broker sends the last will after 1.5 times this much silence.
    keepalive_s: Annotated[int, msgspec.Meta(ge=5, le=3600)] = 15
    # PEM files: the authority to trust in place of the system's, and this device's own identity.
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None

    def __post_init__(self) -> None:
        if not self.broker.tls and (self.ca_file or self.cert_file or self.key_file):
            raise _Invalid("Certificates need an MQTT url that starts with mqtts://")
        if self.key_file and not self.cert_file:
            raise _Invalid("An MQTT key_file needs its cert_file")
        levels = self.prefix.split("/")
        if not (all(levels) and self.prefix.isprintable()) or re.search(r"^\$|[+#]", self.prefix):
            raise _Invalid(
                "An MQTT prefix is topic levels such as site/actedge, with no +, # or leading $"
            )

    def __repr__(self) -> str:
        shown = asdict(self) | {"url": self.address}
        return f"MqttSettings({', '.join(f'{key}={value!r}' for key, value in shown.items())})"

    @property
    def broker(self) -> Broker:
        parts = self._parts()
        tls = bool(parts["tls"])
        port = int(parts["port"] or (8883 if tls else 1883))
        return Broker(parts["host"].strip("[]"), port, tls, unquote(parts["user"] or "") or None)

    @property
    def password(self) -> str | None:
        return unquote(self._parts()["password"] or "") or None

    @property
    def address(self) -> str:
        """The url without its user and password, for messages."""
        return shown(self.url)

    def _parts(self) -> re.Match[str]:
        parts = _BROKER.fullmatch(self.url)
        if not parts or not 0 < int(parts["port"] or 1) <= _LAST_PORT:
            raise _Invalid("An MQTT url is mqtt://[USER[:PASSWORD]@]HOST[:PORT], or mqtts://...")
        return parts


class HttpSettings(Settings, frozen=True, kw_only=True):
    # PORT or HOST:PORT. A port alone is on loopback, and port 0 is any free one.
    listen: str | int = 8080
    # By default only on loopback: it has no login, and a port opened for metrics must not show it.
    preview: bool | None = None
    # /healthz fails when no result has come for this long.
    stuck_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30

    def __post_init__(self) -> None:
        _ = self.address

    @property
    def address(self) -> tuple[str, int]:
        parts = _LISTEN.fullmatch(str(self.listen))
        if not parts or int(parts["port"]) > _LAST_PORT:
            raise _Invalid("An address to listen on is PORT or HOST:PORT, such as 0.0.0.0:8080")
        return (parts["host"] or "127.0.0.1").strip("[]"), int(parts["port"])


class EvidenceSettings(Settings, frozen=True, kw_only=True):
    folder: Text
    quota_mib: Annotated[float, msgspec.Meta(ge=1, le=2**30)] = 1024
    before_s: Annotated[float, msgspec.Meta(ge=0, le=30)] = 3
    after_s: Annotated[float, msgspec.Meta(ge=0, le=30)] = 3


class OutputSettings(Settings, frozen=True, kw_only=True):
    frames: Text | None = None
    tubes: Text | None = None
    events: Text | None = None
    video: Text | None = None
    mqtt: MqttSettings | None = None
    http: HttpSettings | None = None
    evidence: EvidenceSettings | None = None

    def __post_init__(self) -> None:
        folder = self.evidence.folder if self.evidence else None
        for path in (self.frames, self.tubes, self.events, self.video, folder):
            if path and is_url(path):  # It would become folders, named for its password.
                raise _Invalid(f"An output is a local path, not an address such as {shown(path)}")

    def with_options(self, options: Mapping[str, Any]) -> OutputSettings:
        """An option sets a path or a table's first key. The table's other keys stay."""
        tables = {"mqtt": MqttSettings, "http": HttpSettings, "evidence": EvidenceSettings}
        settings = asdict(self)
        for name, before in settings.items():
            if (value := options.get(name)) and (kind := tables.get(name)):
                keys = asdict(before) if before else {}
                value = kind(**keys | {kind.__struct_fields__[0]: value})
            settings[name] = value or before
        return OutputSettings(**settings)

    def relative_to(self, folder: Path) -> OutputSettings:
        """With every relative path taken from `folder`, as those of a config file are."""

        def placed(settings: Settings, *keys: str) -> dict[str, str]:
            paths = {key: getattr(settings, key) for key in keys}
            return {
                key: str(folder / Path(path).expanduser())
                for key, path in paths.items()
                if path not in (None, "-")
            }

        mqtt, evidence = self.mqtt, self.evidence
        return replace(
            self,
            mqtt=mqtt and replace(mqtt, **placed(mqtt, "ca_file", "cert_file", "key_file")),
            evidence=evidence and replace(evidence, **placed(evidence, "folder")),
            **placed(self, *FILE_KEYS),
        )
