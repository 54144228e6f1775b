"""A config's rules on results that were recorded, with no pipeline."""

from actedge.runtime.rules.events import EventRules
from actedge.runtime.streams.ticks import TickClock


class ReplayedRules:
    def __init__(self, config, labels, manifest):
        self._rules, self._manifest = EventRules(config, labels, manifest), manifest
        self._sources = {}

    def replay(self, result):
        """Give each source's results in order."""
        name, manifest = result.source, self._manifest
        if name not in self._sources:
            clock = TickClock(manifest.rate_hz, manifest.tracking.reset_gap_s, adapts=True)
            self._sources[name] = self._rules.of(name), clock
        if not result.is_frame:
            return self._sources.pop(name)[0].apply(result)
        rules, clock = self._sources[name]
        return rules.apply(result, clock.advance(result.time_s, result.size_hw))
