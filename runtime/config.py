"""A site's config file: its sources, zones, rules, thresholds and outputs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import asdict, replace

from ..common.errors import ActedgeError
from ..common.secrets import may_be_address, redact, shown
from ..common.toml_files import Table, explain, read_toml, suggestion, under
from .bundle.manifest import Manifest
from .bundle.settings import MAX_PEOPLE, Fraction, Settings, TrackingSettings
from .linking import PIECE_S, LinkSettings
from .live import is_live_address, live_source
from .live.feed import LiveSettings
from .outputs.settings import OutputSettings
from .rules.zones import Polygon, polygon_fault

T = TypeVar("T")
_Names: TypeAlias = Annotated[list[str], msgspec.Meta(min_length=1)]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


class SourceConfig(Settings, frozen=True, kw_only=True):
    url: Annotated[str, msgspec.Meta(min_length=1)]
    zones: dict[str, Polygon] = msgspec.field(default_factory=dict)

    def __repr__(self) -> str:
        url = self.url if os.path.exists(self.url) else shown(self.url)  # noqa: PTH110
        return f"SourceConfig(url={url!r}, zones={self.zones!r})"


class Rule(Settings, frozen=True, kw_only=True):
    """Left out, a list stands for all there are, and a number for the linker's."""

    labels: _Names | None = None
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    min_duration_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)] | None = None
    sources: _Names | None = None
    zones: _Names | None = None


class DetectorOverrides(Settings, frozen=True, kw_only=True):
    threshold: Fraction | None = None
    keep_threshold: Fraction | None = None
    nms_iou: Fraction | None = None
    max_people: Annotated[int, msgspec.Meta(ge=1, le=MAX_PEOPLE)] | None = None


class Config(Settings, frozen=True, kw_only=True):
    """`Config()` changes nothing. `load_config` checks what the types cannot."""

    sources: dict[str, SourceConfig] = msgspec.field(default_factory=dict)
    rules: dict[str, Rule] = msgspec.field(default_factory=dict)
    # Keys of LinkSettings. They limit each other, so they are checked with the bundle's.
    linking: Table = msgspec.field(default_factory=dict)
    # Keys of TrackingSettings.
    tracking: Table = msgspec.field(default_factory=dict)
    detector: DetectorOverrides = DetectorOverrides()
    live: LiveSettings = LiveSettings()
    outputs: OutputSettings = OutputSettings()

    @property
    def addresses(self) -> dict[str, str]:
        """Each source's name, and its address or path. Addresses may hold passwords."""
        return {name: source.url for name, source in self.sources.items()}

    def zones_of(self, source: str) -> dict[str, Polygon]:
        return self.sources[source].zones if source in self.sources else {}

    def rules_of(self, source: str) -> dict[str, Rule]:
        """The rules that cover a source, which need not be one of this file's."""
        return {
            name: rule
            for name, rule in self.rules.items()
            if (rule.sources is None or source in rule.sources)
            and (rule.zones is None or self.zones_of(source).keys() & rule.zones)
        }

    def identify(self, names: Sequence[str], as_source: str | None = None) -> dict[str, str]:
        """For each source of a run, the name whose zones and rules it takes.

        That is `as_source` if given, or else the source of this file that has the same name, path
        or address. A rule that then has no source is an error, unless it is plainly for others.
        """
        if as_source is not None and as_source not in self.sources:
            raise ActedgeError(
                f"The config file has no source `{redact(as_source)}`."
                + (suggestion(as_source, self.sources) or self._source_list())
            )
        own = {name: as_source or name for name in names}
        if self.rules and not self.sources.keys() >= set(own.values()):
            by_place: dict[str, list[str]] = {}
            for name, url in self.addresses.items():
                if not is_live_address(url):
                    by_place.setdefault(os.path.realpath(url), []).append(name)
                elif any(map(is_live_address, names)):  # A camera's name is slow to work out.
                    by_place.setdefault(live_source(url).name, []).append(name)
            for name in own.keys() - self.sources.keys():
                same = by_place.get(name) or by_place.get(os.path.realpath(name), [name])
                if len(same) > 1:
                    raise ActedgeError(f"{name} is {' and '.join(same)}. Choose one with --as.")
                own[name] = same[0]
        self._check_reach(own)
        return own

    def idle_rules(self, sources: Iterable[str]) -> list[str]:
        """The rules that cover none of these sources."""
        covering = {rule for source in set(sources) for rule in self.rules_of(source)}
        return [rule for rule in self.rules if rule not in covering]

    def _check_reach(self, own: Mapping[str, str]) -> None:
        idle = self.idle_rules(own.values())
        strangers = [name for name, source in own.items() if source not in self.sources]
        if own and idle and (strangers or len(idle) == len(self.rules)):
            raise ActedgeError(
                f"rules.{idle[0]} would never fire: it is limited to sources or zones of the "
                f"config file, and does not cover {(strangers or list(own))[0]}. Say which source "
                f"the footage is from with --as NAME, or take the rule out.{self._source_list()}"
            )

    def _source_list(self) -> str:
        return f" Its sources are: {', '.join(self.sources)}." if self.sources else ""

    def apply(self, manifest: Manifest) -> Manifest:
        """`manifest` with this file's `[linking]`, `[tracking]` and `[detector]` values."""
        changes = {key: value for key, value in asdict(self.detector).items() if value is not None}
        try:
            if changes and not manifest.detector:
                raise _Mistake("the bundle has no detector. Remove the [detector] table.")
            linking = _convert(asdict(manifest.linking) | self.linking, LinkSettings, ["linking"])
            tracking = asdict(manifest.tracking) | self.tracking
            tracked = _convert(tracking, TrackingSettings, ["tracking"])
        except _Mistake as mistake:
            raise ActedgeError(f"The config file is not valid: {mistake}") from None
        detector = manifest.detector and replace(manifest.detector, **changes)
        return replace(manifest, linking=linking, tracking=tracked, detector=detector)

    def start_delay_s(self, manifest: Manifest) -> float:
        """The longest that a live `start` event can follow its `time_s`, once `apply` is done."""
        delay_s = manifest.linking.max_delay_s
        delay_s = PIECE_S if delay_s is None else delay_s
        longest_s = max((rule.min_duration_s or 0 for rule in self.rules.values()), default=0)
        return delay_s if longest_s <= delay_s else longest_s + delay_s


class _Mistake(Exception):
    """What is wrong, and the fix. It never quotes a password."""


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and check a TOML file. Labels are checked by `EventRules`, which knows the bundle's."""
    file = Path(path)
    try:
        config = _as_config(_expanded(read_toml(file, "config"), []))
        sources = {
            name: _checked_source(name, source, file.parent)
            for name, source in config.sources.items()
        }
        for name, rule in config.rules.items():
            _check_rule(name, rule, config)
    except _Mistake as mistake:
        raise ActedgeError(f"The config file {file} is not valid: {mistake}") from None
    return replace(config, sources=sources, outputs=config.outputs.relative_to(file.parent))


def _expanded(value: Any, keys: list[str]) -> Any:
    """`value` with each `${NAME}` in its strings taken from the environment."""
    if isinstance(value, dict):
        for key, item in value.items():
            # Names go into every result and message. One that a user chose can have a url's form.
            chosen = isinstance(item, dict) and "url" in item and not re.search("[@=]", key)
            if redact(key) != key and not chosen:
                raise _Mistake(
                    f"`{'.'.join([*keys, shown(key)])}` has an address for a name. "
                    'Write [sources.NAME], and url = "ADDRESS" below it.'
                )
        return {key: _expanded(item, [*keys, key]) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, keys) for item in value]
    if not isinstance(value, str):
        return value
    logins = [found.span() for found in _CREDENTIALS.finditer(value)]

    def fill(variable: re.Match[str]) -> str:
        if (text := os.environ.get(variable[1])) is None:
            raise _Mistake(
                f"`{'.'.join(keys)}` needs the environment variable {variable[1]}, "
                "which is not set."
            )
        # A `/`, `#` or `?` in a password would end the host's part of the address.
        in_login = any(start <= variable.start() < end for start, end in logins)
        return quote(os.fsencode(text), safe=":") if in_login else text

    return _VARIABLE.sub(fill, value)


def _as_config(table: Table) -> Config:
    # msgspec's errors leave out the keys of a dictionary, so named things are tried one by one.
    for name, source in _named(table, ["sources"], "[sources.NAME]").items():
        if isinstance(source, dict):
            keys = ["sources", name, "zones"]
            for zone, corners in _named(source, keys, "zones.NAME = [[x, y], ...]").items():
                _convert(corners, Polygon, [*keys, zone], " A zone is [[x, y], [x, y], ...].")
        advice = "" if isinstance(source, dict) else f' Write [sources.{name}], then url = "...".'
        _convert(source, SourceConfig, ["sources", name], advice)
    for name, rule in _named(table, ["rules"], "[rules.NAME]").items():
        _convert(rule, Rule, ["rules", name])
    return _convert(table, Config, [])


def _named(parent: Table, keys: list[str], form: str) -> Table:
    things = parent.get(keys[-1], {})
    if not isinstance(things, dict):
        raise _Mistake(f"each of `{'.'.join(keys)}` needs a name. Write {form}.")
    return things


def _convert(value: Any, schema: type[T], keys: Sequence[str], advice: str = "") -> T:
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        raise _Mistake(explain(error, schema, keys) + advice) from None


def _checked_source(name: str, source: SourceConfig, folder: Path) -> SourceConfig:
    if not name.strip():
        raise _Mistake("a source has an empty name.")
    for zone, corners in source.zones.items():
        if fault := polygon_fault(corners):
            raise _Mistake(f"the zone `sources.{name}.zones.{zone}` {fault}")
    url = source.url.strip()
    if is_live_address(url):
        return replace(source, url=url)
    path = under(folder, url)
    if not os.path.exists(path):  # noqa: PTH110  Unlike pathlib's, it takes any text.
        # An address without its scheme still holds the password.
        secret = may_be_address(url, folder) or not (path.suffix or os.path.exists(path.parent))  # noqa: PTH110
        place = "" if secret else f", and there is nothing at {path}"
        raise _Mistake(
            f"`sources.{name}.url` is not an address such as rtsp://HOST/PATH or /dev/video0"
            f"{place}."
        )
    return replace(source, url=str(path))


def _check_rule(name: str, rule: Rule, config: Config) -> None:
    _check_known(name, "source", rule.sources or (), config.sources, "the file")
    covered = rule.sources or list(config.sources)
    zones = dict.fromkeys(zone for source in covered for zone in config.zones_of(source))
    _check_known(name, "zone", rule.zones or (), zones, "any of its sources")
    for source in rule.sources or ():
        if name not in config.rules_of(source):
            raise _Mistake(
                f"rules.{name} would never fire on `{source}`, which has none of its zones. "
                "Give that source one of them, or take it out of the rule."
            )


def _check_known(
    rule: str, kind: str, names: Collection[str], known: Collection[str], place: str
) -> None:
    for name in names:
        if name not in known:
            listed = (
                f" There are: {', '.join(known)}." if known else " Add it under [sources.NAME]."
            )
            quoted = shown(name) if may_be_address(name) else name
            raise _Mistake(
                f"rules.{rule} names the {kind} `{quoted}`, which is not in {place}."
                + (suggestion(name, known) or listed)
            )
