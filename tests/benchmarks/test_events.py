from dataclasses import replace

import numpy as np
import pytest

from actedge.runtime import Config, Pipeline
from benchmarks.accuracy.events import film, map_row, relink, start_delays
from support.replay import ReplayedRules


@pytest.mark.slow
def test_delays_are_counted_to_the_frame_that_delivers_the_event(starter_bundle):
    with Pipeline(starter_bundle, threads=1) as pipeline:
        take, manifest = film(pipeline, 1), pipeline.bundle.manifest
        rules = ReplayedRules(Config(), pipeline.labels, manifest)
    again = relink(take, manifest)
    assert [r.events for r in again.results] == [r.events for r in take.results]
    assert map_row([again]) == map_row([take])

    delays_s = np.array(list(start_delays(take, rules)[0].values()))
    assert np.median(delays_s) < 1
    events = [[]] * 3 + [result.events for result in take.results]
    held = [replace(r, events=e) for r, e in zip(take.results, events, strict=False)]
    later_s = np.array(list(start_delays(replace(take, results=held), rules)[0].values()))
    found = np.isfinite(later_s)
    assert np.median(later_s[found] - delays_s[found]) == pytest.approx(0.3)
