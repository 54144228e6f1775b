"""Per-person events by the config file's rules: labels, threshold, duration and zones."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ..bundle.manifest import Manifest
from ..config import Config, Rule
from ..linking import Trigger
from ..linking.timeline import Timeline
from ..results import Event, FrameResult, People
from ..streams.ticks import Advance
from .zones import Occupancy, Polygon

logger = logging.getLogger(__name__)

# Every bundle has this label for rules. Its score is the detector's confidence in the person.
PRESENCE = "person"
_LEAST_THRESHOLD = 0.01


class EventRules:
    """A config's rules, checked against a bundle.

    `manifest` is the one that the pipeline runs, with the config's overrides. `identities` is what
    `Config.identify` gives.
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
                    "tracks none. Its analyses raise their events without a rule."
                )
            for label in rule.labels or ():
                if label not in known:
                    advice = suggestion(label, known) or f" Its labels are: {', '.join(known)}."
                    raise ActedgeError(
                        f"rules.{name} names the label `{label}`, which the bundle lacks.{advice}"
                    )
        self.config, self._identities = config, identities or {}
        self._labels, self._manifest = labels, manifest

    def of(self, source: str) -> SourceRules:
        config, own = self.config, self._identities.get(source, source)
        rules = config.rules_of(own) if config.rules else None
        if rules == {}:
            logger.warning("No rule covers %s, so it raises no start or end.", source)
        return SourceRules(source, rules, config.zones_of(own), self._labels, self._manifest)


class SourceRules:
    """Replaces the `start` and `end` of one source's tubes with those of `rules`, unless None.

    One linker serves all the rules. It has a row for each person and rule, and a column for each
    of a rule's pairs of a label and a zone. So no rule depends on another, or on the tubes.
    """

    def __init__(
        self,
        source: str,
        rules: Mapping[str, Rule] | None,
        zones: Mapping[str, Polygon],
        labels: tuple[str, ...],
        manifest: Manifest,
    ) -> None:
        self._keeps_tube_events = rules is None
        self._names = list(rules or ())
        if not rules:
            return
        self._pairs = [_pairs(rule, labels, list(zones)) for rule in rules.values()]
        self._columns = tuple(map(str, range(max(map(len, self._pairs)))))
        # Where each cell finds its score and its zone. After the zones come "anywhere", and then
        # "nowhere" for the cells that a rule does not use.
        self._label_of = np.zeros((len(rules), len(self._columns)), np.int64)
        self._zone_of = np.full_like(self._label_of, len(zones) + 1)
        for row, pairs in enumerate(self._pairs):
            for column, (label, zone) in enumerate(pairs):
                self._label_of[row, column] = (*labels, PRESENCE).index(label)
                self._zone_of[row, column] = [*zones, None].index(zone)
        self._occupancy = Occupancy(list(zones.values()), manifest.tracking.max_gap_s)
        triggers = [_trigger(rule, labels, manifest) for rule in rules.values()]
        self._timeline = Timeline(
            source, self._columns, manifest.linking, manifest.rate_hz, live=True, triggers=triggers
        )

    def apply(self, result: FrameResult, advance: Advance | None = None) -> FrameResult:
        """Take the source's next result: a frame with its `advance`, or a notice."""
        events = result.events
        if not self._keeps_tube_events:
            before = [event for event in events if event.type == "online" or event.stage]
            after = [event for event in events if event.type == "offline"]
            events = before + (self._link(result, advance) if self._names else []) + after
        if not (events or result.events):
            return result
        return replace(result, events=[_with_clock_time(event, result) for event in events])

    def _link(self, result: FrameResult, advance: Advance | None) -> list[Event]:
        timeline, events = self._timeline, []
        if advance and advance.fresh:
            timeline.close_tubes()
            events += self._take()
        if advance:
            people = self._scored(result) if advance.ticks else result.people
            timeline.add(result.frame, result.time_s, people, advance.ticks)
            events += self._take()
        if result.is_last or not advance:
            timeline.close_tubes()
            events += self._take()
        return events

    def _scored(self, result: FrameResult) -> People:
        """Those outside a zone score 0 in it. Left out, their tubes could pass to someone else."""
        people, count = result.people, len(self._names)
        inside = self._occupancy.update(people, result.size_hw, result.time_s)
        places = np.column_stack([inside, np.tile([True, False], (len(people), 1))])
        scores = np.column_stack([people.actions, people.scores])
        cells = scores[:, self._label_of] * places[:, self._zone_of]
        return People(
            (people.tracks[:, None] * count + np.arange(count)).ravel(),
            people.boxes_xyxy.repeat(count, 0),
            people.scores.repeat(count),
            people.keypoints[:, :0].repeat(count, 0),
            cells.reshape(-1, len(self._columns)),
            self._columns,
        )

    def _take(self) -> list[Event]:
        events = []
        count = len(self._names)
        for event in sorted(self._timeline.take()[1], key=lambda each: (each.track or 0) % count):
            track, row = divmod(event.track or 0, count)
            label, zone = self._pairs[row][int(event.label or 0)]
            events.append(
                replace(event, track=track, label=label, rule=self._names[row], zone=zone)
            )
        return events


def _pairs(rule: Rule, labels: tuple[str, ...], zones: list[str]) -> list[tuple[str, str | None]]:
    places: list[str | None] = [zone for zone in zones if zone in (rule.zones or ())]
    return list(product(dict.fromkeys(rule.labels or labels or [PRESENCE]), places or [None]))


def _trigger(rule: Rule, labels: tuple[str, ...], manifest: Manifest) -> Trigger:
    linking, detector = manifest.linking, manifest.detector
    usual = linking.threshold
    # A rule for presence alone counts everyone who is tracked.
    if detector and not set(rule.labels or labels) & set(labels):
        usual = max(min(detector.keep_threshold, detector.threshold, usual), _LEAST_THRESHOLD)
    return Trigger(
        usual if rule.threshold is None else rule.threshold,
        linking.min_duration_s if rule.min_duration_s is None else rule.min_duration_s,
    )


def _with_clock_time(event: Event, result: FrameResult) -> Event:
    if event.unix_s is not None or result.unix_s is None:
        return event
    return replace(event, unix_s=result.unix_s - (result.time_s - event.time_s))
