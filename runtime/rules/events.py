"""Per-person events by the config file's rules: labels, threshold, duration and zones."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ..bundle.manifest import Manifest
from ..config import Config, Rule
from ..linking import Trigger
from ..linking.timeline import Timeline
from ..results import Event, FrameResult, People
from ..streams.ticks import TickClock
from .zones import Occupancy

logger = logging.getLogger(__name__)

# Every bundle has this label for rules. Its score is the detector's confidence in the person.
PRESENCE = "person"
_LEAST_THRESHOLD = 0.01


class EventRules:
    """Replaces the linker's `start` and `end` events with those of the rules, if there are any.

    Each rule links the people afresh, so its events do not depend on which tubes there are.
    `manifest` is the one that the pipeline runs, with the config's overrides. `identities` is
    what `Config.identify` gives.
    """

    def __init__(
        self,
        config: Config,
        labels: tuple[str, ...],
        manifest: Manifest,
        identities: Mapping[str, str] | None = None,
    ) -> None:
        known = tuple(dict.fromkeys([*labels, PRESENCE]))
        for name, rule in config.rules.items():
            if not manifest.tracks_people:
                raise ActedgeError(
                    f"rules.{name} would never fire: rules are about people, and this bundle "
                    "follows none. Its analyses raise their events without a rule."
                )
            for label in rule.labels or ():
                if label not in known:
                    advice = suggestion(label, known) or f" Its labels are: {', '.join(known)}."
                    raise ActedgeError(
                        f"rules.{name} names the label `{label}`, which the bundle lacks.{advice}"
                    )
        self._config, self._identities = config, identities or {}
        self._labels = labels
        self._manifest = manifest
        self._sources: dict[str, _SourceRules] = {}

    def apply(self, result: FrameResult) -> FrameResult:
        """Take every result of a source, in order. Sources may interleave."""
        events = self._by_rules(result) if self._config.rules else result.events
        if not (events or result.events):
            return result
        return replace(result, events=[_with_clock_time(event, result) for event in events])

    def _by_rules(self, result: FrameResult) -> list[Event]:
        name = result.source
        events = [event for event in result.events if event.type == "online" or event.stage]
        if result.is_frame:
            if name not in self._sources:
                own = self._identities.get(name, name)
                self._sources[name] = _SourceRules(
                    name, own, self._config, self._labels, self._manifest
                )
                if not (result.frame or self._config.rules_of(own)):
                    logger.warning("No rule covers %s, so it raises no start or end.", name)
            events += self._sources[name].add(result)
        if name in self._sources and (result.is_last or not result.is_frame):
            events += self._sources.pop(name).close()
        return events + [event for event in result.events if event.type == "offline"]


class _SourceRules:
    """The rules that cover one source, on the same grid of ticks as the chain."""

    def __init__(
        self, source: str, own: str, config: Config, labels: tuple[str, ...], manifest: Manifest
    ) -> None:
        zones = config.zones_of(own)
        self._clock = TickClock(manifest.rate_hz, manifest.tracking.reset_gap_s, adapts=True)
        self._occupancy = Occupancy(list(zones.values()), manifest.tracking.max_gap_s)
        self._inside = np.empty((0, len(zones)), bool)
        self._watches = [
            _Watch(source, name, rule, labels, list(zones), manifest)
            for name, rule in config.rules_of(own).items()
        ]

    def add(self, result: FrameResult) -> list[Event]:
        advance = self._clock.advance(result.time_s, result.size_hw)
        events = self.close() if advance.fresh else []
        if advance.ticks:
            self._inside = self._occupancy.update(result.people, result.size_hw, result.time_s)
        for watch in self._watches:
            events += watch.add(result, self._inside, advance.ticks)
        return events

    def close(self) -> list[Event]:
        return [event for watch in self._watches for event in watch.close()]


class _Watch:
    """One rule on one source. Its linker has a column for each pair of a label and a zone."""

    def __init__(
        self,
        source: str,
        name: str,
        rule: Rule,
        labels: tuple[str, ...],
        zones: list[str],
        manifest: Manifest,
    ) -> None:
        wanted = list(dict.fromkeys(rule.labels or labels or [PRESENCE]))
        places = [zone for zone in zones if zone in (rule.zones or ())]
        self._name = name
        # Presence comes after the bundle's own labels, unless it is one of them.
        self._label_columns = [(*labels, PRESENCE).index(label) for label in wanted]
        self._zone_columns = [zones.index(zone) for zone in places]
        whole_picture: list[str | None] = [None]
        pairs = product(wanted, places or whole_picture)
        self._pairs = {str(column): pair for column, pair in enumerate(pairs)}
        self._columns = tuple(self._pairs)

        linking, detector = manifest.linking, manifest.detector
        usual = linking.threshold
        if detector and self._label_columns == [len(labels)]:  # Everyone who is tracked counts.
            usual = max(min(detector.keep_threshold, detector.threshold, usual), _LEAST_THRESHOLD)
        trigger = Trigger(
            usual if rule.threshold is None else rule.threshold,
            linking.min_duration_s if rule.min_duration_s is None else rule.min_duration_s,
        )
        self._timeline = Timeline(
            source, self._columns, linking, manifest.rate_hz, live=True, trigger=trigger
        )

    def add(self, result: FrameResult, inside: NDArray[np.bool_], ticks: int) -> list[Event]:
        people = self._scored(result.people, inside) if ticks else result.people
        self._timeline.add(result.frame, result.time_s, people, ticks)
        return self._take()

    def close(self) -> list[Event]:
        self._timeline.close_tubes()
        return self._take()

    def _scored(self, people: People, inside: NDArray[np.bool_]) -> People:
        """Those outside a zone score 0 in it. Left out, their tubes could pass to someone else."""
        scores = np.column_stack([people.actions, people.scores])[:, self._label_columns]
        if self._zone_columns:
            scores = scores[:, :, None] * inside[:, None, self._zone_columns]
        actions = scores.reshape(len(people), len(self._columns))
        return replace(people, actions=actions, labels=self._columns)

    def _take(self) -> list[Event]:
        events = []
        for event in self._timeline.take()[1]:
            label, zone = self._pairs[event.label or ""]
            events.append(replace(event, label=label, rule=self._name, zone=zone))
        return events


def _with_clock_time(event: Event, result: FrameResult) -> Event:
    if event.unix_s is not None or result.unix_s is None:
        return event
    return replace(event, unix_s=result.unix_s - (result.time_s - event.time_s))
