"""Running a bundle's analyses on one source, and turning their ticks into frames and seconds."""

from __future__ import annotations

from collections.abc import Mapping

from ..bundle.manifest import Role, stage_of
from ..bundle.model import Model
from ..results import Event, Segment
from ..streams.ticks import FrameMap
from ..timings import Timings
from . import analysers
from .contract import Analyser, Analysis, Sample, Span


class AnalysisRunner:
    def __init__(
        self,
        source: str,
        analyses: Mapping[str, Analysis],
        models: Mapping[Role, Model],
        live: bool,
    ) -> None:
        self._source, self._analyses, self._models, self._live = source, analyses, models, live
        self._stretches: dict[str, _Stretch] = {}
        self._segments: list[Segment] = []
        self._events: list[Event] = []

    def add(
        self, frame: int, time_s: float, samples: Mapping[str, Sample], timings: Timings
    ) -> None:
        for name in self._analyses:
            sample = samples.get(name)
            with timings.measure(name):
                if sample and (sample.advance.fresh or name not in self._stretches):
                    self._finish(name)
                    self._stretches[name] = self._start(name, time_s)
                if stretch := self._stretches.get(name):
                    ticks = sample.advance.ticks if sample else 0
                    stretch.map.add(frame, time_s, ticks)
                    for _ in range(ticks):
                        assert sample
                        self._collect(name, stretch, stretch.analyser.add(sample.image))

    def finish(self, timings: Timings) -> None:
        for name in list(self._stretches):
            with timings.measure(name):
                self._finish(name)

    def take(self) -> tuple[list[Segment], list[Event]]:
        """What became final since the last call."""
        taken = self._segments, self._events
        self._segments, self._events = [], []
        return taken

    def _start(self, name: str, origin_s: float) -> _Stretch:
        analysis = self._analyses[name]
        models = {role: model for role, model in self._models.items() if stage_of(role) == name}
        analyser = analysers()[name](analysis, models, self._live)
        return _Stretch(analyser, origin_s, analysis.rate_hz)

    def _finish(self, name: str) -> None:
        if stretch := self._stretches.pop(name, None):
            self._collect(name, stretch, stretch.analyser.finish())

    def _collect(self, stage: str, stretch: _Stretch, spans: list[Span]) -> None:
        for span in spans:
            key, score = (span.label, span.start_tick), float(span.score)
            announced = stretch.announced.pop(key, None)
            start_frame, start_s = announced or stretch.moment(span.start_tick)
            instant = span.end_tick == span.start_tick and not announced
            moments = [] if announced else [("boundary" if instant else "start", start_s)]
            if span.end_tick is None:
                stretch.announced[key] = start_frame, start_s
            else:
                end_frame, end_s = stretch.moment(span.end_tick)
                moments += [] if instant else [("end", end_s)]
                extent = start_frame, end_frame, start_s, end_s
                self._segments.append(Segment(self._source, stage, span.label, score, *extent))
            self._events += [
                Event(kind, self._source, time_s, None, span.label, score, stage=stage)
                for kind, time_s in moments
            ]


class _Stretch:
    """An analyser, and the frames that its spans may yet refer to."""

    def __init__(self, analyser: Analyser, origin_s: float, rate_hz: float) -> None:
        self.analyser = analyser
        self.announced: dict[tuple[str, float], tuple[int, float]] = {}
        self._origin_s, self._rate_hz = origin_s, rate_hz
        self.map = FrameMap(lambda rows: rows.nearest_row(self._time_s(analyser.oldest_tick)) - 1)

    def moment(self, tick: float) -> tuple[int, float]:
        """The nearest frame, and the time, which stays within the stretch."""
        time_s = min(max(self._time_s(tick), self._origin_s), self.map.times_s[-1])
        return self.map.frames[self.map.nearest_row(time_s)], time_s

    def _time_s(self, tick: float) -> float:
        return self._origin_s + float(tick) / self._rate_hz
