"""A run's status in Prometheus's terms, worked out only when it is scraped."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Count
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.registry import Collector

from ..status import LATENCY_BOUNDS_S, Status

_BOUNDS = [*map(str, LATENCY_BOUNDS_S), "+Inf"]


def registry_of(status: Status) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Collector(status))
    ProcessCollector(registry=registry)
    return registry


class _Collector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._sources()
        yield from self._outputs()
        if (silence_s := self._status.silence_s) is not None:
            yield Gauge("actedge_last_result_age_seconds", "Since the last result.", silence_s)

    def _sources(self) -> tuple[Metric, ...]:
        by = ["source"]
        frames = Count("actedge_frames", "Frames that gave a result.", labels=by)
        dropped = Count("actedge_dropped_frames", "Frames dropped before inference.", labels=by)
        online = Gauge("actedge_source_online", "1 while frames arrive.", labels=by)
        people = Gauge("actedge_people", "People in the latest frame.", labels=by)
        left_out = Gauge("actedge_people_left_out", "Those beyond max_people.", labels=by)
        crowded = Count("actedge_crowded_frames", "Frames that left people out.", labels=by)
        slow = Gauge("actedge_source_too_slow", "1 while too slow to show actions.", labels=by)
        latency = Histogram("actedge_latency_seconds", "From capture to result.", labels=by)
        events = Count("actedge_events", "Events raised.", labels=[*by, "type", "label", "rule"])
        for source in list(self._status.sources.values()):
            name = [source.name]
            frames.add_metric(name, source.frames)
            dropped.add_metric(name, source.dropped)
            online.add_metric(name, source.state == "online")
            people.add_metric(name, source.people)
            left_out.add_metric(name, source.left_out)
            crowded.add_metric(name, source.crowded_frames)
            slow.add_metric(name, source.too_slow)
            buckets = list(zip(_BOUNDS, accumulate(source.latencies), strict=True))
            latency.add_metric(name, buckets, source.latency_sum_s)
            for labels, count in dict(source.events).items():
                events.add_metric([*name, *labels], count)
        return frames, dropped, online, people, left_out, crowded, slow, latency, events

    def _outputs(self) -> tuple[Metric, ...]:
        by = ["output"]
        dropped = Count("actedge_output_dropped", "What an output lost.", labels=[*by, "kind"])
        failures = Count("actedge_output_failures", "Attempts that failed.", labels=by)
        working = Gauge("actedge_output_working", "0 if the last attempt failed.", labels=by)
        for stats in self._status.output_stats:
            for kind, count in dict(stats.dropped).items():
                dropped.add_metric([stats.name, kind], count)
            failures.add_metric([stats.name], stats.failures)
            working.add_metric([stats.name], stats.error is None)
        return dropped, failures, working
